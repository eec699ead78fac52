"""What each host architecture does in a way of its own: registers, debug registers, traps and signed addresses."""

from pathlib import Path

from .harness import IS_ARM, group, host_program, line_of
from .test_report import Reports

FIRST_FLOAT = "$v0.d.f[0]" if IS_ARM else "$xmm0.v2_double[0]"
THREAD_POINTER = "$tpidr" if IS_ARM else "$fs_base"
FEATURES = Path("/proc/cpuinfo").read_text().split()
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
        gdb = self.debug(program(), "break innermost", "run")
        self.assertEqual(gdb.functions(), NESTED)
        self.assertEqual("[PAC]" in gdb("backtrace"), "paca" in FEATURES)

    def test_gdb_unwinds_a_signal_handler(self):
        gdb = self.debug(program(), "break on_signal", "run")
        self.assertRegex(gdb("backtrace"), r"(?s)on_signal .*<signal handler called>.* in main ")

    def test_a_condition_is_tested_in_the_stub(self):
        gdb = self.debug(program(), "break main", "run", "break visit if turn == 40")
        self.assertEqual(gdb("set debug remote 1", "continue").count("swbreak"), 1)
        gdb("set debug remote 0")
        self.assertEqual(gdb.value("turn"), "40")

    if "sve" in FEATURES:

        def test_scalable_registers(self):
            gdb = self.debug(program(), "break *loaded", "run")
            words = int(gdb.value("scalable_words"))
            self.assertValues(gdb, {"$vg": str(words), f"$z1.d.u[{words - 1}]": "7", "(int) $p1[1]": "255"})
            gdb(f"set $z1.d.u[{words - 1}] = 100", "set $p1[0] = 0", "continue")
            self.stub.expect(f"sum {7 * (words - 2) + 100}\n")

    @group("lldb")
    def test_lldb_unwinds_the_stack(self):
        lldb = self.lldb(program())
        lldb("b innermost", "continue")
        self.assertEqual(lldb.functions()[:3], NESTED)

    @group("lldb")
    def test_lldb_shows_vector_and_thread_registers(self):
        lldb = self.lldb(program())
        lldb("breakpoint set --name halve --skip-prologue false", "continue")
        self.assertIn("{5 ", lldb(f"register read --format float64[] {'v0' if IS_ARM else 'xmm0'}"))
        self.assertIn(int(lldb.value(f"(long) {THREAD_POINTER} - self")), range(4096))

    def test_a_report_unwinds_the_stack(self):
        waiting = self.start(program(), "wait")
        waiting.expect("waiting")
        (process,) = self.json("--pid", waiting.pid, status=0)["processes"]
        functions = [frame["function"] for frame in process["threads"][0]["native"]]
        self.assertEqual([name for name in functions if name in NESTED], NESTED)
        self.assertIsNone(waiting.child.poll())
