"""What a Python user is shown: their own frames, and kernels that were written in Python or compiled from strings."""

import re
import sys

from .harness import PROGRAMS, line_of, standin
from .harness.build import standin_library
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
