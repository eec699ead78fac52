"""lldb as the client. Set LLDB to choose which."""

import re

from .harness import (
    Case,
    Lldb,
    dump,
    find_tool,
    gpu_program,
    group,
    host_program,
    jit_program,
    line_of,
    needs_gpu,
    standin,
)
from .test_walkthrough import AFTER_BARRIER, FIRST_CALL, FIRST_LINE, LAUNCH, REVERSED, STORE, output


@group("lldb")
class Host(Case):
    def test_breakpoints_steps_threads_and_calls(self):
        lldb = self.lldb(host_program("counter"), "two words")
        lldb(f"breakpoint set -f counter.c -l {line_of('counter.c', 'in the loop')} -c 'turn == 9'", "continue", "step")
        self.assertEqual(
            (lldb.functions()[:2], lldb.value("number"), lldb.value("square(12)")), (["square", "main"], "9", "144")
        )
        lldb("breakpoint delete", "watchpoint set variable total")
        self.assertIn("stop reason = watchpoint 1", lldb("continue"))
        self.assertEqual(lldb.value("total"), str(sum(turn * turn for turn in range(10))))
        self.assertIn("thread #2", lldb("watchpoint delete", "b worker", "continue"))
        self.assertIn("exited with status = 1", lldb("continue"))
        self.assertIn("argument <two words>", lldb.transcript)

    def test_a_fork_leaves_the_child_unharmed(self):
        lldb = self.lldb(host_program("family"))
        self.assertIn("exited with status = 0", lldb("b read_clock", "continue"))
        self.assertIn("child status 5", lldb.transcript)

    def test_the_programs_own_jit_code_is_seen(self):
        self.pretend_driver()
        lldb = self.lldb(*jit_program())
        lldb("b jitted", "continue")
        self.assertEqual((lldb.functions()[0], lldb.value("number")), ("jitted", "20"))


@group("lldb")
class Dumps(Case):
    def test_fault_frames_and_values(self):
        lldb = self.lldb("--core", dump("stencil"))
        self.assertIn("stop reason = CUDA Exception: Warp Illegal Address", lldb("thread list"))
        lldb("cuda block 1 thread 37")
        self.assertValues(
            lldb,
            {"x": "37", "total": "548", "tile[36]": "136", "grid.scale": "0.25", "weights[1]": "2"},
        )
        # lldb takes warpstub for the program, and a build with debug information has a module of this name.
        self.assertIn("launches = 7", lldb("frame variable launches"))
        self.assertIn("bias = 1.5", lldb("frame variable bias"))
        lldb("cuda thread 5")
        self.assertValues(lldb, {"x": "5", "threadIdx.x": "5"})

    def test_outer_frames(self):
        lldb = self.lldb("--core", dump("language"))
        self.assertEqual(lldb.functions()[:5], ["__trap", *["descend"] * 4])
        lldb("frame select 3")
        self.assertValues(lldb, {"depth": "2", "sum": str(5 + (1 << 33))})
        lldb("frame select 8")
        self.assertIn("= 77", lldb("frame variable this->id"))
        lldb("frame select 9")
        self.assertValues(
            lldb, {"*into_local": "4", "table[1][2]": "21", "precise": "21.125", "particle.charge": "-1.5"}
        )

    def test_small_floats_registers_and_tables(self):
        lldb = self.lldb("--core", dump("spaces"))
        stack_pointer = re.search(r"R1 (\w+)", lldb("info cuda lane"))[1]
        self.assertIn(f"R1 = 0x{stack_pointer}", lldb("register read R1"))
        shown = lldb("up", "frame variable brain narrow broad")
        self.assertEqual(re.findall(r"= (\S+)\n", shown), ["-2.5", "1.25", "1280"])
        self.assertEqual(len(self.rows(lldb("cuda set coalescing off", "info cuda threads"))), 64)

    def test_a_bare_lldb(self):
        port = self.warpstub("--core", dump("stencil"), ":0").listen().port
        client = self.LLDB or find_tool("lldb")
        lldb = self.start(client, *Lldb.OPTIONS, kind=Lldb).prepare()
        lldb(f"gdb-remote {port}", "register write lane 5")
        self.assertEqual(lldb.value("x"), "37")
        self.assertIn("type `continue`", lldb("process plugin packet monitor cuda thread 3"))
        lldb("continue")
        self.assertEqual(lldb.value("x"), "3")


class Kernel:
    def test_a_condition_that_cannot_miss(self):
        lldb = self.lldb(self.program)
        lldb(f"cuda condition bitreverse.cu:{STORE} threadIdx.x == 170", f"b bitreverse.cu:{STORE}", "continue")
        self.assertEqual(lldb.value("value"), str(REVERSED[170]))

    def test_a_condition_that_is_added_at_a_stop(self):
        lldb = self.lldb(self.program)
        lldb(f"b bitreverse.cu:{AFTER_BARRIER}", "continue")
        for thread in (170, 175):
            lldb(f"cuda condition bitreverse.cu:{AFTER_BARRIER} index == {thread}", "continue")
            self.assertEqual((lldb.line(), lldb.value("index")), (AFTER_BARRIER, str(thread)))

    def test_a_focus_switch_shows_its_frame_before_the_next_command(self):
        lldb = self.lldb(self.program)
        shown = lldb("b bitreverse", "continue", "cuda thread 170")
        self.assertRegex(shown, rf"warp 5, lane 10.*\n\* thread #.*\n +frame #0: .* at bitreverse.cu:{FIRST_LINE}\n")
        self.assertIn("stop reason = step over", lldb("next"))
        self.assertEqual(lldb.value("index"), "170")

    def test_stepping_and_focus(self):
        lldb = self.lldb(self.program)
        self.assertRegex(lldb("b bitreverse", "continue"), r"stop reason = breakpoint 1\.")
        self.assertIn(LAUNCH, lldb("thread info") + lldb.transcript)
        self.assertEqual((lldb.line(), lldb.value("count"), lldb.value("blockDim.x")), (FIRST_LINE, "256", "256"))
        lldb("next", "next", "next")
        self.assertEqual(lldb.line(), AFTER_BARRIER)
        self.assertIn("warp 5, lane 10", lldb("cuda thread 170"))
        lldb("next", "step")
        self.assertEqual(
            (lldb.functions(), lldb.value("value"), lldb.value("threadIdx.x")),
            (["swap_bits", "bitreverse"], "170", "170"),
        )
        self.assertIn("= 170", lldb("finish"))
        lldb("next")
        self.assertEqual(lldb.line(), FIRST_CALL + 1)
        lldb("next", "next")
        self.assertEqual((lldb.line(), lldb.value("value")), (STORE, str(REVERSED[170])))
        lldb("cuda lane 11")
        self.assertIn(f"value = {REVERSED[171]}\n", lldb("frame variable index value"))
        lines = {row["ThreadIdx"]: int(row["Line"]) for row in self.rows(lldb("info cuda threads"))}
        self.assertEqual(lines, {"(0,0,0)": AFTER_BARRIER, "(160,0,0)": STORE, "(192,0,0)": AFTER_BARRIER})
        self.assertIn("exited with status = 0", lldb("breakpoint delete", "continue"))
        self.assertIn(output(), lldb.transcript)


@group("lldb")
class OnStandIn(Kernel, Case):
    def setUp(self):
        self.program, self.environment = standin()


@group("lldb")
class OnStandInWithLateModule(Kernel, Case):
    def setUp(self):
        self.program, self.environment = standin(hides_cubin=True)


@needs_gpu
@group("lldb")
class OnGpu(Kernel, Case):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def test_a_fault_is_the_stop_reason(self):
        self.assertIn(
            "stop reason = CUDA Exception: Warp Illegal Address", self.lldb(gpu_program("flow"), "wild")("continue")
        )
