"""With a real GPU: `warpstub check` finds each seeded bug, and nothing in correct programs."""

import json
import re

from .harness import PROGRAMS, WARPSTUB, Case, line_of, needs_gpu, shares_gpu
from .seeded_bugs import BUGS, cuda_program, python_program

ALL = ("--bounds", "--nan", "--races")


class Checks(Case):
    def check(self, *arguments, status=1):
        path = self.folder() / "report.json"
        process = self.start(WARPSTUB, "check", "--json", "-o", path, *arguments)
        found, self.output = process.finish(), process.transcript
        self.assertEqual(found, status, self.output + (path.read_text()[:6000] if path.exists() else ""))
        return json.loads(path.read_text())

    def text(self, *arguments, status=1):
        process = self.start(WARPSTUB, "check", *arguments)
        self.assertEqual(process.finish(), status, process.transcript)
        return process.transcript

    def assertUnchanged(self, checks, command, results):
        alone = self.start(*command)
        report = self.check(*checks, "--keep-going", *command, status=0)
        self.assertEqual(alone.finish(), 0, alone.transcript)
        expected = re.findall(results, alone.transcript)
        self.assertTrue(expected)
        self.assertEqual(re.findall(results, self.output), expected)
        self.assertEqual(report["checked"]["kernels"]["uncovered"], {})
        self.assertGreater(report["checked"]["kernels"]["covered_kernels"], 0)


@needs_gpu
@shares_gpu
class Seeded(Checks):
    """It gets a test for each bug."""


def add_test(bug):
    def test(self):
        report = self.check(f"--{bug.check}", *bug.command())
        self.assertEqual(len(report.get("findings", [])), 1, report)
        (finding,) = report["findings"]
        self.assertRegex(finding["summary"], bug.expected())
        if bug.thread is not None:
            self.assertEqual(finding["place"]["thread"][0], bug.thread)
        self.assertEqual(report["processes"][0]["gpu"]["fault"]["check"]["summary"], finding["summary"])

    setattr(Seeded, f"test_{bug.source.partition('.')[0]}_{bug.case.replace('-', '_')}", test)


for seeded in BUGS:
    add_test(seeded)


@needs_gpu
@shares_gpu
class Trusted(Checks):
    def test_the_mended_kernels(self):
        self.assertUnchanged(ALL, [cuda_program("bounds"), "all", "fixed"], "status 0.*")
        self.assertUnchanged(ALL, [cuda_program("races"), "all", "fixed"], "status 0")

    def test_a_debug_build(self):
        self.assertUnchanged(ALL[:2], [cuda_program("bounds", ("-g", "-G")), "all", "fixed"], "status 0.*")

    def test_masks_and_values_that_are_thrown_away(self):
        self.assertUnchanged(ALL, [cuda_program("nans"), "harmless"], "status 0")

    def test_libraries(self):
        self.assertUnchanged(ALL[:2], [python_program("")[0], PROGRAMS / "python/digests.py"], "digest .*")

    def test_resnet(self):
        self.assertUnchanged(ALL[:2], [*python_program("trusted"), "resnet"], "digest .*")

    def test_a_compiled_transformer(self):
        self.assertUnchanged(ALL[:2], [*python_program("trusted"), "transformer"], "digest .*")

    def test_a_product_in_triton(self):
        self.assertUnchanged(ALL, [*python_program("trusted"), "product"], "digest .*")

    def test_cupy(self):
        self.assertUnchanged(ALL, [*python_program("arrays"), "clean"], "digest .*")


@needs_gpu
@shares_gpu
class Use(Checks):
    FILL = line_of("bounds.cu", "// fill")

    def gdb_on(self, arguments, *commands):
        options = ["-batch", "-nx", *(word for command in commands for word in ("-ex", command))]
        gdb = self.start(WARPSTUB, "gdb", *arguments, "--", *options)
        gdb.finish()
        return gdb.transcript

    def test_the_text_has_the_line_the_thread_and_the_launch(self):
        text = self.text(cuda_program("bounds"), "past")
        self.assertRegex(text, rf"GPU stack +fill at bounds.cu:{self.FILL}\n")
        self.assertRegex(text, r"Thread +block \(1,0,0\), thread \(36,0,0\), lane 4\n")
        self.assertRegex(text, rf"Launched by +main at bounds.cu:{line_of('bounds.cu', '// launch past')}\n")
        self.assertNotIn("status", text)

    def test_python_lines_are_those_of_the_launch(self):
        for case, launch in (("pool", "# pool launches"), ("graph", "# graph captures")):
            (finding,) = self.check(*python_program("tensors"), case)["findings"]
            self.assertEqual(finding["launched_by"][0]["line"], line_of("tensors.py", launch))
            self.assertEqual(finding["place"]["frames"][0]["line"], line_of("tensors.py", "# no mask"))

    def test_a_bad_input_is_named_with_its_element(self):
        (finding,) = self.check("--nan", *python_program("tensors"), "weight")["findings"]
        self.assertEqual(finding["launched_by"][0]["line"], line_of("tensors.py", "# reads the weight"))
        self.assertRegex("\n".join(finding["notes"]), f"inf at element {5 * 64 + 5}, .* {128 * 64 * 4}-byte tensor")

    def test_an_infinity_that_was_put_in_a_weight(self):
        (finding,) = self.check("--nan", python_program("")[0], PROGRAMS / "cases/train.py", "nan")["findings"]
        self.assertEqual(finding["launched_by"][0]["line"], line_of("train.py", "# the weights are used"))
        self.assertRegex("\n".join(finding["notes"]), f"inf at element {5 * 64 + 5}, .* {128 * 64 * 4}-byte tensor")

    def test_a_backward_kernel_has_its_forward_line(self):
        (finding,) = self.check("--nan", *python_program("tensors"), "backward")["findings"]
        frame = finding["launched_by"][0]
        self.assertEqual(frame["line"], line_of("tensors.py", "# root of zero"))
        self.assertIn("SqrtBackward", frame["function"])

    def test_a_maker_has_its_operands(self):
        (finding,) = self.check("--nan", cuda_program("nans"), "double")["findings"]
        self.assertEqual(sorted(float(f"{float(text):.3}") for text in finding["operands"]), [1e30, 1e300])

    def test_keeping_going_lists_each_place_once(self):
        report = self.check("--keep-going", cuda_program("bounds"), "all")
        self.assertIn("status 0", self.output)
        self.assertEqual(len(report["findings"]), sum(bug.source == "bounds.cu" for bug in BUGS))

    def test_kernels_and_launches_can_be_left_out(self):
        program = cuda_program("nans")
        self.assertRegex(
            self.text("--nan", "--skip-kernel", "ov*flow", program, "later", status=0),
            "Not checked +1 kernel .overflow",
        )
        self.text("--nan", "--start-after", "2", program, "later", status=0)
        self.text("--nan", "--start-after", "1", "--kernel", "over", program, "later")
        self.assertIn("no kernel is named `ovreflow`", self.text("--nan", "--kernel", "ovreflow", program, "later"))

    def test_a_dump_opens_at_the_lane(self):
        dump = self.folder() / "dump"
        self.text("--dump", dump, cuda_program("bounds"), "past")
        text = self.gdb_on(["--core", dump], "bt", "print threadIdx.x")
        self.assertRegex(text, rf"(?s)0 bytes past a 400-byte.*#0 .*fill .*bounds.cu:{self.FILL}\n.*\$1 = 36\n")

    def test_gdb_stops_in_the_lane(self):
        program = cuda_program("bounds", ("-g", "-G"))
        text = self.gdb_on(["--check", program, "past"], "run", "print i", "print count", "continue")
        self.assertRegex(
            text, rf"(?s)0 bytes past a 400-byte.*bounds.cu:{self.FILL}\n.*\$1 = 100\n\$2 = 101\n.*status 719"
        )
        text = self.gdb_on(["--check=nan", cuda_program("nans"), "overflow"], "run", "print threadIdx.x")
        self.assertRegex(text, r"(?s)float inf made from finite values.*\$1 = 37\n")

    def test_findings_are_merged_over_ranks(self):
        ranks = 'for rank in 0 1 2; do RANK=$rank "$0" past $([ $rank = 1 ] && echo fixed); done'
        (finding,) = self.check("--keep-going", "sh", "-c", ranks, cuda_program("bounds"))["findings"]
        self.assertEqual(finding["ranks"], [0, 2])
