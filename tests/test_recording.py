"""These tests make recordings. tests.test_replay plays recordings that were made on a real GPU."""

import signal

from .harness import WARPSTUB, Case, gpu_program, line_of, needs_gpu, standin
from .test_walkthrough import AFTER_BARRIER, FIRST_CALL, FIRST_LINE, output


class Recording:
    def record(self, *options):
        self.path = self.folder() / "a recording"
        return self.start(WARPSTUB, "record", "-o", self.path, *options)

    def test_a_limit_and_the_program_runs_on(self):
        recorder = self.record("--kernel", "bitreverse", "--limit", "400", "--", self.program)
        self.assertEqual(recorder.finish(), 0)
        self.assertIn("Recorded 400 steps, up to the limit", recorder.transcript)
        self.assertIn(output(), recorder.transcript)
        gdb = self.replay(self.path)
        self.assertEqual(gdb.line(), FIRST_LINE)
        self.assertIn("No more reverse-execution history", gdb("continue"))

    def test_a_kernel_that_never_runs(self):
        recorder = self.record("--kernel", "bitreverse", "--launch", "2", "--", self.program)
        self.assertEqual(recorder.finish(), 1)
        self.assertIn("ended before block (0,0,0) of launch 2", recorder.transcript)
        self.assertFalse(self.path.exists())
        self.assertNotIn("no kernel is named", recorder.transcript)

    def test_a_mistyped_name_lists_the_kernels(self):
        recorder = self.record("--kernel", "bitrevrese", "--", self.program)
        checker = self.start(WARPSTUB, "report", "--check-stores=bitrevrese", "--", self.program)
        self.assertEqual((recorder.finish(), checker.finish()), (1, 0))
        for process in (recorder, checker):
            self.assertRegex(process.transcript, r"no kernel is named `bitrevrese`.*\n  bitreverse\n")

    def test_a_replay_equals_what_was_seen_live(self):
        def observe(gdb):
            gdb("cuda thread 170")
            names = ["(long) $pc", "value", "index", "array[168]@4", "data[170]", "$R1"]
            return [[gdb(command), gdb("backtrace")] + [gdb.value(name) for name in names] for command in commands]

        commands = ["next", "next"]
        start = [f"tbreak bitreverse.cu:{AFTER_BARRIER}", "run"]
        live = observe(self.debug(self.program, *start))
        path = self.folder() / "recording"
        gdb = self.debug(self.program, *start)
        self.assertIn("Type `continue`", gdb(f"cuda record 560 {path}"))
        self.assertIn("Recorded 560 steps", gdb("continue"))
        self.assertGreater(gdb.line(), FIRST_CALL if gdb.functions() == ["bitreverse"] else 0)
        self.assertEqual([row[2:] for row in observe(self.replay(path))], [row[2:] for row in live])


class OnStandIn(Recording, Case):
    def setUp(self):
        self.program, self.environment = standin()


@needs_gpu
class OnGpu(Recording, Case):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def test_a_later_launch_and_block(self):
        recorder = self.record("--kernel", "update", "--launch", "37", "--", gpu_program("overwrite"))
        self.assertEqual(recorder.finish(), 0)
        self.assertIn("New value = 37", self.replay(self.path)("watch -location cells[200]", "continue"))
        recorder = self.record("--kernel", "load", "--block", "2", gpu_program("faults", ["-O3", "-lineinfo"]), "load")
        self.assertEqual(recorder.finish(), 1)
        stop = self.replay(self.path)("continue")
        self.assertIn(f"in peek at faults.cu:{line_of('faults.cu', 'return cells[at]')}", stop)
        self.assertIn("thread (45,0,0)", stop)

    def test_ctrl_c_leaves_a_usable_file(self):
        recorder = self.record("--kernel", "endless", "--", gpu_program("flow"), "endless")
        recorder.expect(r"Recording: \d+ steps, \d+ a second; at most \d+ s more")
        recorder.child.send_signal(signal.SIGINT)
        recorder.expect("up to the interruption")
        self.assertEqual(self.replay(self.path).functions(), ["endless"])
