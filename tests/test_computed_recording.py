"""Recordings whose steps are computed. They must replay as a recording that was stepped does."""

import re

from .harness import DATA, gpu_program, line_of, needs_gpu, standin
from .test_excerpts import Bitreverse, Recorder
from .test_replay import END
from .test_walkthrough import FIRST_CALL, FIRST_LINE, REVERSED, STORE, output
from .test_watchpoints import change


class Computing(Recorder):
    method = "--compute"

    def share_computed(self):
        computed, steps = re.search(r"(\d+) steps were computed.*\s+Recorded (\d+)", self.recorder.transcript).groups()
        return int(computed) / int(steps)

    def walk(self, path, thread, names):
        """The thread's place, callers and values at each line, to the end of the recording."""
        gdb, seen = self.replay(path), []
        gdb(f"cuda thread {thread}")
        while not re.search(END, gdb("step")):
            seen.append([gdb.line(), gdb.functions(), *(gdb(f"output {name}") for name in names)])
        return seen

    def assertAsIfStepped(self, kernel, *command, prints, thread, names):
        walks = []
        for self.method in ("--compute=off", ""):
            self.record(kernel, "", *command, prints=prints)
            walks.append(self.walk(self.path, thread, names))
        self.assertGreater(len(walks[0]), 5)
        self.assertEqual(*walks)


class ComputedBitreverse(Bitreverse):
    def test_the_whole_block(self):
        self.excerpt("")
        names = ["value", "high", "array[168]@4", "data[170]"]
        ours, stepped = (self.walk(path, 170, names) for path in (self.path, DATA / "bitreverse.rec"))
        self.assertEqual(ours, stepped)
        self.assertEqual(ours[-1][-1], str(REVERSED[170]))
        self.assertGreater(self.share_computed(), 0.9)
        stop = self.replay(self.path)(f"tbreak {FIRST_CALL}", "continue", "watch -location array[200]", "continue")
        self.assertIn(f"thread (200,0,0), in bitreverse at bitreverse.cu:{STORE}.", stop)
        self.assertIn(change(200, REVERSED[200]), stop)

    def test_a_limit_and_the_program_runs_on(self):
        recorder = self.start_recording("bitreverse", "--limit 320", self.program)
        self.assertEqual(recorder.finish(), 0)
        self.assertRegex(recorder.transcript, r" 320 steps were computed.*\s+Recorded 320 steps, up to the limit")
        self.assertIn(output(), recorder.transcript)


class OnStandIn(ComputedBitreverse, Computing):
    def setUp(self):
        self.program, self.environment = standin()

    def test_a_fault_that_was_not_foreseen_ends_the_recording_before_it(self):
        self.environment |= {"CUDA_STANDIN_FATE": "fault", "CUDA_STANDIN_DOOMED_AT": "50"}
        recorder = self.start_recording("bitreverse", "", self.program)
        self.assertEqual(recorder.finish(), 1)
        self.assertRegex(recorder.transcript, r"Recorded 0 steps, .* warp 5 did not do as computed .* --compute=off")
        self.assertIn(f"Warp Illegal Address in bitreverse at bitreverse.cu:{FIRST_LINE + 1}", recorder.transcript)


@needs_gpu
class OnGpu(ComputedBitreverse, Computing):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def test_loops_floats_and_shuffles(self):
        command, names = [gpu_program("rms_norm"), "256"], ["sum", "total", "scale", "out[131]"]
        self.assertAsIfStepped("rms_norm", *command, prints="cudaSuccess: 1.500", thread=3, names=names)
        self.assertGreater(self.share_computed(), 0.7)
        gdb = self.replay(self.path)
        gdb(f"tbreak {line_of('rms_norm.cu', 'out[i] =')}", "continue")
        self.assertValues(gdb, {"sum": str(2 * 32 * 7 // 2), "total": str(256 * 7 // 2), "scale": "0.5"})

    def test_an_optimised_kernel(self):
        program = gpu_program("rms_norm", ["-O3", "-lineinfo"])
        self.assertAsIfStepped("rms_norm", program, "256", prints="cudaSuccess: 1.500", thread=3, names=["out[131]"])

    def test_branches_calls_and_a_warp_that_polls_for_another(self):
        flow, total = gpu_program("flow"), sum(range(64))
        self.record("paths", "--block 1 --limit 100000", flow, "paths", "2", prints=f"cudaSuccess: {24 + 2000 + total}")
        self.record("handover", "", flow, "handover", prints="cudaSuccess: 1 1")

    def test_a_fault_is_in_the_recording(self):
        recorder = self.start_recording("load", "--block 2", gpu_program("faults", ["-O3", "-lineinfo"]), "load")
        self.assertEqual(recorder.finish(), 1)
        self.assertIn("thread (45,0,0)", self.replay(self.path)("continue"))
