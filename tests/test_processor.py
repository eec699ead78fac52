"""What each host architecture does in a way of its own: registers, debug registers, traps and signed addresses."""

from .harness import IS_ARM, group, host_program, line_of
from .test_report import Reports

FIRST_FLOAT = "$v0.d.f[0]" if IS_ARM else "$xmm0.v2_double[0]"
THREAD_POINTER = "$tpidr" if IS_ARM else "$fs_base"
NESTED = ["innermost", "outer", "main"]


def program():
    return host_program("processor", *["-mbranch-protection=standard"] * IS_ARM)


class Processor(Reports):
    def test_vector_and_thread_registers(self):
        gdb = self.debug(program(), "break *halve", "run")
        self.assertEqual(gdb.value(FIRST_FLOAT), "5")
        self.assertIn(int(gdb.value(f"(long) {THREAD_POINTER} - self")), range(4096))
        gdb(f"set {FIRST_FLOAT} = 9", "continue")
        self.stub.expect("half 4.5\n")

    def test_a_thread_is_found_by_its_pthread_t(self):
        gdb = self.debug(program(), "break outer", "run")
        lookup = "gdb.selected_inferior().thread_from_handle(gdb.parse_and_eval('self')).num"
        self.assertEqual(gdb(f"python print({lookup})"), "1\n")

    def test_a_hardware_breakpoint_with_a_condition(self):
        gdb = self.debug(program(), "break main", "run", "hbreak visit if turn == 40", "continue")
        self.assertEqual(gdb.value("turn"), "40")

    def test_a_watchpoint_across_two_words(self):
        gdb = self.debug(program(), "break main", "run", "awatch cells.astride")
        self.assertIn(f"New value = {0x01000000}\n", gdb("continue"))

    def test_steps_through_a_system_call_and_then_a_trap(self):
        gdb = self.debug(program(), "break main", "run", "break getppid", "continue")
        self.assertNotIn("SIGTRAP", gdb("stepi 3"))
        self.assertRegex(gdb("continue"), "SIGTRAP" if IS_ARM else "SIGILL")
        self.assertEqual(gdb.line(), line_of("processor.c", "the trap"))

    def test_gdb_unwinds_the_stack(self):
        self.assertEqual(self.debug(program(), "break innermost", "run").functions(), NESTED)

    @group("lldb")
    def test_lldb_unwinds_the_stack(self):
        lldb = self.lldb(program())
        lldb("b innermost", "continue")
        self.assertEqual(lldb.functions()[:3], NESTED)

    def test_a_report_unwinds_the_stack(self):
        waiting = self.start(program(), "wait")
        waiting.expect("waiting")
        (process,) = self.json("--pid", waiting.pid, status=0)["processes"]
        functions = [frame["function"] for frame in process["threads"][0]["native"]]
        self.assertEqual([name for name in functions if name in NESTED], NESTED)
        self.assertIsNone(waiting.child.poll())
