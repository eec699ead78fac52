"""Watchpoints that the kernels test by themselves, with `--kernel-watchpoints`."""

import re
import sys

from .harness import PROGRAMS, gpu_program, line_of, needs_gpu, shares_gpu, standin
from .test_kernel_breakpoints import Waiting
from .test_walkthrough import FIRST_LINE, output
from .test_watchpoints import change

FLAG = "--kernel-watchpoints"
DEBUG, OPTIMISED = ("-g", "-G"), ("-g", "-lineinfo")
IN_KERNELS = "the kernels watch this memory by themselves"


def at(text):
    return line_of("watched.cu", text)


class OnStandIn(Waiting):
    """The stand-in runs no GPU code, so these show only which way of watching is chosen."""

    def stopped_in_kernel(self, *commands, options=(FLAG,), **variables):
        program, environment = standin(loads_through_driver=True)
        self.environment = environment | variables
        start = f"tbreak bitreverse.cu:{FIRST_LINE}"
        gdb = self.debug(program, "set breakpoint always-inserted on", start, *commands, options=options)
        gdb.begin("run")
        self.stub.expect("loaded")
        self.stub.send("")
        gdb.until_prompt()
        return gdb

    def test_one_range_is_left_to_the_kernels_and_a_second_is_not(self):
        gdb = self.stopped_in_kernel()
        self.assertIn(IN_KERNELS, gdb("watch -location data[170]"))
        self.assertIn("every store stops the GPU", gdb("watch -location data[200]"))
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect(output())

    def test_where_stores_have_no_checks_they_get_breakpoints(self):
        for way in [{"options": []}, {"CUDA_STANDIN_NO_HOST_MEMORY": "1"}]:
            with self.subTest(way):
                gdb = self.stopped_in_kernel(**way)
                self.assertIn("every store stops the GPU", gdb("watch -location data[170]"))
                self.assertIn("thread (170,0,0), in bitreverse", gdb("continue"))


@needs_gpu
class OnGpu(Waiting):
    def watching(self, way, flags=DEBUG):
        """Returns once the first launch has ended and the second has been let go, with the driver dormant."""
        start = f"tbreak watched.cu:{at('once the module')}"
        gdb = self.debug(gpu_program("watched", flags), start, options=[FLAG])
        gdb(f"run {way}", "watch -location cells[1001]")
        gdb.begin("continue")
        self.stub.send("")
        self.stub.expect("launch 1: cudaSuccess, victim 0")
        self.go_on_when_dormant()
        return gdb

    def assertWritten(self, stop, function, line, value):
        self.assertIn(f"block (1900,0,0), thread (170,0,0), in {function} at watched.cu:{line}.", stop)
        self.assertIn(change(0, value), stop)

    def test_each_way_of_writing_in_an_optimised_kernel(self):
        for way, value in {"byte": 7 << 24, "vector": 7, "atomic": 7}.items():
            with self.subTest(way):
                gdb = self.watching(way, OPTIMISED)
                stop = gdb.until_prompt()
                self.assertIn("block (1900,0,0), thread (170,0,0), in ", stop)
                self.assertIn(change(0, value), stop)
                self.assertEqual(gdb.value("threadIdx.x"), "170")
                gdb("kill")

    def test_a_store_in_a_function_and_the_program_runs_on(self):
        gdb = self.watching("function")
        self.assertWritten(gdb.until_prompt(), "put", at("in a function"), 7)
        self.assertEqual((gdb.functions(), gdb.value("threadIdx.x")), (["put", "update"], "170"))
        gdb.begin("continue")
        self.stub.expect("launch 2: cudaSuccess, victim 7")
        self.go_on_when_dormant()
        self.assertIn("exited normally", gdb.until_prompt())

    def test_each_of_two_warps_stops_and_the_waiting_one_shows_its_callers(self):
        for flags in (DEBUG, OPTIMISED):
            with self.subTest(flags):
                gdb = self.watching("twice", flags)
                first = int(re.search(r"New value = (170|200)\n", gdb.until_prompt())[1])
                second = 170 + 200 - first
                gdb(f"cuda thread {second}")
                self.assertEqual((gdb.functions(), gdb.line()), (["put", "update"], at("in a function")))
                if flags == DEBUG:
                    self.assertEqual(gdb.value("value"), str(second))
                self.assertIn(f"watched.cu:{at('// twice')}", gdb("up"))
                stop = gdb("continue")
                self.assertIn(f"thread ({second},0,0), in put", stop)
                self.assertIn(change(first, second), stop)
                gdb("kill")

    def test_a_detach_ends_the_watching(self):
        gdb = self.watching("word")
        self.assertWritten(gdb.until_prompt(), "update", at("as a word"), 7)
        gdb("set breakpoint always-inserted on", "delete", "watch -location cells[5]", "detach")
        self.stub.send("")
        self.stub.expect("launch 3: cudaSuccess, victim 7")

    @shares_gpu
    def test_a_copy_is_not_blamed_on_a_thread(self):
        gdb = self.watching("copy")
        self.stub.expect("launch 2: cudaSuccess, victim 7")
        stop = gdb.until_prompt()
        self.assertIn("No store was seen to change it. A copy", stop)
        self.assertIn(change(0, 7), stop)

    def test_a_kernel_that_is_running_already_and_a_step_over_the_store(self):
        loop = f"watched.cu:{at('in the loop')}"
        for turn, command in [(10, "continue"), (99999, "next")]:
            with self.subTest(command):
                start = f"tbreak {loop} if turn == {turn} && threadIdx.x == 45"
                gdb = self.debug(gpu_program("watched"), start, options=[FLAG])
                stop = gdb("run linger", "watch -location cells[1001]", command)
                self.assertIn(f"thread (45,0,0), in linger at {loop}.", stop)
                self.assertIn(change(0, 99999), stop)
                gdb("kill")

    def test_a_fault_in_a_checked_store_keeps_its_place(self):
        gdb = self.watching("null")
        self.assertIn(f"Warp Illegal Address in put at watched.cu:{at('in a function')}", gdb.until_prompt())
        self.assertEqual((gdb.functions()[-1], gdb.value("blockIdx.x")), ("update", "1900"))

    def test_training_computes_the_same_and_its_own_kernel_is_named(self):
        script, commands = PROGRAMS / "python/watched_training.py", self.folder() / "watch.gdb"
        alone = self.start(sys.executable, script)
        gdb = self.debug(sys.executable, options=[FLAG])
        gdb(f"run {script} {commands}", f"source {commands}")
        stop = gdb("continue")
        self.assertRegex(stop, r"Written by grid \d+, block \(0,0,0\), thread \(5,0,0\), in .*elementwise_kernel")
        self.assertIn(change(0, 7), stop)
        self.assertRegex(gdb.functions()[0], "elementwise_kernel")
        self.stub.expect(alone.expect(r"digest \w{64}")[0])
