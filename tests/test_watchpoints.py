"""Tests watchpoints on live GPU memory, on the stand-in driver and on a real GPU."""

from .harness import Case, gpu_program, line_of, needs_gpu, standin
from .test_walkthrough import AFTER_BARRIER, FIRST_CALL, FIRST_LINE, REVERSED, STORE, at


def change(old, new):
    return f"Old value = {old}\nNew value = {new}\n"


class Watchpoints:
    def stopped_at(self, line):
        return self.debug(self.program, "set breakpoint always-inserted on", f"tbreak bitreverse.cu:{line}", "run")

    def test_a_shared_word_that_another_warp_writes(self):
        for command, selected in [("watch -location", 200), ("watch", 0)]:
            gdb = self.stopped_at(AFTER_BARRIER)
            self.assertIn("every store stops the GPU", gdb(f"{command} array[200]"))
            stop = gdb("continue")
            self.assertIn(f"block (0,0,0), thread (200,0,0), in bitreverse at bitreverse.cu:{STORE}.", stop)
            self.assertIn(change(200, REVERSED[200]), stop)
            self.assertEqual(gdb.value("threadIdx.x"), str(selected))
            self.assertIn("exited normally", gdb("delete", "continue"))

    def test_a_global_word(self):
        gdb = self.stopped_at(FIRST_LINE)
        stop = gdb("watch -location data[170]", "continue")
        self.assertIn(f"thread (170,0,0), in bitreverse at bitreverse.cu:{at('if (index < count)')}.", stop)
        self.assertIn(change(170, REVERSED[170]), stop)

    def test_a_local_of_the_focused_lane(self):
        gdb = self.stopped_at(FIRST_CALL)
        gdb("cuda thread 1", "watch value")
        self.assertIn(change(1, 0x10), gdb("continue"))
        self.assertIn(change(0x10, 0x40), gdb("next 3"))

    def test_those_that_cannot_fire(self):
        gdb = self.stopped_at(FIRST_LINE)
        self.assertIn("Could not insert hardware watchpoint", gdb("awatch -location data[3]"))
        self.assertIn("cannot fire", gdb("delete", "watch count", "next"))


class OnStandIn(Watchpoints, Case):
    def setUp(self):
        self.program, self.environment = standin()


@needs_gpu
class OnGpu(Watchpoints, Case):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def watching_the_victim(self, *commands):
        start = f"tbreak overwrite.cu:{line_of('overwrite.cu', 'launch <= 100')}"
        return self.debug(gpu_program("overwrite"), *commands, start, "run", "watch -location cells[200]")

    def test_the_lane_in_the_37th_launch(self):
        gdb = self.watching_the_victim()
        stop = gdb("continue")
        store = line_of("overwrite.cu", "cells[at] = launch")
        self.assertIn(f"grid 37, block (0,0,0), thread (45,0,0), in update at overwrite.cu:{store}.", stop)
        self.assertIn(change(0, 37), stop)
        self.assertValues(gdb, {"launch": "37", "threadIdx.x": "45"})
        gdb("delete", "continue")
        self.stub.expect("victim 37")

    def test_the_launch_first_and_then_the_lane(self):
        for setting, finding in [("off", "after grid 37, update, began"), ("37", "thread (45,0,0), in update")]:
            gdb = self.watching_the_victim(f"set cuda watch_stores {setting}")
            self.assertIn(finding, gdb("continue"))
            gdb("kill")
