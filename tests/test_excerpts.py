"""Recordings of some lines or of one warp, made by `warpstub record` and played in gdb."""

import re
import signal

from .harness import WARPSTUB, Case, gpu_program, line_of, needs_gpu, standin
from .test_replay import END
from .test_walkthrough import AFTER_BARRIER, AFTER_REVERSAL, FIRST_CALL, FIRST_LINE, REVERSED, STORE, at, output
from .test_watchpoints import change

UNSEEN = "while warps ran without being recorded"


class Recorder(Case):
    # tests.test_computed_recording repeats the common tests with steps that are computed.
    method = "--compute=off"

    def start_recording(self, kernel, options, *command):
        self.path = self.folder() / "excerpt"
        options = ["-o", self.path, "--kernel", kernel, *f"{self.method} {options}".split()]
        self.recorder = self.start(WARPSTUB, "record", *options, "--", *command)
        return self.recorder

    def record(self, kernel, options, *command, prints):
        """Returns the number of steps."""
        recorder = self.start_recording(kernel, options, *command)
        self.assertEqual(recorder.finish(), 0, recorder.transcript)
        self.assertIn(prints, recorder.transcript)
        return int(re.search(r"Recorded (\d+) steps, up to the end of the", recorder.transcript)[1])

    def assertNothingRecorded(self, recorder, *texts):
        self.assertEqual(recorder.finish(), 1)
        for text in texts:
            self.assertIn(text, recorder.transcript)
        self.assertFalse(self.path.exists())


class Bitreverse:
    def excerpt(self, options):
        return self.record("bitreverse", options, self.program, prints=output())

    def test_lines_between_the_barriers(self):
        self.excerpt(f"--lines {STORE - 1}-{STORE}")
        gdb = self.replay(self.path)
        self.assertIn(f"holds only lines {STORE - 1}-{STORE}", self.stub.transcript)
        gdb("cuda thread 1")
        self.assertEqual((gdb.line(), gdb.value("value"), gdb.value("array[200]")), (STORE - 1, "64", "200"))
        self.assertIn("swap_bits (value=64, mask=170, shift=1)", gdb("step"))
        self.assertIn("thread (200,0,0), in bitreverse", gdb("finish", "watch -location array[200]", "continue"))
        self.assertRegex(gdb("delete", "continue"), END)
        self.assertEqual((gdb.line(), gdb.value("array[200]")), (STORE + 1, str(REVERSED[200])))
        self.assertRegex(gdb(f"break {FIRST_CALL}", "reverse-continue"), END)
        self.assertEqual(gdb.line(), STORE - 1)

    def test_lines_that_are_reached_three_times(self):
        first = at("unsigned high")
        self.excerpt(f"--lines bitreverse.cu:{first}-{first + 1} --warp 0")
        gdb = self.replay(self.path)
        gdb("cuda thread 1", f"break {first + 1} if threadIdx.x == 1")
        calls = [("1", "4", FIRST_CALL), ("16", "2", FIRST_CALL + 1), ("64", "1", FIRST_CALL + 2)]
        commands = ["continue"] * 3 + ["reverse-continue"] * 2
        for command, (value, shift, line) in zip(commands, calls + calls[1::-1], strict=True):
            gdb(command)
            self.assertValues(gdb, {"value": value, "shift": shift})
            self.assertRegex(gdb("backtrace"), rf"#1 .* bitreverse .*bitreverse.cu:{line}\n")

    def test_one_warp_sees_what_the_others_wrote(self):
        self.excerpt("--warp 5")
        gdb = self.replay(self.path)
        self.assertIn("holds only warp 5 of its block", self.stub.transcript)
        self.assertEqual((gdb.line(), gdb.value("threadIdx.x")), (FIRST_LINE, "160"))
        self.assertIn("is not in this part of the recording", gdb("cuda thread 3"))
        gdb(f"tbreak {AFTER_BARRIER}", "continue")
        self.assertValues(gdb, {"array[3]": "3", "array[255]": "255", "array[170]": "170"})
        other = gdb("watch -location array[3]", "continue")
        self.assertIn(change(3, REVERSED[3]), other)
        self.assertIn(UNSEEN, other)
        self.assertNotIn("Written by", other)
        self.assertIn(change(REVERSED[3], 3), gdb("reverse-continue"))
        gdb("delete", f"tbreak {AFTER_REVERSAL}", "continue")
        self.assertEqual(gdb.value("array[0]@4"), "{0, 128, 64, 192}")
        own = gdb("watch -location array[170]", "reverse-continue")
        self.assertIn(f"thread (170,0,0), in bitreverse at bitreverse.cu:{STORE}.", own)


class OnStandIn(Bitreverse, Recorder):
    def setUp(self):
        self.program, self.environment = standin()

    def attempt(self, options):
        return self.start_recording("bitreverse", options, self.program)

    def doom(self, fate):
        """Warp 5 meets this fate between the kernel's first line and its first barrier."""
        self.environment |= {"CUDA_STANDIN_FATE": fate, "CUDA_STANDIN_DOOMED_AT": "50"}

    def test_only_the_chosen_work_is_stepped(self):
        # The eight warps all take the same path, so each has an eighth of the steps.
        whole, store = self.excerpt(""), self.excerpt(f"--lines {STORE}")
        self.assertEqual(self.excerpt("--warp 7") * 8, whole)
        self.assertEqual(self.excerpt(f"--warp 7 --lines {STORE}") * 8, store)
        before, after = self.excerpt(f"--lines {FIRST_LINE}-{STORE - 1}"), self.excerpt(f"--lines {STORE + 1}-99")
        self.assertEqual(before + store + after, whole)

    def test_a_barrier_alone(self):
        self.assertEqual(self.excerpt(f"--lines {STORE + 1} --warp 2") * 8, self.excerpt(f"--lines {STORE + 1}"))
        gdb = self.replay(self.path)
        self.assertEqual((gdb.line(), gdb.value("array[255 - 1]")), (STORE + 1, str(REVERSED[254])))

    def test_the_limit_counts_only_steps(self):
        recorder = self.attempt(f"--lines {FIRST_CALL}-{STORE} --limit 16")
        self.assertEqual(recorder.finish(), 0)
        self.assertIn("Recorded 16 steps, up to the limit", recorder.transcript)
        self.assertIn(output(), recorder.transcript)

    def test_what_the_kernel_does_not_have(self):
        host_line, own_lines = at("cudaMalloc"), f"bitreverse.cu:{FIRST_LINE - 2}-{AFTER_REVERSAL + 2}"
        for options, *texts in [
            ("--warp 8", "no warp 8 in a block of 256 threads; choose one from 0 to 7"),
            (f"--lines {host_line}", f"no code at line {host_line}", own_lines),
            ("--lines reverse.cu:20", "no file `reverse.cu`; it has bitreverse.cu"),
            ("--launch 3", "its last launch was number 1; give --launch 1 or less"),
            ("--block 1", "see that --block is within its grid"),
        ]:
            with self.subTest(options):
                self.assertNothingRecorded(self.attempt(options), *texts)

    def test_options_that_make_no_sense(self):
        for option, cause in [
            ("--lines=26-22", "as in 22-26"),
            ("--lines=0-3", "expected lines from 1"),
            ("--lines=bitreverse.cu", "kernel.cu:20-35"),
            ("--launch=0", "counted from 1"),
        ]:
            recorder = self.attempt(option)
            self.assertEqual(recorder.finish(), 2)
            self.assertIn(cause, recorder.transcript)

    def test_a_fault_before_the_lines(self):
        self.doom("fault")
        self.assertNothingRecorded(self.attempt(f"--lines {STORE}"), "had not been reached at a fault", "llegal")

    def test_a_fault_between_the_lines_is_in_the_recording(self):
        self.doom("fault")
        recorder = self.attempt(f"--lines {FIRST_LINE}")
        self.assertEqual(recorder.finish(), 1)
        stop = self.replay(self.path)("continue")
        self.assertIn(f"Warp Illegal Address in bitreverse at bitreverse.cu:{FIRST_LINE + 1}", stop)

    def test_a_fault_in_another_warp(self):
        self.doom("fault")
        recorder = self.attempt("--warp 0")
        self.assertEqual(recorder.finish(), 1)
        self.assertIn("up to a fault", recorder.transcript)
        gdb = self.replay(self.path)
        self.assertRegex(gdb("continue"), END)
        self.assertEqual(gdb.line(), AFTER_BARRIER - 1)

    def test_ctrl_c_while_a_warp_never_comes_to_the_barrier(self):
        self.doom("hang")
        recorder = self.attempt(f"--lines {STORE}")
        recorder.expect("no warp has come to the lines yet")
        recorder.child.send_signal(signal.SIGINT)
        recorder.expect("had not been reached at the interruption")
        self.assertFalse(self.path.exists())


@needs_gpu
class OnGpu(Bitreverse, Recorder):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def test_the_last_line_after_branches_calls_and_long_loops(self):
        line = line_of("flow.cu", "= result + total")
        total = sum(range(64))
        prints = f"cudaSuccess: {24 + 2000 + total} {-1 + 2000 + total}"
        steps = self.record("paths", f"--lines {line} --block 1", gpu_program("flow"), "paths", "2", prints=prints)
        self.assertLess(steps, 1000)
        gdb = self.replay(self.path)
        gdb("cuda thread 33")
        self.assertEqual(gdb.line(), line)
        self.assertValues(gdb, {"result": str(2000 - 33), "total": str(total), "tile[63]": "63"})

    def test_a_line_of_an_optimised_kernel(self):
        line = line_of("overwrite.cu", "cells[at] = launch")
        program = gpu_program("overwrite", ["-O3", "-lineinfo"])
        self.record("update", f"--launch 2 --lines {line}", program, prints="victim 37")
        self.assertEqual(self.replay(self.path).line(), line)

    def test_a_warp_that_polls_for_another(self):
        self.record("handover", "--warp 0", gpu_program("flow"), "handover", prints="cudaSuccess: 1 1")
        gdb = self.replay(self.path)
        gdb(f"tbreak {line_of('flow.cu', 'while (!ready)')}", "continue")
        self.assertIn(UNSEEN, gdb("watch -location ready", "continue"))
        self.assertEqual(gdb.value("ready"), "1")

    def test_one_warp_and_line_of_a_later_launch(self):
        line = line_of("overwrite.cu", "cells[at] = launch")
        self.record("update", f"--launch 37 --warp 1 --lines {line}", gpu_program("overwrite"), prints="victim 37")
        stop = self.replay(self.path)("watch -location cells[200]", "continue")
        self.assertIn("thread (45,0,0)", stop)
        self.assertIn(change(0, 37), stop)
