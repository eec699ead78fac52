"""Breakpoints that are put into kernels as they load, so that the driver's debugging mode can stay off."""

import itertools
import sys
import time

from .harness import PROGRAMS, Case, gpu_program, group, host_program, line_of, needs_gpu, standin
from .test_report import RELEASE
from .test_walkthrough import STORE, at, output

IN_LOOP, NEVER_REACHED, AT_END, IN_FUNCTION = (
    line_of("rounds.cu", text) for text in ("in the loop", "never reached", "at the end", "in the function")
)
MEETING = line_of("arrivals.cu", "the meeting place")
# The stand-in's file has no version in its name.
ON = "--kernel-breakpoints=on"


class Waiting(Case):
    """The programs wait for a line of input before a launch."""

    def go_on_when_dormant(self):
        self.wait_until(lambda: not self.stub.workers())
        self.stub.send("")

    def go_on_while_armed(self):
        # A driver that nothing needs goes dormant after one second.
        time.sleep(1.5)
        self.assertTrue(self.stub.workers())
        self.stub.send("")

    def at_each_stop(self, command):
        """The gdb command that gives this one to breakpoint 1."""
        script = self.folder() / "commands.gdb"
        script.write_text(f"commands 1\n{command}\nend\n")
        return f"source {script}"


class OnStandIn(Waiting):
    """The stand-in runs no GPU code, so these show only when the stub arms the driver."""

    def run_to_launch(self, *commands, hides_cubin=False, options=(ON,), **variables):
        program, environment = standin(hides_cubin=hides_cubin, loads_through_driver=True)
        self.environment = environment | variables
        gdb = self.debug(program, "set breakpoint pending on", *commands, options=options)
        gdb.begin("run")
        self.stub.expect("loaded")
        return gdb

    def assertStopsAndEnds(self, gdb, switch):
        self.stub.expect(f"the switch is {switch}")
        self.assertIn("thread (170,0,0)", gdb.until_prompt())
        self.assertIn("exited normally", gdb("continue"))
        self.stub.expect(output())

    def test_a_pending_breakpoint_leaves_the_driver_dormant(self):
        gdb = self.run_to_launch("break no_such_kernel")
        self.go_on_when_dormant()
        self.assertIn("exited normally", gdb.until_prompt())

    def test_with_a_new_runtime_the_driver_is_not_armed_even_at_the_start(self):
        for release, is_armed in [("12.8.90", False), ("11.0", True)]:
            with self.subTest(release):
                runtime = self.folder() / f"libcudart.so.{release}"
                runtime.write_bytes(host_program("jitted", "-nostdlib", "-shared").read_bytes())
                commands = ["break no_such_kernel", f"break bitreverse.cu:{STORE}"]
                gdb = self.run_to_launch(*commands, hides_cubin=True, LD_PRELOAD=str(runtime))
                self.assertEqual(bool(self.stub.workers()), is_armed)
                self.go_on_when_dormant()
                gdb.until_prompt()
                self.assertEqual(gdb.functions(), ["bitreverse"])

    def test_a_hit_wakes_the_driver(self):
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE} if index == 170")
        self.go_on_when_dormant()
        self.assertStopsAndEnds(gdb, "on")

    def test_a_hit_runs_its_commands(self):
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE} if index == 170", self.at_each_stop("print index + 1"))
        self.go_on_when_dormant()
        self.assertIn("$1 = 171\n", gdb.until_prompt())

    def test_a_module_is_shown_to_gdb_before_it_loads(self):
        condition = f"cuda condition bitreverse.cu:{STORE} index == 170"
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE}", condition, hides_cubin=True)
        self.go_on_when_dormant()
        self.assertStopsAndEnds(gdb, "on")

    def test_a_hit_that_the_driver_does_not_announce_is_found(self):
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE} if index == 170", CUDA_STANDIN_SILENT="1")
        self.go_on_when_dormant()
        self.assertStopsAndEnds(gdb, "on")

    def test_a_changed_condition_arms_the_driver(self):
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE} if index == 1000")
        self.wait_until(lambda: not self.stub.workers())
        gdb.interrupt()
        gdb("condition 1 index == 170")
        gdb.begin("continue")
        self.go_on_while_armed()
        self.assertStopsAndEnds(gdb, "off")

    def test_a_breakpoint_that_comes_after_the_load_arms_the_driver(self):
        gdb = self.run_to_launch("break no_such_kernel")
        gdb.interrupt()
        gdb(f"break bitreverse.cu:{STORE} if index == 170")
        gdb.begin("continue")
        self.go_on_while_armed()
        self.assertStopsAndEnds(gdb, "off")

    def test_where_one_cannot_be_put_in_the_driver_stays_armed(self):
        ways = [
            {"options": ["--kernel-breakpoints=off"]},
            {"options": []},
            {"options": [ON, "--faults=off"]},
            {"CUDA_STANDIN_NO_HOST_MEMORY": "1"},
        ]
        for way in ways:
            with self.subTest(way):
                gdb = self.run_to_launch(f"break bitreverse.cu:{STORE} if index == 170", **way)
                self.go_on_while_armed()
                self.assertStopsAndEnds(gdb, "off")

    def test_a_command_wakes_the_driver_again_while_all_threads_are_stopped(self):
        gdb = self.run_to_launch("break no_such_kernel", "break cudaMemcpy", "ignore 2 1")
        self.go_on_when_dormant()
        gdb.until_prompt()
        self.assertEqual(gdb("show cuda state"), "state: dormant\n")
        self.assertIn("sm_", gdb("info cuda devices"))

    def test_a_detach_turns_them_off(self):
        gdb = self.run_to_launch(f"break bitreverse.cu:{STORE}")
        self.wait_until(lambda: not self.stub.workers())
        gdb.interrupt()
        gdb("detach")
        self.stub.send("")
        self.stub.expect("the switch is off")
        self.stub.expect(output())

    @group("lldb")
    def test_lldb_is_shown_a_module_before_it_loads(self):
        program, self.environment = standin(hides_cubin=True, loads_through_driver=True)
        lldb = self.lldb(ON, program)
        lldb("breakpoint set --name bitreverse", "breakpoint set --name cuModuleLoadData", "continue")
        self.assertIn("cuModuleLoadData", lldb.functions())
        lldb("breakpoint set --name tell_of_module", "continue")
        self.assertIn("0xffffa", lldb("breakpoint list 1"))

    def test_a_host_next_survives_the_load(self):
        program, self.environment = standin(hides_cubin=True, loads_through_driver=True)
        gdb = self.debug(program, f"break bitreverse.cu:{at('<<<1, N>>>')}", "run", "next", options=[ON])
        self.assertEqual(gdb.line(), at("cudaDeviceSynchronize"))


@needs_gpu
class OnGpu(Waiting):
    def run_rounds(self, *commands, blocks=4, flags=("-g", "-G")):
        """Returns once the first launch has ended and the second has been let go, with the driver dormant."""
        gdb = self.debug(gpu_program("rounds", flags), "set breakpoint pending on", *commands)
        gdb.begin(f"run {blocks}")
        self.stub.expect("launch 0: cudaSuccess, right")
        self.go_on_when_dormant()
        return gdb

    def assertEndsRightly(self):
        self.stub.expect("launch 1: cudaSuccess, right")
        self.go_on_when_dormant()
        self.stub.expect("launch 2: cudaSuccess, right")

    def test_a_hit_in_a_loop_of_a_full_gpu_is_an_ordinary_stop(self):
        condition = "launch > 0 && blockIdx.x == 1900 && threadIdx.x == 170 && turn >= 48"
        gdb = self.run_rounds(f"break rounds.cu:{IN_LOOP} if {condition}", blocks=2000)
        own = 1900 * 256 + 170
        self.assertIn("block (1900,0,0), thread (170,0,0)", gdb.until_prompt())
        self.assertEqual((gdb.functions(), gdb.line()), (["rounds"], IN_LOOP))
        self.assertValues(gdb, {"turn": "48", "sum": str(sum(turn ^ own for turn in range(48))), "ratio": "1.5"})
        gdb("continue")
        self.assertEqual(gdb.value("turn"), "49")
        self.assertIn("already hit 2 times", gdb("info breakpoints"))
        gdb("next")
        self.assertEqual((gdb.line(), gdb.value("sum")), (IN_LOOP - 1, str(sum(turn ^ own for turn in range(50)))))
        gdb.begin("continue")
        self.stub.expect("launch 1: cudaSuccess, right")
        self.go_on_when_dormant()
        gdb.until_prompt()
        self.assertValues(gdb, {"launch": "2", "turn": "48", "i": str(own)})
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect("launch 2: cudaSuccess, right")
        self.assertNotIn("attach a debugger", self.stub.transcript)

    def test_an_ignore_count_and_commands(self):
        point = f"break rounds.cu:{IN_LOOP} if launch == 1 && i == 700"
        gdb = self.run_rounds(point, "ignore 1 3", self.at_each_stop("print turn"))
        self.assertIn("$1 = 3\n", gdb.until_prompt())
        self.assertIn("already hit 4 times", gdb("info breakpoints"))
        self.assertIn("$2 = 4\n", gdb("continue"))

    def test_each_kind_of_value(self):
        conditions = {
            "ratio != ratio": 77,
            "wide < -3000000000 * 900 && small == -123": 901,
            "-i % 512 == -300 && i / 256 == 3 && scale > 1.4": 812,
        }
        for condition, own in conditions.items():
            with self.subTest(condition):
                gdb = self.run_rounds(f"break rounds.cu:{AT_END} if launch == 1 && {condition}")
                gdb.until_prompt()
                self.assertEqual(gdb.value("i"), str(own))
                gdb("kill")

    def test_one_that_is_never_reached(self):
        gdb = self.run_rounds(f"break rounds.cu:{NEVER_REACHED}", "break no_such_kernel")
        self.assertEndsRightly()
        self.assertIn("exited normally", gdb.until_prompt())

    def test_an_optimised_kernel_and_a_detach_while_all_its_warps_call(self):
        gdb = self.run_rounds(f"break rounds.cu:{IN_LOOP} if arg1 > 0", blocks=2000, flags=RELEASE)
        gdb.until_prompt()
        self.assertEqual((gdb.functions(), gdb.line(), gdb.value("arg1")), (["rounds"], IN_LOOP, "1"))
        gdb("detach")
        self.assertEndsRightly()

    def test_a_changed_condition_and_a_breakpoint_in_a_function(self):
        gdb = self.run_rounds(f"break rounds.cu:{AT_END} if launch == 1 && i == 5")
        gdb.until_prompt()
        gdb("condition 1 launch == 2 && i == 700")
        gdb.begin("continue")
        self.stub.expect("launch 1: cudaSuccess, right")
        self.go_on_while_armed()
        gdb.until_prompt()
        self.assertEqual(gdb.value("i"), "700")
        gdb("step")
        self.assertEqual((gdb.functions(), gdb.line()), (["twice", "rounds"], IN_FUNCTION))
        self.assertIn("exited normally", gdb("continue"))
        self.stub.expect("launch 2: cudaSuccess, right")

    def test_kernels_that_triton_compiles_while_the_driver_is_dormant(self):
        in_double, in_clear = (line_of("late_triton.py", text) for text in ("2 * values", "0.0)"))
        gdb = self.debug(sys.executable, "set breakpoint pending on")
        # A condition on a register cannot be put into its kernel, so the driver is armed as that one loads.
        gdb(f"break late_triton.py:{in_double} if blockIdx.x == 9", f"break late_triton.py:{in_clear} if $R1 != 1")
        gdb.begin(f"run {PROGRAMS / 'python/late_triton.py'}")
        self.stub.expect("started")
        self.go_on_when_dormant()
        self.stub.expect("1 blocks: right")
        self.assertFalse(self.stub.workers())
        self.stub.send("")
        self.assertIn("block (9,0,0)", gdb.until_prompt())
        self.assertEqual((gdb.functions(), gdb.line()), (["double"], in_double))
        gdb("delete 1")
        gdb.begin("continue")
        self.stub.expect("10 blocks: right")
        self.go_on_when_dormant()
        gdb.until_prompt()
        self.assertEqual((gdb.functions(), gdb.line()), (["clear"], in_clear))
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect("cleared: True")

    def test_a_command_wakes_the_driver_again_while_all_threads_are_stopped(self):
        gdb = self.run_rounds(f"break rounds.cu:{NEVER_REACHED}", "break getchar", "ignore 2 1")
        gdb.until_prompt()
        self.assertEqual(gdb("show cuda state"), "state: dormant\n")
        self.assertIn("sm_", gdb("info cuda devices"))


@needs_gpu
class EveryWarp(Waiting):
    """Each test runs with the breakpoint in the kernel and with the driver's own, which must give the same."""

    def stops(self, mode, blocks, every, gap):
        """For each stop, the warps that stand at the breakpoint, as (block, first thread)."""
        commands = ["set breakpoint pending on", f"break arrivals.cu:{MEETING}"]
        gdb = self.debug(gpu_program("arrivals"), *commands, options=[f"--kernel-breakpoints={mode}"])
        gdb.begin(f"run {blocks} {every} {gap}")
        self.stub.expect("loaded: cudaSuccess")
        self.go_on_when_dormant() if mode == "on" else self.go_on_while_armed()
        stops, text = [], gdb.until_prompt()
        while "exited normally" not in text:
            self.assertEqual(gdb.line(), MEETING)
            place, rows = int(gdb.value("/x $pc"), 16), self.rows(gdb("info cuda warps sm all"))
            stops.append([(row["BlockIdx"], row["First ThreadIdx"]) for row in rows if int(row["PC"], 16) == place])
            text = gdb("continue")
        self.stub.expect(f"cudaSuccess, {blocks // every * 64} threads came once")
        return stops

    @staticmethod
    def warps(blocks, every):
        return [(f"({block},0,0)", f"({first},0,0)") for block in range(0, blocks, every) for first in (0, 32)]

    def test_warps_that_come_one_after_another_make_a_stop_each(self):
        # The gap is far shorter than the time that it takes to arm the driver.
        for mode in ("on", "off"):
            with self.subTest(mode):
                self.assertEqual(self.stops(mode, 3, 1, gap=20), [[warp] for warp in self.warps(3, 1)])

    def test_no_warp_of_a_crowd_passes_unseen(self):
        for mode, (blocks, every) in itertools.product(("on", "off"), [(8000, 500), (5000, 1)]):
            with self.subTest((mode, blocks)):
                seen = set().union(*self.stops(mode, blocks, every, gap=0))
                self.assertEqual(seen, set(self.warps(blocks, every)))
