"""What a Python user is shown: their own frames, and kernels that were written in Python or compiled from strings."""

import re
import sys

from .harness import DATA, PROGRAMS, line_of, needs_gpu, shares_gpu, standin
from .harness.build import standin_library
from .harness.small_dump import without_file
from .test_cases import CASES, Answers
from .test_report import Reports

LAYERS = PROGRAMS / "python/layers.py"
BITREVERSE = PROGRAMS / "gpu/bitreverse.cu"
OWN_FRAMES = [
    ("Model.__deepcopy__", line_of("layers.py", ".main(")),
    ("step", line_of("layers.py", "copy.deepcopy(")),
    ("train", line_of("layers.py", "step(20)")),
    ("<module>", len(LAYERS.read_text().splitlines())),
]


class OnStandIn(Reports):
    """The kernel's file is named as CuPy names one, and does not exist."""

    def setUp(self):
        self.library = standin_library("/nowhere/1f2e.cubin.cu")
        _, self.environment = standin(fate="fault")

    def test_a_report_has_all_the_users_frames_and_a_warning(self):
        text = self.report(sys.executable, LAYERS, self.library)
        shown = re.search(r"(?s)  Python +(.*?)\n  Warning +(.*?)\n", text)
        first, *others = (f"{function} at layers.py:{line}" for function, line in OWN_FRAMES)
        others[0] += " (21 times)"
        self.assertEqual(re.split(r"\n +", shown[1]), [first, "(9 frames in libraries)", *others])
        self.assertIn("may be at a later call", shown[2])

    def test_the_source_is_found_in_the_program_and_kept_in_a_dump(self):
        saved = self.folder() / "small.dump"
        fault, _ = self.fault("--dump", saved, sys.executable, LAYERS, self.library, BITREVERSE)
        (frame,) = fault["frames"]
        self.assertEqual(frame["file"], "/nowhere/1f2e.cubin.cu")
        self.assertEqual(fault["source_line"], BITREVERSE.read_text().splitlines()[frame["line"] - 1].strip())
        line = line_of("bitreverse.cu", "unsigned *mine")
        self.assertIn("unsigned *mine", self.open_dump(saved)(f"list {line},{line}"))

    def test_two_texts_that_fit_leave_the_source_unknown(self):
        (other := self.folder() / "other.cu").write_text(BITREVERSE.read_text().replace("high | low", "high ^ low"))
        fault, _ = self.fault(sys.executable, LAYERS, self.library, BITREVERSE, other)
        self.assertIsNone(fault["source_line"])

    def test_a_breakpoint_shows_the_source_and_pythons_stack(self):
        _, self.environment = standin()
        gdb = self.debug(sys.executable, "set breakpoint pending on", "break swap_bits")
        self.assertIn("unsigned high = (value & mask)", gdb(f"run {LAYERS} {self.library} {BITREVERSE}"))
        frames = re.findall(rf'File "{LAYERS}", line (\d+), in (.*)', gdb("cuda py-bt"))
        self.assertEqual(list(dict.fromkeys((function, int(line)) for line, function in frames)), OWN_FRAMES)
        self.assertIn("reversed: 0 128 64", (gdb("delete", "continue"), self.stub.expect("reversed.*\n")[0])[1])


class Kernels(Answers):
    def assertIsNumba(self):
        self.assertPlace("numb.py", "x[j]", 0, 77)
        shown = [(found["name"], found["value"].split(" at 0x")[0]) for found in self.kernel["arguments"]]
        expected = [("x", "float[300]"), ("idx", "long long[256]"), ("out", "float[256]"), ("scale", "2")]
        self.assertEqual((self.kernel["name"], shown), ("__main__::take", expected))
        self.assertEqual(int(self.found["access"]["address"], 16), int(self.arguments[0].split()[-1], 16) + (4 << 29))

    def assertHasCupysSource(self, path):
        self.assertEqual(self.found["source_line"], "float v = x[j];")
        self.assertRegex(self.open_dump(path)("list"), r"(?s)4\s+if \(i >= n\) return;.*6\s+float v = x\[j\];")


class InFiles(Kernels):
    def test_numba(self):
        self.examine("--core", DATA / "numb.dump.xz")
        self.assertIsNumba()

    def test_cupy(self):
        self.examine("--core", path := DATA / "cup-lineinfo.dump.xz")
        self.assertHasCupysSource(path)

    def test_numbas_array_is_named_as_the_base_of_the_bad_address(self):
        # A dump also stores the findings of its day, which this hides.
        self.examine("--core", without_file(DATA / "numb.dump.xz", "<warpstub>/findings", self.folder()))
        nearest = self.found["access"]["nearest"]
        self.assertEqual((nearest["name"], nearest["offset"]), ("x", 4 << 29))


@needs_gpu
class OnGpu(Kernels):
    @shares_gpu
    def test_numba(self):
        self.examine(sys.executable, CASES / "numb.py")
        self.assertIsNumba()

    @shares_gpu
    def test_cupys_source_is_found_also_when_the_kernel_is_from_the_cache(self):
        self.environment = {"CUPY_CACHE_DIR": str(self.folder())}
        for _ in range(2):
            self.examine("--dump", small := self.folder() / "small", sys.executable, CASES / "cup.py", "-lineinfo")
            self.assertHasCupysSource(small)

    def test_py_bt_at_a_breakpoint(self):
        gdb = self.debug(sys.executable, "set breakpoint pending on", "break triple")
        self.assertIn("int id = threadIdx.x;", gdb(f"run {PROGRAMS / 'python/cupy_kernel.py'}"))
        self.assertRegex(gdb("cuda py-bt"), r'cupy_kernel.py", line \d+, in <module>')
