"""A report names the Python line that launched a kernel, and its tensors, though launches do not block."""

import shutil
import sys

from .harness import PROGRAMS, conda_program, group, line_of, needs_gpu, shares_gpu, standin
from .harness.build import standin_driver, standin_library
from .test_cases import CASES, Answers
from .test_check import cubin
from .test_report import Reports


def at(text):
    return line_of("launches.py", text)


class StandIn(Reports):
    # This is the group whose packages have the interpreter, if it is not the one that runs the tests.
    GROUP = None

    def python(self):
        return conda_program(self.GROUP, "python") if self.GROUP else sys.executable

    def command(self, case, driver="580.178.04"):
        _, self.environment = standin(fate="fault")
        shutil.copy(standin_driver(is_hookable=True), (folder := self.folder()) / f"libcuda.so.{driver}")
        for name in ("libcuda.so.1", "libcudadebugger.so.1"):
            (folder / name).symlink_to(f"libcuda.so.{driver}")
        self.environment["LD_LIBRARY_PATH"] = str(folder)
        source = PROGRAMS / "gpu/bitreverse.cu"
        return [
            "--grace=0",
            self.python(),
            PROGRAMS / "python/launches.py",
            standin_library(source),
            cubin(source),
            case,
        ]

    def site(self, case):
        self.fault(*self.command(case))
        return self.process["launch_site"]

    def assertHolds(self, case, name):
        self.fault(*self.command(case))
        found = [[tensor[key] for key in ("argument", "name", "dtype", "shape")] for tensor in self.process["tensors"]]
        self.assertEqual(found, [["data", name, "int32", [8, 32]]])


class AnyPython(StandIn):
    """Its subclasses run it on the other versions of Python."""

    def test_the_launch_is_told_from_others_and_from_the_later_call(self):
        lines = [
            f"Launched by launch at launches.py:{at('# in the driver')}",
            f"(Netz.)?vorwärts at launches.py:{at('# forward')}",
            f"plain at launches.py:{at('# plain')}",
            f"<module> at launches.py:{at('globals()')}",
            f"Python now  wait at launches.py:{at('# waits')}\n",
        ]
        self.assertRegex(text := self.report(*self.command("plain")), "\n +".join(lines))
        self.assertNotIn("Warning", text)

    def test_tensors_are_named_from_the_nearest_variable(self):
        names = {"local": "ids", "closure": "ids", "member": 'trainer.batches[1]["ids"][0]', "as_global": "kept[0]"}
        for case, name in names.items():
            with self.subTest(case):
                self.assertHolds(case, name)


class Ring(StandIn):
    def test_two_lines_that_launch_alike_are_both_named(self):
        self.assertIsNone(self.site("twice"))
        lines = [site["stack"][1]["line"] for site in self.process["possible_launch_sites"]]
        self.assertEqual(lines, [at("# first of two"), at("# second of two")])
        self.assertRegex(self.report(*self.command("twice")), "Launched by one of these.*\n.*twice at .*\n.*twice at ")

    def test_a_launch_that_was_waited_for_is_not_blamed(self):
        self.assertEqual(self.site("awaited")["stack"][1]["line"], at("# after the waits"))

    def test_a_captured_launch_outlasts_the_others(self):
        site = self.site("captured")
        self.assertEqual((site["stack"][1]["line"], site["is_captured"]), (at("# captures"), True))

    def test_an_older_driver_is_hooked_only_on_request(self):
        command = self.command("plain", driver="570.86.15")
        self.assertRegex(self.report(*command), "Warning .* --launch-ring=on")
        self.assertIn("Launched by", self.report("--launch-ring=on", *command))

    def test_without_the_ring_the_report_warns(self):
        text = self.report("--launch-ring=off", *self.command("local"))
        self.assertNotIn("Launched by", text)
        self.assertRegex(text, r"(?s)Tensors +data: ids, int32 \[8, 32\]\n +\(as Python holds them now.*Warning")


@group("pytorch")
class PyTorch(AnyPython):
    GROUP = "pytorch"

    def test_a_backward_kernel_has_its_node(self):
        self.assertEqual(self.site("backward")["node"], "SqrtBackward0")
        site = self.site("custom")
        self.assertEqual((site["node"], site["stack"][1]["line"]), ("TwiceBackward", at("# in a custom node")))

    def test_a_modules_tensor_has_its_path(self):
        self.assertHolds("in_module", "net[1].table")


@group("old-pytorch")
class OldPyTorch(PyTorch):
    GROUP = "old-pytorch"


@group("python3.10")
class Python310(AnyPython):
    GROUP = "python3.10"


@group("python3.13")
class Python313(AnyPython):
    GROUP = "python3.13"


@group("python3.14")
class Python314(AnyPython):
    GROUP = "python3.14"


@needs_gpu
@shares_gpu
class OnGpu(Answers):
    def train(self, mode):
        self.examine("--grace=0", sys.executable, CASES / "train.py", mode)
        self.assertIsNotNone(self.process["launch_site"], self.text)
        return self.process["launch_site"]

    def assertIsTheId(self, mode):
        site = self.train(mode)
        place = (site["python"]["function"], site["python"]["line"], site["is_captured"])
        self.assertEqual(place, ("Net.forward", line_of("train.py", "# the ids are used"), mode == "graph"), self.text)
        self.assertRegex(self.text, r"Value +x\[3, 7\] = 31337, which is not below the limit 1000")
        self.assertRegex(self.text, r"\w+: x, int64 \[8, 32\]\n")
        self.assertNotRegex(self.text, "as Python holds them now|memfd")

    def test_an_eager_embedding(self):
        self.assertIsTheId("eager")

    def test_a_compiled_embedding(self):
        self.assertIsTheId("compile")

    def test_a_graph(self):
        self.assertIsTheId("graph")

    def test_a_label(self):
        self.assertEqual(self.train("label")["python"]["line"], line_of("train.py", "# the labels are used"))
        self.assertIn("y[3, 7] = 31337", self.text)

    def test_a_backward_kernel(self):
        self.assertEqual(self.train("backward")["node"], "GatherBackward0")

    def test_a_bad_address_becomes_an_index(self):
        self.examine("--grace=0", sys.executable, CASES / "tri.py")
        self.assertRegex(self.text, r"(?s)Tensors +\w+: x, float32 \[8192, 640\]\n.*Element +x\[8192, \d+\]\n")
        self.assertEqual(self.process["launch_site"]["python"]["line"], line_of("tri.py", "softmax[(rows,)]"))
