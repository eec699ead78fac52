"""Triton's kernels: frames for inlined calls, arguments by name, and variables."""

import math
import re
import sys
import tarfile

from .harness import DATA, group, line_of, needs_gpu, shares_gpu
from .harness.small_dump import without_file
from .test_cases import CASES, Answers

SWITCH = "LLVM_EXTRACT_DI_LOCAL_VARIABLES"
# tri_calls.py takes the softmax of the numbers below 64, with one in each thread.
LARGEST = 63
TOTAL = sum(math.exp(value - LARGEST) for value in range(64))


def at(text):
    return line_of("tri_calls.py", text)


BODY = [at(text) for text in ("tl.arange", "= fetch(", "tl.max", "tl.exp", "tl.sum", "tl.store")]


class Triton(Answers):
    def use_cache(self, is_empty=False):
        folder = self.folder()
        if not is_empty:
            with tarfile.open(DATA / "tri-cache.tar.xz") as archive:
                archive.extractall(folder, filter="data")
        self.environment = {"TRITON_CACHE_DIR": str(folder)}
        return folder

    def bare(self, name):
        """A recording or a dump without its notes and its findings, so that they are worked out again."""
        return without_file(DATA / name, "<warpstub>/", self.folder())

    def arguments_in(self, gdb):
        return re.findall(r"(?m)^(\w+) = ", gdb("info args"))

    def assertIsInFetch(self):
        frames = [(frame["function"], frame["line"], frame["is_inlined"]) for frame in self.found["frames"]]
        self.assertEqual(frames, [("fetch", at("tl.load"), True), ("normalise", at("= fetch("), False)], self.text)
        self.assertEqual([found["name"] for found in self.kernel["arguments"]], ["source", "target", "stride"])
        self.assertEqual((self.arguments[2], self.found["access"]["nearest"]["name"]), (str(1 << 30), "source"))

    def assertHasLoadedValues(self, gdb):
        thread = int(gdb.value("threadIdx.x"))
        self.assertValues(gdb, {"values": str(thread), "powers": "<optimized out>"})
        self.assertIn("float", gdb("whatis values"))
        lanes = re.findall(r"(?m)^[ *] (\d+) +(\S+)$", gdb("cuda print values"))
        self.assertEqual(lanes, [(str(lane), str(thread // 32 * 32 + lane)) for lane in range(32)])


@group("main")
class InFiles(Triton):
    def test_next_stays_in_the_kernel(self):
        self.use_cache()
        gdb, lines = self.replay(self.bare("tri-calls.rec")), []
        while at("tl.store") not in lines:
            gdb("next")
            self.assertEqual(gdb.functions(), ["normalise"])
            lines.append(gdb.line())
        # Optimised code goes back and forth between lines.
        self.assertEqual(list(dict.fromkeys(lines)), BODY)

    def test_step_enters_a_call_from_a_line_that_has_nothing_else(self):
        self.use_cache()
        gdb = self.replay(self.bare("tri-calls.rec"))
        gdb(f"break tri_calls.py:{at('tl.max')}", "continue")
        self.assertEqual((gdb.functions(), gdb.line()), (["normalise"], at("tl.max")))
        gdb("delete", "step", "step")
        self.assertEqual(gdb.functions(), ["_elementwise_max", "max", "normalise"])
        gdb("up 2")
        self.assertEqual(gdb.line(), at("tl.max"))

    def test_arguments_have_names_and_types_and_keep_their_numbers(self):
        self.use_cache()
        gdb = self.replay(self.bare("tri-calls.rec"))
        self.assertEqual(self.arguments_in(gdb), ["source", "target"])
        self.assertIn("float *", gdb("whatis source"))
        self.assertValues(gdb, {"source[5]": "5", "arg1 == target": "true", "values": "<optimized out>"})
        self.assertRegex(gdb("cuda print ((float *) arg0)[7] + source[2]"), r"0-31 +9\n")

    def test_a_variable_in_each_lane(self):
        self.use_cache()
        gdb = self.replay(self.bare("tri-calls-variables.rec"))
        gdb(f"break tri_calls.py:{at('tl.max')}", "continue", "cuda thread 37")
        self.assertHasLoadedValues(gdb)
        self.assertEqual(gdb.value("threadIdx.x"), "37")

    def test_a_fault_in_an_inlined_function_and_its_dump_which_needs_no_cache(self):
        self.use_cache()
        self.examine("--core", self.bare("tri-calls.dump.xz"), "--dump", small := self.folder() / "small")
        self.assertIsInFetch()
        self.use_cache(is_empty=True)
        self.assertEqual(self.assertGdbAgrees(small).functions(), ["fetch", "normalise"])

    def test_a_fault_in_the_kernels_own_line(self):
        self.use_cache()
        self.examine("--core", path := self.bare("tri.dump.xz"))
        self.assertEqual([frame["line"] for frame in self.found["frames"]], [line_of("tri.py", "BUG")])
        self.assertRegex(self.text, r"Arguments +x_ptr = 0x\w+, out_ptr = 0x\w+, stride = 640, n_cols = 640\n")
        self.assertGdbAgrees(path)

    def test_with_only_another_kernel_in_the_cache_there_are_only_lines(self):
        for cubin in self.use_cache().glob("*/*.cubin"):
            cubin.write_bytes(cubin.read_bytes().replace(b"max.f32", b"min.f32"))
        gdb = self.replay(self.bare("tri-calls.rec"))
        gdb(f"advance {at('tl.load')}")
        self.assertEqual((gdb.functions(), gdb.line()), (["normalise"], at("tl.load")))
        self.assertEqual(self.arguments_in(gdb)[:2], ["arg0", "arg1"])

    @group("lldb")
    def test_lldb(self):
        self.use_cache()
        lldb = self.lldb("--replay", self.bare("tri-calls.rec"))
        lldb(f"breakpoint set -f tri_calls.py -l {at('tl.max')}", "continue", "breakpoint delete")
        self.assertEqual(lldb.value("source[5]"), "5")
        lldb("next")
        self.assertEqual((lldb.functions(), lldb.line()), (["normalise"], at("tl.exp")))


class Switch(Triton):
    def switch_in_program(self, *commands):
        """What a program finds in its environment, and whether the user is told."""
        (script := self.folder() / "show.py").write_text(f"import os; print('switch:', os.getenv('{SWITCH}'))")
        gdb = self.debug(sys.executable, "set breakpoint pending on", *commands)
        is_told = f"{SWITCH}=1" in gdb(f"run {script}")
        return self.stub.expect(r"switch: (\w+)\n")[1], is_told

    def test_a_breakpoint_in_a_file_of_kernels_sets_it(self):
        self.assertEqual(self.switch_in_program(f"break {CASES}/tri.py:11"), ("1", True))
        self.assertEqual(self.switch_in_program("break -source elsewhere.py -line 11"), ("1", True))

    def test_it_is_left_alone_otherwise(self):
        (noinline := self.folder() / "far.py").write_text("@triton.jit(noinline=True)\ndef far(): pass\n")
        for place in ("kernel.cu:11", f"{CASES}/numb.py:11", f"{noinline}:2"):
            with self.subTest(place):
                self.assertEqual(self.switch_in_program(f"break {place}"), ("None", False))
        self.assertEqual(self.switch_in_program("break tri.py:11", f"set environment {SWITCH}=0"), ("0", False))


@needs_gpu
class OnGpu(Triton):
    def run_to(self, script, text):
        gdb = self.debug(sys.executable, "set breakpoint pending on", f"break {script}:{line_of(script, text)}")
        self.assertIn(f"{SWITCH}=1", gdb(f"run {CASES / script}"))
        self.assertEqual(gdb.line(), line_of(script, text))
        return gdb

    @shares_gpu
    def test_a_fault_in_an_inlined_function(self):
        self.examine("--dump", small := self.folder() / "small", sys.executable, CASES / "tri_calls.py", "wild")
        self.assertIsInFetch()
        self.use_cache(is_empty=True)
        self.assertGdbAgrees(small)

    def test_a_breakpoint_brings_variables(self):
        gdb = self.run_to("tri_calls.py", "tl.exp")
        self.assertEqual(self.arguments_in(gdb), ["source", "target"])
        self.assertHasLoadedValues(gdb)
        self.assertEqual(gdb.value("largest"), str(LARGEST))
        thread = int(gdb.value("threadIdx.x"))
        gdb("delete", "next")
        self.assertEqual(gdb.line(), at("tl.sum"))
        self.assertAlmostEqual(float(gdb.value("powers")) / math.exp(thread - LARGEST), 1, places=4)
        gdb("next")
        self.assertEqual((gdb.functions(), gdb.line()), (["normalise"], at("tl.store")))
        self.assertAlmostEqual(float(gdb.value("total")), TOTAL, places=4)
        gdb("continue")
        self.stub.expect("total 1\n")

    def test_a_stepped_recording_has_each_shuffle_of_a_reduction(self):
        path, self.environment = self.folder() / "recording", {SWITCH: "1"}
        options = ["--kernel", "normalise", "--compute=off", "--limit", "100", "-o", path]
        self.assertEqual(self.warpstub("record", *options, sys.executable, CASES / "tri_calls.py").finish(), 0)
        gdb = self.replay(path)
        addresses = [int(gdb("stepi", "print/x (long) $pc").split()[-1], 16) for _ in range(45)]
        # A shuffle is three instructions of 16 bytes.
        self.assertEqual({after - before for before, after in zip(addresses, addresses[1:], strict=False)}, {16, 48})

    def test_a_thread_with_several_elements(self):
        gdb = self.run_to("tri_wide.py", "tl.store(source")
        own = [4 * int(gdb.value("threadIdx.x")) + element for element in range(4)]
        loaded, squares = (", ".join(str(value**power) for value in own) for power in (1, 2))
        expected = {"loaded": f"{{{loaded}}}", "squares": f"{{{squares}}}", "shift": "0.25", "halves[9]": "1.5"}
        self.assertValues(gdb, expected)
        gdb("delete", "continue")
        self.stub.expect(f"last {511 * 511}\n")
