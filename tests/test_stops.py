"""Tests the ways to stop in a kernel besides a plain breakpoint, and when the driver's debugging mode is on."""

import struct

from .harness import Case, gpu_program, needs_gpu, standin
from .test_walkthrough import AFTER_BARRIER, FIRST_CALL, FIRST_LINE, LAUNCH, REVERSED, STORE, at, new_conditions, output


class Stops:
    def test_break_on_launch(self):
        gdb = self.debug(self.program, "set cuda break_on_launch application")
        self.assertIn(f"[Launch of {LAUNCH}]", gdb("run"))
        self.assertEqual(gdb.line(), FIRST_LINE)
        self.assertIn("exited normally", gdb("continue"))

    def test_a_temporary_breakpoint_at_an_address(self):
        gdb = self.debug(self.program, "tbreak bitreverse", "run")
        target = gdb.value("(long) $pc + 64")
        self.assertIn("Temporary breakpoint 2", gdb(f"tbreak *{target}", "continue"))
        self.assertEqual(gdb.value("(long) $pc"), target)
        self.assertIn("exited normally", gdb("continue"))

    def test_a_condition_before_the_first_run(self):
        gdb = self.debug(self.program)
        self.assertIn(f"line {STORE}.", gdb(f"break bitreverse.cu:{STORE} if threadIdx.x == 170 && value > 0"))
        self.assertIn("thread (170,0,0)", gdb("run"))
        self.assertNotIn("<MULTIPLE>", gdb("info breakpoints"))

    def test_a_condition_on_a_register(self):
        gdb = self.debug(self.program, f"tbreak bitreverse.cu:{FIRST_CALL}", "run", "cuda thread 170")
        register = next(number for number in range(24) if gdb.value(f"$R{number}") == "170")
        gdb(f"tbreak {AFTER_BARRIER}", "run", f"break {FIRST_CALL} if $R{register} == 171")
        self.assertIn("thread (171,0,0)", gdb("continue"))

    def test_a_float_condition_is_tested_in_every_lane(self):
        gdb = self.debug(self.program, f"break bitreverse.cu:{STORE} if value * 0.5 == {REVERSED[170] / 2}")
        self.assertIn("thread (170,0,0)", gdb("run"))
        self.assertIn("exited normally", gdb("continue"))
        gdb(f"break bitreverse.cu:{STORE} if (index - 77) / (index - 77.0) != (index - 77) / (index - 77.0)")
        self.assertIn("thread (77,0,0)", gdb("run"))
        self.assertNotIn("cuda condition", gdb.transcript)
        self.assertIn("thread (0,0,0)", gdb(f"break bitreverse.cu:{STORE}", "run"))

    def test_a_condition_that_only_gdb_can_test_warns_and_has_a_way_that_cannot_miss(self):
        gdb = self.debug(self.program, "tbreak bitreverse", "run", "set $wanted = 170")
        gdb(f"break {STORE} if index * 1.0 == $wanted")
        self.assertIn("`cuda condition PLACE EXPRESSION` tests every lane", gdb("continue"))
        gdb("condition 2", f"cuda condition bitreverse.cu:{STORE} index * 1.0 == 170")
        self.assertIn("thread (170,0,0)", gdb("run"))
        self.assertNotIn("cuda condition", gdb("continue"))

    def test_a_step_ends_at_a_breakpoint_whose_float_condition_is_false(self):
        gdb = self.debug(self.program, "break swap_bits if value < -0.5", f"tbreak bitreverse.cu:{FIRST_CALL}", "run")
        gdb("step")
        self.assertEqual((gdb.functions(), gdb.value("shift")), (["swap_bits", "bitreverse"], "4"))

    def test_a_condition_that_is_added_at_a_stop_tests_the_warps_that_are_there(self):
        gdb = self.debug(self.program, f"break bitreverse.cu:{AFTER_BARRIER}", "run")
        for command, thread in new_conditions(AFTER_BARRIER):
            self.assertRegex(gdb(command, "continue"), rf"(?s)thread \({thread},0,0\).*Breakpoint 1")
            self.assertEqual((gdb.line(), gdb.value("index")), (AFTER_BARRIER, str(thread)))
        self.assertIn("exited normally", gdb("continue"))

    def test_registers_and_restore(self):
        gdb = self.debug(self.program, f"tbreak bitreverse.cu:{AFTER_BARRIER}", "run", "set var $R9 = 1234")
        rows = self.rows(gdb("cuda print $R9 == 1234"))
        self.assertEqual([(row["Lanes"], row["Value"]) for row in rows], [("0", "true"), ("1-31", "false")])
        path = self.folder() / "words"
        path.write_bytes(struct.pack("2I", 7, 8))
        gdb(f"restore {path} binary &array[100]")
        self.assertEqual(gdb.value("array[99]@4"), "{99, 7, 8, 102}")

    def test_nexti_steps_over_a_call(self):
        gdb = self.debug(self.program, f"tbreak bitreverse.cu:{FIRST_CALL}", "run")
        while "CALL" not in gdb("x/i $pc"):
            gdb("nexti")
        after = gdb.value("(long) $pc + 16")
        gdb("nexti")
        self.assertEqual(gdb.value("(long) $pc"), after)

    def test_autosteps_are_kept_and_change_no_result(self):
        gdb = self.debug(self.program)
        self.assertIn("Autostep 1", gdb(f"autostep bitreverse.cu:{FIRST_LINE} for 5 lines"))
        self.assertIn("overlaps autostep 1", gdb(f"astep bitreverse.cu:{FIRST_LINE + 2}"))
        gdb("astep swap_bits for 3 instructions", "disable autosteps 2")
        shown = [(row["Enabled"], row["Extent"]) for row in self.rows(gdb("info autosteps"))]
        self.assertEqual(shown, [("y", "5 lines"), ("n", "3 instructions")])
        self.assertIn("exited normally", gdb("enable autosteps", "run"))
        self.stub.expect(output())
        self.assertEqual(gdb("delete autosteps", "info autosteps"), "No autosteps.\n")

    def test_a_late_breakpoint_wakes_the_driver(self):
        gdb = self.debug(self.program, "cuda disarm", f"break bitreverse.cu:{at('<<<1, N>>>')}", "run")
        self.assertEqual(gdb("show cuda state"), "state: dormant\n")
        before = gdb.value("$pc"), gdb.value("$sp")
        self.assertIn("sm_", gdb("info cuda devices"))
        self.assertEqual(gdb("maintenance flush register-cache", "show cuda state"), "state: armed\n")
        self.assertEqual((gdb.value("$pc"), gdb.value("$sp")), before)
        self.assertIn(LAUNCH, gdb(f"break {STORE}", "continue"))


class OnStandIn(Stops, Case):
    def setUp(self):
        self.program, self.environment = standin()

    def test_two_devices(self):
        self.environment["CUDA_STANDIN_TWIN"] = "1"
        gdb = self.debug(self.program, "set cuda device 1", f"break bitreverse.cu:{FIRST_CALL}")
        self.assertIn("device 1,", gdb("run"))
        self.assertIn("only device 1 is shown", gdb("cuda device 0"))
        self.assertEqual([row["Device"] for row in self.rows(gdb("info cuda kernels"))], ["1"])
        self.assertEqual(
            [row["Device"] for row in self.rows(gdb("set cuda device all", "info cuda kernels"))], ["0", "1"]
        )
        for device in (0, 1):
            self.assertIn(f"device {device},", gdb(f"cuda device {device} thread 170"))
            self.assertEqual((gdb.line(), gdb.value("value")), (FIRST_CALL, "170"))
        gdb("delete", "next")
        self.assertEqual(gdb.line(), FIRST_CALL + 1)


class DormantStandIn(Case):
    """The stub sees no GPU code in this program before it runs, so it leaves the driver's debugging mode off."""

    def prepare(self, fate, **options):
        program, self.environment = standin(hides_cubin=True, fate=fate)
        return self.debug(program, **options)

    def test_a_fault_stops_in_its_warp(self):
        gdb = self.prepare("fault")
        self.assertIn("Warp Illegal Address in bitreverse", gdb("run"))
        self.assertEqual(gdb.value("threadIdx.x"), "160")

    def test_without_faults_the_program_gets_its_error(self):
        self.assertIn("exited with code 01", self.prepare("fault", options=["--faults=off"])("run"))

    def test_ctrl_c_attaches_and_running_on_detaches(self):
        gdb = self.prepare("hang")
        gdb.begin("run")
        self.stub.expect("launched")
        self.assertEqual(self.stub.workers(), [])
        for _ in range(2):
            self.assertIn(LAUNCH, gdb.interrupt())
            self.assertEqual(len(self.stub.workers()), 1)
            gdb.begin("continue")
            self.wait_until(lambda: not self.stub.workers())

    def test_a_bare_gdb_is_told_to_arm(self):
        self.assertIn("`monitor cuda arm`", self.prepare("", with_helper=False)("run"))
        gdb = self.prepare("", with_helper=False)
        self.assertIn(LAUNCH, gdb("set breakpoint pending on", "break swap_bits", "monitor cuda arm", "run"))

    def test_with_the_helper_a_pending_breakpoint_arms(self):
        self.assertNotIn("dormant", self.prepare("")("run"))
        self.assertIn(LAUNCH, self.prepare("")("set breakpoint pending on", "break swap_bits", "run"))

    def test_attach_and_detach(self):
        path, self.environment = standin(fate="hang")
        program = self.start(path)
        program.expect("launched")
        gdb = self.debug(path)
        for _ in range(2):
            self.assertIn(LAUNCH, gdb(f"attach {program.pid}", "info threads"))
            self.assertIn("detached", gdb("detach"))

    def test_attach_with_non_stop_underneath(self):
        for fate, variables in [("hang", {}), ("fault", {"CUDA_DEVICE_WAITS_ON_EXCEPTION": "1"})]:
            path, environment = standin(fate=fate)
            self.environment = environment | variables
            for is_at_connection in (True, False):
                program = self.start(path)
                program.expect("launched")
                options = ["--attach", ":0", program.pid] if is_at_connection else ["--multi", ":0"]
                port = self.warpstub(*options).listen().port
                gdb = self.gdb(f"file {path}", "maintenance set target-non-stop on", f"target extended-remote :{port}")
                threads = gdb(*([] if is_at_connection else [f"attach {program.pid}"]), "info threads")
                self.assertIn(LAUNCH, threads)
                self.assertNotIn("(running)", threads)
                self.assertEqual("Warp Illegal Address" in threads, fate == "fault")


@needs_gpu
class OnGpu(Stops, Case):
    def setUp(self):
        self.program = gpu_program("bitreverse")
