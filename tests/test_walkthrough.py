"""The README's walkthrough: on a real GPU, and as far as a recording allows on the stand-in driver."""

import re

from .harness import WARPSTUB, Case, Gdb, gpu_program, group, line_of, needs_gpu, standin


def at(text):
    return line_of("bitreverse.cu", text)


FIRST_LINE = at("int index = threadIdx.x")
AFTER_BARRIER = at("unsigned value = array[index]")
FIRST_CALL = at("masks[0], 4")
STORE = at("array[index] = value")
AFTER_REVERSAL = at("unsigned *mine")
REVERSED = [int(f"{number:08b}"[::-1], 2) for number in range(256)]
LAUNCH = "bitreverse<<<(1,1,1),(256,1,1)>>>"


def output(count=12):
    return f"reversed: {' '.join(map(str, REVERSED[:count]))}\n"


def new_conditions(line):
    """Commands that change the condition of breakpoint 1, each with the thread that it then stops in."""
    return [
        (f"cuda condition bitreverse.cu:{line} index == 170", 170),
        (f"cuda condition bitreverse.cu:{line} index >= 175", 175),
        ("condition 1 index == 200", 200),
        ("condition 1 index == 203", 203),
        ("condition 1 index > 249.5", 250),
    ]


class Walkthrough:
    def stopped_at(self, line, **options):
        gdb = self.debug(self.program, f"break bitreverse.cu:{line}", **options)
        self.assertIn(f"bitreverse.cu:{line}\n", gdb("run"))
        return gdb

    def lines_by_first_thread(self, gdb):
        return {row["ThreadIdx"]: int(row["Line"]) for row in self.rows(gdb("info cuda threads"))}

    def test_01_breakpoints_before_run_stop_on_the_device_only(self):
        gdb = self.debug(self.program, "break main", "break bitreverse", f"break bitreverse.cu:{STORE}", "set args 3")
        self.assertIn("Breakpoint 1, main (argc=2", gdb("run"))
        self.assertRegex(
            gdb("continue"), rf"Thread \S+{Gdb.named(LAUNCH)} hit Breakpoint 2\S*, bitreverse .*:{FIRST_LINE}\n"
        )
        self.assertRegex(
            gdb("continue"), rf"Thread \S+{Gdb.named(LAUNCH)} hit Breakpoint 3\S*, bitreverse .*:{STORE}\n"
        )
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect(output(3))
        self.assertIn("Temporary breakpoint 4, main", gdb("start"))

    def test_02_the_stop_names_the_kernel_and_the_focus(self):
        stop = self.debug(self.program, "break bitreverse")("run")
        focus = r"kernel 0, grid 1, block \(0,0,0\), thread \(0,0,0\), device 0, sm \d+, warp 0, lane 0"
        self.assertRegex(stop, rf"\[Switching focus to CUDA {focus}, in {re.escape(LAUNCH)}\]")
        self.assertRegex(stop, rf"bitreverse \(data=0x\w+, count=256\) at bitreverse.cu:{FIRST_LINE}\n")

    def test_03_host_threads_are_beside_the_warp(self):
        gdb = self.stopped_at(FIRST_LINE)
        threads, warp = gdb("info threads"), gdb.value("$_thread")
        self.assertRegex(threads, rf"1 +Thread \S+{Gdb.named('bitreverse')} ")
        self.assertRegex(threads, rf"\* {warp} +Thread \S+{Gdb.named(LAUNCH)} \(block \(0,0,0\) thread \(0,0,0\)\)")
        gdb("thread 1")
        self.assertEqual(gdb.functions()[-2:], ["cudaDeviceSynchronize", "main"])
        gdb(f"thread {warp}")
        self.assertEqual(gdb.functions(), ["bitreverse"])

    def test_04_tables(self):
        gdb = self.stopped_at(AFTER_BARRIER)
        (row,) = self.rows(gdb("info cuda threads"))
        self.assertEqual([row["ThreadIdx"], row["To ThreadIdx"], row["Count"]], ["(0,0,0)", "(255,0,0)", "256"])
        (row,) = self.rows(gdb("info cuda kernels"))
        self.assertEqual(row["Invocation"], LAUNCH)
        self.assertEqual(len(self.rows(gdb("info cuda warps"))), 8)
        self.assertEqual(len(self.rows(gdb("info cuda lanes"))), 32)
        self.assertEqual(len(self.rows(gdb("set cuda coalescing off", "info cuda threads"))), 256)
        self.assertEqual(self.rows(gdb("info cuda devices"))[0]["Resident Threads"], "256")

    def test_05_values(self):
        gdb = self.stopped_at(at("if (index < count)"))
        gdb("cuda thread 3")
        expected = {
            "threadIdx": "{x = 3, y = 0, z = 0}",
            "blockIdx": "{x = 0, y = 0, z = 0}",
            "blockDim": "{x = 256, y = 1, z = 1}",
            "gridDim": "{x = 1, y = 1, z = 1}",
            "warpSize": "32",
            "count": "256",
            "index": "3",
            "*mine": "192",
            "mine == &array[3]": "true",
            "data[4]@2": "{4, 5}",
            "launches": "1",
            "/x masks": "{0xf0, 0xcc, 0xaa}",
            "array[0]@12": "{0, 128, 64, 192, 32, 160, 96, 224, 16, 144, 80, 208}",
        }
        self.assertValues(gdb, expected)
        types = {
            "&array": "@shared unsigned int (*)[256]",
            "&array[1]": "@shared unsigned int *",
            "&launches": "@global int *",
            "&masks": "@constant unsigned int (*)[3]",
            "&count": "@parameter int *",
            "data": "@generic unsigned int *",
        }
        for expression, kind in types.items():
            self.assertIn(f"({kind}) 0x", gdb.value(expression))

    def test_06_stepping_moves_one_warp_until_a_barrier(self):
        gdb = self.stopped_at(FIRST_LINE)
        gdb("next", "next")
        self.assertEqual(self.lines_by_first_thread(gdb), {"(0,0,0)": FIRST_LINE + 2, "(32,0,0)": FIRST_LINE})
        gdb("next")
        self.assertEqual(self.lines_by_first_thread(gdb), {"(0,0,0)": AFTER_BARRIER})

        gdb("cuda thread 170", "next")
        self.assertIn("swap_bits (value=170, mask=240, shift=4)", gdb("step"))
        self.assertEqual((gdb.functions(), gdb.line()), (["swap_bits", "bitreverse"], at("unsigned high")))
        gdb("up")
        self.assertEqual((gdb.line(), gdb.value("index")), (FIRST_CALL, "170"))
        gdb("down", "next")
        self.assertEqual(gdb.value("high"), str(170 >> 4))
        self.assertRegex(gdb("finish"), r"Value returned is \$\d+ = 170\n")
        before = gdb.value("(long) $pc")
        gdb("stepi")
        self.assertEqual(gdb.value(f"(long) $pc - {before}"), "16")
        gdb("next", "next", "next")
        self.assertEqual(gdb.value("value"), str(REVERSED[170]))
        others = {"(0,0,0)": AFTER_BARRIER, "(192,0,0)": AFTER_BARRIER}
        self.assertEqual(self.lines_by_first_thread(gdb), others | {"(160,0,0)": STORE})

    def test_06_until_moves_one_warp(self):
        gdb = self.stopped_at(AFTER_BARRIER)
        gdb(f"until {STORE}")
        self.assertEqual(self.lines_by_first_thread(gdb), {"(0,0,0)": STORE, "(32,0,0)": AFTER_BARRIER})

    def test_06_a_barrier_does_not_hide_another_warps_breakpoint(self):
        gdb = self.stopped_at(FIRST_LINE)
        gdb(f"break {FIRST_LINE + 1} if threadIdx.x == 170", "next", "next")
        self.assertIn("hit Breakpoint 2", gdb("next"))
        self.assertEqual(gdb.value("index"), "170")

    def test_07_focus(self):
        gdb = self.stopped_at(FIRST_CALL)
        for command, thread, place in [
            ("cuda thread 170", 170, "warp 5, lane 10"),
            ("cuda kernel 0 block (0,0,0) thread (3,0,0)", 3, "warp 0, lane 3"),
            ("cuda thread (170,0,0)", 170, "warp 5, lane 10"),
            ("cuda lane 11", 171, "warp 5, lane 11"),
            ("cuda warp 2", 75, "warp 2, lane 11"),
        ]:
            self.assertIn(place, gdb(command))
            self.assertValues(gdb, {"index": str(thread), "value": str(thread), "threadIdx.x": str(thread)})
        self.assertIn("out of range", gdb("cuda thread 256"))
        self.assertEqual((gdb("cuda thread"), gdb.value("index")), ("thread (75,0,0)\n", "75"))

    def test_07_a_bare_gdb_is_told_the_way(self):
        gdb = self.stopped_at(FIRST_CALL, with_helper=False)
        for thread in (170, 171, 3):
            before = gdb.value("index")
            directions = gdb(f"monitor cuda thread {thread}")
            self.assertEqual(gdb.value("index"), before)
            self.follow_directions(gdb, directions)
            self.assertEqual(gdb.value("index"), str(thread))

    def test_08_writes_read_back(self):
        gdb = self.stopped_at(STORE)
        gdb(
            "cuda thread 1",
            "set var value = 77",
            "set var array[200] = 9",
            "set var data[5] = 6",
            "set var launches = 2",
        )
        self.assertValues(gdb, {"value": "77", "array[200]": "9", "data[5]": "6", "launches": "2"})
        gdb("cuda thread 2")
        self.assertEqual(gdb.value("value"), str(REVERSED[2]))
        self.assertIn("select a host thread", gdb("print swap_bits(1, 2, 3)") + gdb("jump 20"))

    def test_09_the_program_ends_and_runs_again(self):
        gdb = self.stopped_at(FIRST_CALL)
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect(output())
        self.assertIn(LAUNCH, gdb("break swap_bits", "run"))
        self.follow_directions(gdb, gdb("monitor cuda thread 70"))
        self.assertValues(gdb, {"value": "70", "shift": "4"})
        self.assertIn("shift=2", gdb("continue"))
        self.assertIn(LAUNCH, gdb("run"))

    def test_09_one_command(self):
        gdb = self.start(WARPSTUB, "gdb", "--client", self.GDB, self.program, "4", "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        gdb("break bitreverse", "run", "cuda thread 170", "next")
        self.assertEqual(gdb.value("index"), "170")
        self.assertIn(output(4), gdb("delete", "continue"))
        gdb.begin("quit")
        self.assertEqual(gdb.finish(), 0)

    def test_a_condition_stops_in_the_lane_where_it_holds(self):
        gdb = self.debug(self.program, f"break bitreverse.cu:{at('int shown')}", "run")
        gdb(f"break bitreverse.cu:{STORE} if value == {REVERSED[170]}")
        self.assertIn("thread (170,0,0)", gdb("continue"))
        self.assertIn("exited normally", gdb("continue"))
        self.assertIn("thread (170,0,0)", gdb("run", "continue"))

    def test_a_detach_in_a_kernel_lets_the_program_finish(self):
        self.assertIn("detached", self.stopped_at(FIRST_CALL)("detach"))
        self.stub.expect(output())

    def test_a_host_step_goes_through_the_launch_stub(self):
        gdb = self.stopped_at(at("<<<1, N>>>"))
        gdb("skip function dim3::dim3", "step")
        self.assertEqual(gdb.functions(), ["bitreverse", "main"])
        gdb("step", "finish")
        self.assertEqual(gdb.functions(), ["bitreverse", "main"])
        gdb("finish")
        self.assertEqual(gdb.functions(), ["main"])

    def test_a_program_that_a_script_executes(self):
        script = self.folder() / "script"
        script.write_text(f"#!/bin/sh\nexec {self.program}\n")
        gdb = self.debug("/bin/sh", "set breakpoint pending on", f"break bitreverse.cu:{STORE}")
        self.assertRegex(
            gdb(f"run {script}"), rf"Thread \S+{Gdb.named(LAUNCH)} hit Breakpoint 1\S*, bitreverse .*:{STORE}\n"
        )

    def test_device_memory_from_a_host_frame(self):
        gdb = self.stopped_at(FIRST_LINE)
        gdb("thread 1", "frame function main")
        self.assertEqual(gdb.value("data[7]@2"), "{7, 8}")
        self.assertIn("Cannot access memory", gdb("print threadIdx"))


@group("main")
class OnStandIn(Walkthrough, Case):
    def setUp(self):
        self.program, self.environment = standin()

    def test_losing_the_driver_leaves_the_host_debuggable(self):
        self.environment["CUDA_STANDIN_CRASH"] = "1"
        gdb = self.stopped_at(FIRST_LINE)
        stop = gdb(f"break {at('if (status != cudaSuccess)')}", "continue")
        self.assertIn("contact with the NVIDIA driver was lost", stop)
        self.assertEqual((gdb.functions(), gdb.value("numbers[1]")), (["main"], "128"))


class OnStandInWithLateModule(Walkthrough, Case):
    def setUp(self):
        self.program, self.environment = standin(hides_cubin=True)

    def test_a_condition_stops_in_the_lane_where_it_holds(self):
        gdb = self.stopped_at(FIRST_LINE)
        gdb(f"break {STORE} if threadIdx.x == 170")
        self.assertIn("thread (170,0,0)", gdb("continue"))

    def test_a_host_next_survives_the_module_load(self):
        gdb = self.stopped_at(at("<<<1, N>>>"))
        gdb("next")
        self.assertEqual(gdb.line(), at("cudaDeviceSynchronize"))
        self.assertIn("at address 0xffffa", gdb(f"info line bitreverse.cu:{STORE}"))


@needs_gpu
class OnGpu(Walkthrough, Case):
    def setUp(self):
        self.program = gpu_program("bitreverse")

    def test_08_writes_change_what_the_host_prints(self):
        gdb = self.stopped_at(STORE)
        gdb(
            "cuda thread 1",
            "set var value = 77",
            "delete",
            f"break {AFTER_REVERSAL}",
            "continue",
            "set var array[2] = 99",
        )
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect("reversed: 0 77 99 192 ")

    def test_08_a_pointer_can_be_aimed_at_shared_memory(self):
        gdb = self.stopped_at(at("if (index < count)"))
        gdb("set var mine = &array[1]", "delete", "continue")
        self.stub.expect("reversed: 128 128 64 ")

    def test_10_a_fault_stops_with_its_name_and_line(self):
        gdb = self.debug(gpu_program("flow"))
        stop = gdb("run wild")
        self.assertIn(
            f"CUDA Exception: Warp Illegal Address in wild at flow.cu:{line_of('flow.cu', 'out[at] = 1')}", stop
        )
        self.assertIn("received signal SIGSEGV", stop)
        self.assertEqual(gdb.functions(), ["wild"])
        self.assertIn("exited with code 01", gdb("continue"))
        self.stub.expect("cudaErrorIllegalAddress")
