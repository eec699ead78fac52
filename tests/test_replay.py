"""Recordings from a real GPU, forwards and backwards, through gdb and lldb."""

import re

from .harness import DATA, WARPSTUB, Case, Gdb, dump, group, line_of
from .test_walkthrough import (
    AFTER_BARRIER,
    AFTER_REVERSAL,
    FIRST_CALL,
    FIRST_LINE,
    LAUNCH,
    REVERSED,
    STORE,
    at,
    new_conditions,
)
from .test_watchpoints import change

BITREVERSE = DATA / "bitreverse.rec"
GATHER = DATA / "gather.rec"
END = "No more reverse-execution history|Reached end of recorded history"


def in_gather(text):
    return line_of("gather.cu", text)


class Replays(Case):
    def lines(self, gdb, command, count):
        return [(gdb(command), gdb.line())[1] for _ in range(count)]


@group("main")
class Bitreverse(Replays):
    def stopped_at(self, line, **options):
        gdb = self.replay(BITREVERSE, **options)
        self.assertIn(f"bitreverse.cu:{line}\n", gdb(f"break {line}", "continue"))
        return gdb

    def test_it_opens_at_the_first_line_with_its_source(self):
        gdb = self.start(WARPSTUB, "gdb", "--client", self.GDB, "--replay", BITREVERSE, "--", *Gdb.OPTIONS, kind=Gdb)
        self.assertIn(f"{FIRST_LINE}\t  int index = threadIdx.x;", gdb.until_prompt())
        self.assertEqual(self.rows(gdb("info cuda kernels"))[0]["Invocation"], LAUNCH)
        self.assertRegex(gdb("reverse-next"), END)

    def test_the_walkthroughs_values(self):
        gdb = self.stopped_at(AFTER_REVERSAL)
        gdb("cuda thread 3", "next")
        expected = {"*mine": "192", "data[4]@2": "{4, 5}", "launches": "1", "/x masks": "{0xf0, 0xcc, 0xaa}"}
        self.assertValues(gdb, expected | {"array[0]@12": "{0, 128, 64, 192, 32, 160, 96, 224, 16, 144, 80, 208}"})
        self.assertRegex(gdb("continue"), END)
        self.assertEqual(gdb.value("data[170]"), str(REVERSED[170]))

    def test_next_across_barriers_and_back(self):
        gdb = self.replay(BITREVERSE)
        self.assertEqual(self.lines(gdb, "next", 9), list(range(FIRST_LINE + 1, AFTER_REVERSAL + 1)))
        self.assertEqual(self.lines(gdb, "reverse-next", 8), list(range(AFTER_REVERSAL - 1, FIRST_LINE, -1)))

    def test_into_and_out_of_a_call_both_ways(self):
        for with_helper in (True, False):
            gdb = self.replay(BITREVERSE, with_helper=with_helper)
            gdb(f"tbreak {STORE} if index == 1", "continue")
            self.assertEqual(gdb.value("value"), "128")
            gdb("reverse-next")
            self.assertEqual((gdb.line(), gdb.value("value")), (STORE - 1, "64"))
            self.assertIn("swap_bits (value=16, mask=204, shift=2)", gdb("reverse-step"))
            self.assertEqual((gdb.line(), gdb.value("high | low")), (at("return high"), "64"))
            gdb("reverse-finish")
            self.assertEqual((gdb.functions(), gdb.line()), (["bitreverse"], STORE - 2))
            self.assertRegex(gdb("step", "finish"), r"Value returned is \$\d+ = 64\n")

    def test_conditions_both_ways(self):
        gdb = self.replay(BITREVERSE)
        self.assertIn("thread (170,0,0)", gdb(f"break {STORE} if value == {REVERSED[170]}", "continue"))
        gdb(f"break {FIRST_CALL} if index == 77")
        self.assertIn("thread (77,0,0)", gdb("reverse-continue"))
        self.assertRegex(gdb("reverse-continue"), END)

    def test_every_hit_of_a_condition_is_counted_both_ways(self):
        # Thread 77 makes three calls. Its value is 77, then 212 with the halves swapped, then 113 with the pairs too.
        for with_helper in (True, False):
            gdb = self.replay(BITREVERSE, with_helper=with_helper)
            gdb(f"break {at('unsigned low')} if (value == 113 || value == 212) && threadIdx.x == 77")
            for command, shift in [("continue", "2"), ("continue", "1"), ("reverse-continue", "2")]:
                self.assertIn("Breakpoint 1,", gdb(command))
                self.assertValues(gdb, {"threadIdx.x": "77", "shift": shift})
            self.assertRegex(gdb("reverse-continue"), END)
            self.assertIn("hit 3 times", gdb("info breakpoints"))

    def test_a_condition_that_is_added_at_a_stop_tests_the_warps_that_are_there(self):
        gdb = self.stopped_at(AFTER_REVERSAL)
        for command, thread in new_conditions(AFTER_REVERSAL):
            self.assertIn(f"thread ({thread},0,0)", gdb(command, "continue"))
            self.assertEqual((gdb.line(), gdb.value("index")), (AFTER_REVERSAL, str(thread)))
        self.assertRegex(gdb("continue"), END)
        gdb = self.stopped_at(AFTER_REVERSAL, with_helper=False)
        self.assertIn("thread (5,0,0)", gdb("condition 1 index == 5", "continue"))
        self.assertRegex(gdb("condition 1 index < 6", "continue"), END)

    def test_watchpoints_both_ways(self):
        gdb = self.stopped_at(AFTER_BARRIER)
        stop = gdb("delete", "watch array[200]", "continue")
        self.assertIn(f"thread (200,0,0), in bitreverse at bitreverse.cu:{STORE}.", stop)
        self.assertIn(change(200, REVERSED[200]), stop)
        self.assertIn(change(REVERSED[200], 200), gdb("reverse-continue"))
        self.assertIn(change(170, REVERSED[170]), gdb("delete", "watch -location data[170]", "continue"))

    def test_what_was_not_recorded_and_writes(self):
        gdb = self.stopped_at(STORE)
        self.assertIn("Cannot access memory", gdb("print data[100000]"))
        self.assertIn("Cannot access memory", gdb("set var value = 5"))
        self.stub.expect("a recording cannot be changed")

    @group("lldb")
    def test_lldb(self):
        lldb = self.lldb("--replay", BITREVERSE)
        lldb("next", "next", "next")
        self.assertEqual(lldb.line(), AFTER_BARRIER)
        lldb("cuda thread 170", "next", "step")
        self.assertEqual((lldb.functions(), lldb.value("value")), (["swap_bits", "bitreverse"], "170"))
        lldb(f"cuda condition bitreverse.cu:{STORE} index == 1", f"b bitreverse.cu:{STORE}", "continue")
        self.assertEqual(lldb.value("value"), "128")
        lldb(f"cuda condition bitreverse.cu:{STORE} index == 7", "continue")
        self.assertEqual(lldb.value("index"), "7")


@group("main")
class Gather(Replays):
    def test_each_side_of_a_branch(self):
        for lane, taken, note in [(6, "= depth_of(id % 8)", "3"), (7, "notes[1] = -id", "-7")]:
            gdb = self.replay(GATHER)
            gdb(f"tbreak {in_gather('id % 2 == 0')}", "continue", f"cuda lane {lane}")
            self.assertEqual(self.lines(gdb, "next", 2), [in_gather(taken), in_gather("partners[63 - id]")])
            self.assertValues(gdb, {"id": str(lane), "notes[1]": note})
            self.assertEqual(self.lines(gdb, "reverse-next", 2), [in_gather(taken), in_gather("id % 2 == 0")])
            self.assertEqual(gdb.value("notes[1]"), "0")

    def test_conditions_on_a_wide_variable_and_on_one_side_of_a_branch(self):
        gdb = self.replay(GATHER)
        self.assertIn("thread (37,0,0)", gdb(f"break {in_gather('int doubled')} if at >> 32 == 37", "continue"))
        gdb("delete", f"break {in_gather('notes[1] = -id')} if id == 40 || id == 43")
        self.assertIn("thread (43,0,0)", gdb("reverse-continue"))

    def test_recursion(self):
        gdb = self.replay(GATHER)
        gdb("break depth_of if n == 1 && threadIdx.x == 6", "continue", "delete")
        self.assertEqual(re.findall(r"depth_of \(n=(\d)\)", gdb("backtrace")), ["1", "3", "6"])
        gdb("reverse-finish")
        self.assertEqual(re.findall(r"depth_of \(n=(\d)\)", gdb("backtrace")), ["3", "6"])
        self.assertRegex(gdb("finish"), r"Value returned is \$\d+ = 2\n")

    def test_from_the_fault_back_to_the_bad_index(self):
        gdb = self.replay(GATHER)
        stop = gdb("continue")
        self.assertIn(f"in gather at gather.cu:{in_gather('cells[at]')}", stop)
        self.assertIn("Lane 5, thread (37,0,0), loaded 4 bytes", stop)
        gdb("reverse-next")
        self.assertEqual(gdb.value("at"), str(37 << 32))
        gdb("watch at", "reverse-continue")
        self.assertEqual(gdb.line(), in_gather("at *= scale"))
        stop = gdb("delete", "watch -location partners[37]", "reverse-continue")
        self.assertIn(f"thread (26,0,0), in gather at gather.cu:{in_gather('partners[63 - id]')}", stop)

    @group("lldb")
    def test_lldb_follows_one_side_of_a_branch(self):
        lldb = self.lldb("--replay", GATHER)
        lldb(f"b gather.cu:{in_gather('id % 2 == 0')}", "continue", "cuda lane 7", "next")
        self.assertEqual(lldb.line(), in_gather("notes[1] = -id"))


@group("main")
class BadFiles(Case):
    def test_each_is_refused_with_the_cause(self):
        whole, path = BITREVERSE.read_bytes(), self.folder() / "recording"
        for contents, cause in [
            (whole[:-3], "ends too early"),
            (whole[: len(whole) // 2], "ends too early"),
            (whole[:-8] + bytes(4) + whole[-4:], "checksum"),
            (whole[:12] + b"\x03" + whole[13:], "version 3"),
            (b"", "not a recording"),
            (dump("stencil").read_bytes(), "--core opens a core dump"),
        ]:
            path.write_bytes(contents)
            self.assertRefuses(["--replay", path, ":0"], cause)
        self.assertRefuses(["--replay", path.with_name("missing"), ":0"], "cannot read", "No such file")
        self.assertRefuses(["record", "--kernel", "any", "-o", "/no/such/folder/file", "true"], "cannot write")
