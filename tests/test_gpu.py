"""What only a real GPU can show: divergence, recursion, spinning, faults, Ctrl-C, attaching, and a full device."""

import re
import shutil
import socket
import sys
import time
from pathlib import Path

from .harness import PROGRAMS, ROOT, Case, gpu_program, line_of, needs_gpu, shares_gpu
from .test_commands import Spaces


def at(text):
    return line_of("flow.cu", text)


SUM_OF_IDS = sum(range(64))
PATHS_OUTPUT = f"cudaSuccess: {24 + 2000 + SUM_OF_IDS} {-1 + 2000 + SUM_OF_IDS}"


@needs_gpu
class Stepping(Case):
    def stopped_at(self, text, arguments="paths"):
        gdb = self.debug(gpu_program("flow"), f"tbreak flow.cu:{at(text)}", f"run {arguments}")
        self.assertEqual(gdb.line(), at(text))
        return gdb

    def next_lines(self, gdb, count):
        return [(gdb("next"), gdb.line())[1] for _ in range(count)]

    def test_each_side_of_a_branch(self):
        for lane, taken, result in [(0, "factorial(4)", "24"), (1, "result = -id", "-1")]:
            gdb = self.stopped_at("if (id % 2 == 0)")
            gdb(f"cuda lane {lane}")
            self.assertEqual(self.next_lines(gdb, 2), [at(taken), at("float total = block_total")])
            self.assertValues(gdb, {"id": str(lane), "result": result})
            gdb("continue")
            self.stub.expect(PATHS_OUTPUT)

    def test_recursion(self):
        gdb = self.stopped_at("factorial(4)")
        gdb("step", "next", "step", "next", "step")
        self.assertEqual(re.findall(r"factorial \(n=(\d)\)", gdb("backtrace")), ["2", "3", "4"])
        self.assertRegex(gdb("up", "finish"), r"(?s)factorial \(n=4\).*Value returned is \$\d+ = 6\n")

    def test_a_barrier_inside_a_call_and_a_long_loop(self):
        gdb = self.stopped_at("float total = block_total")
        gdb("next")
        self.assertEqual(gdb.value("total"), str(SUM_OF_IDS))
        gdb("next")
        self.assertEqual((gdb.line(), gdb.value("result")), (at("= result + total"), "2024"))
        self.assertIn("exited normally", gdb("next", "next"))
        self.stub.expect(PATHS_OUTPUT)

    def test_inlined_loops(self):
        gdb = self.stopped_at("int small", "inlined")
        gdb("next")
        self.assertEqual((gdb.line(), gdb.value("small")), (at("int large"), "500500"))
        gdb("step", "step 2")
        self.assertEqual(gdb.functions(), ["triangle", "inlined"])
        gdb("finish", f"advance {at('= large')}")
        self.assertEqual(gdb.value("large"), str(500500 + sum(range(50001))))

    def test_a_float_result(self):
        gdb = self.stopped_at("tile[threadIdx.x] = mine")
        self.assertRegex(gdb("finish"), rf"Value returned is \$\d+ = {SUM_OF_IDS}\n")

    def test_a_warp_that_waits_for_another(self):
        gdb = self.stopped_at("int waiter", "handover")
        self.assertEqual(self.next_lines(gdb, 3)[-1], at("while (!ready)") + 1)

    def test_ctrl_c_ends_a_step_that_never_would(self):
        gdb = self.debug(gpu_program("flow"), "tbreak endless", "run endless")
        gdb.begin("next")
        time.sleep(0.5)
        self.assertIn("SIGINT", gdb.interrupt())
        self.assertEqual(gdb.functions(), ["endless"])

    def test_a_full_device(self):
        gdb = self.debug(gpu_program("flow"), "tbreak paths", "run paths 6000", "next", "next")
        self.assertEqual(gdb.line(), at("if (id % 2 == 0)"))
        self.assertIn("not resident", gdb("cuda block 5999"))
        gdb(f"break {at('float total = block_total')} if blockIdx.x == 5900 && threadIdx.x == 45")
        self.assertIn("block (5900,0,0), thread (45,0,0)", gdb("continue"))
        gdb("delete", "continue")
        self.stub.expect(PATHS_OUTPUT)


@needs_gpu
class Faults(Case):
    @shares_gpu
    def test_a_failed_assertion(self):
        gdb = self.debug(gpu_program("flow"))
        self.assertIn(f"Warp Assert in insist at flow.cu:{at('assert(threadIdx')}", gdb("run insist"))
        self.assertEqual(gdb.value("threadIdx.x"), "45")
        self.assertIn("exited with code 01", gdb("continue"))
        self.stub.expect("cudaErrorAssert")

    def test_a_fault_during_a_step(self):
        gdb = self.debug(
            gpu_program("flow"), f"break flow.cu:{at('out[at] = 1')}", "run wild", "cuda thread 37", "delete"
        )
        self.assertIn("Warp Illegal Address", gdb("next 2"))

    @shares_gpu
    def test_a_detach_does_not_hide_a_fault(self):
        self.debug(gpu_program("flow"), "run wild", "detach")
        self.stub.expect("cudaErrorIllegalAddress")

    @shares_gpu
    def test_a_trap_under_recursion(self):
        gdb = self.debug(gpu_program("language"))
        self.assertIn(f"Warp Trap in descend at language.cu:{line_of('language.cu', '__trap')}", gdb("run"))
        self.assertEqual(re.findall(r"depth=(\d)", gdb("backtrace")), ["0", "1", "2", "3"])
        gdb("frame 9")
        expected = {
            "wide": str((7 << 32) + 21),
            "precise": "21.125",
            "*into_local": "4",
            "scratch[5]": "15",
            "counter": "41",
        }
        self.assertValues(gdb, expected | {"physics::limits::ceiling": str(1 << 40), "particle.id": "77"})

    def test_a_release_build(self):
        gdb = self.debug(gpu_program("flow", ["-O3", "-lineinfo"]), "break wild")
        self.assertIn("wild<<<(1,1,1),(64,1,1)>>>", gdb("run wild"))
        gdb = self.debug(gpu_program("flow", ["-O3"]), "break tick")
        self.assertIn("tick<<<(1,1,1),(64,1,1)>>>", gdb("run tick"))


@needs_gpu
class RunningPrograms(Case):
    def test_ctrl_c_in_an_endless_kernel(self):
        gdb = self.debug(gpu_program("flow"))
        gdb.begin("run endless")
        self.stub.expect("launched")
        time.sleep(0.2)
        self.assertIn("endless<<<(1,1,1),(64,1,1)>>>", gdb.interrupt())
        self.assertIn("exited normally", gdb("set var out[0] = 5", "continue"))
        self.stub.expect("cudaSuccess: 5 0")

    def test_attach_to_a_hung_kernel_and_detach(self):
        program = self.start(gpu_program("flow"), "endless")
        program.expect("launched")
        gdb = self.debug(gpu_program("flow"))
        for _ in range(3):
            gdb(f"attach {program.pid}")
            self.assertIn("endless<<<", gdb("info threads"))
            self.assertIn("detached", gdb("detach"))
        gdb(f"attach {program.pid}", "cuda thread 40", "set var out[0] = 5", "detach")
        program.expect("cudaSuccess: 5 0")

    def test_attach_between_launches(self):
        program = self.start(gpu_program("flow"), "tick")
        program.expect("started")
        gdb = self.debug(gpu_program("flow"), f"attach {program.pid}", "break tick")
        for _ in range(2):
            self.assertIn("tick<<<(1,1,1),(64,1,1)>>>", gdb("continue"))
        gdb("detach")
        program.expect("cudaSuccess: 200 200")

    @shares_gpu
    def test_the_binding_matches_the_toolkits_header(self):
        toolkit = Path(shutil.which("cuda-gdb") or shutil.which("nvcc")).resolve().parents[1]
        slots = re.findall(
            r"^    (\d+) (\w+)\(", (ROOT / "gpu-target/src/device/live/api.rs").read_text(), re.MULTILINE
        )
        header = next(toolkit.rglob("cudadebugger.h")).read_text()
        names = re.findall(r"CUDBGResult \(\*(\w+)\)", header[header.index("struct CUDBGAPI_st {") :])
        self.assertGreater(len(slots), 40)
        for slot, name in slots:
            # A newer header adds a version to the name of a slot that it has superseded.
            self.assertRegex(names[int(slot)], rf"^{name}\d*$")


def fault_line(text):
    return f"faults.cu:{line_of('faults.cu', text)}"


RELEASE = ["-O3", "-lineinfo"]


@needs_gpu
class Exceptions(Case):
    @shares_gpu
    def test_each_class_by_name_with_the_driver_dormant(self):
        gdb = self.debug(gpu_program("faults", RELEASE))
        for kernel, name in [
            ("load", f"Warp (Illegal Address|Invalid Address Space) in peek at {fault_line('return cells[at]')}"),
            ("misaligned", f"Warp Misaligned Address in misaligned at {fault_line('* skew)')}"),
            ("shared", f"Warp Out-of-range Address in shared at {fault_line('* beyond]')}"),
            ("insist", f"Warp Assert in insist at {fault_line('the culprit came')}"),
            ("jump", "Warp (Invalid PC|Illegal Instruction)"),
            ("overflow", "(User Stack Overflow|Warp Out-of-range Address)"),
        ]:
            with self.subTest(kernel):
                self.assertRegex(gdb("cuda disarm", f"run {kernel}"), f"CUDA Exception: {name}")
                self.assertIn("block (2,0,0)", gdb("cuda block"))

    def test_an_autostep_names_the_lane(self):
        for flags in (RELEASE, ["-g", "-G"]):
            gdb = self.debug(gpu_program("faults", flags), f"autostep {fault_line('return cells[at]')}")
            stop = gdb("run load")
            cells = int(self.stub.expect(r"cells at (\w+)")[1], 16)
            self.assertIn(f"Lane 13, thread (45,0,0), loaded 4 bytes at {cells + 4 * ((1 << 28) + 45):#x}.", stop)
            self.assertEqual(gdb.value("threadIdx.x"), "45")

    @shares_gpu
    def test_api_failures(self):
        gdb = self.debug(gpu_program("faults", RELEASE))
        self.assertNotIn("API failure", gdb("run configuration"))
        self.assertRegex(gdb("set cuda api_failures ignore", "run configuration"), r"(?s)cudaMalloc returned.*exited")
        self.assertIn("cudaLaunchKernel returned", gdb("set cuda api_failures stop", "run configuration"))
        self.assertIn("main", gdb.functions())

    def test_break_on_launch_in_a_graph(self):
        gdb = self.debug(gpu_program("faults", RELEASE), "set cuda break_on_launch application")
        self.assertIn("[Launch of shared<<<(3,1,1),(64,1,1)>>>]", gdb("run graph"))
        self.assertIn("[Launch of load<<<(3,1,1),(64,1,1)>>>]", gdb("continue"))

    def test_a_release_build_steps_through_inlined_calls(self):
        gdb = self.debug(gpu_program("faults", RELEASE), "set breakpoint pending on")
        gdb(f"break {fault_line('return cells[at]')}", "run load")
        self.assertEqual(gdb.functions(), ["peek", "row", "tile", "load"])
        gdb("delete", "next")
        self.assertEqual(gdb.functions()[-1], "load")
        self.assertNotEqual(gdb.line(), line_of("faults.cu", "return cells[at]"))

    def test_dumps(self):
        folder = self.folder()
        commands = ["set cuda dump_on_fault light", f"set cuda dump_file {folder}/%e.%p.%h", "tbreak wild", "run wild"]
        gdb = self.debug(gpu_program("flow"), *commands, f"cuda dump {folder}/early")
        on_fault = folder / f"flow.{gdb.pid_of_program()}.{socket.gethostname()}"
        self.assertIn(f"Wrote the GPU core dump {on_fault}", gdb("continue"))
        self.assertEqual(self.open_dump(folder / "early").value("out[0]"), "0")
        self.assertIn("Warp Illegal Address", self.open_dump(on_fault)("cuda status"))


@needs_gpu
class SpacesOnGpu(Spaces, Case):
    def setUp(self):
        self.client = self.debug(gpu_program("spaces"), "run trap", "up")

    def test_writes_reach_the_program(self):
        gdb = self.debug(gpu_program("spaces"), f"tbreak spaces.cu:{line_of('spaces.cu', 'float small')}", "run")
        gdb("cuda block 0 thread 0", "set var history[0] = 1000", "set var flexible[2] = 8", "set var tally = 10")
        gdb("set var primes[3] = 20", "set var gain = 2")
        for register in ("$P0", "$UR4", "$UP0"):
            before = gdb.value(register)
            gdb(f"set var {register} = 1")
            self.assertEqual(gdb.value(register), "1")
            gdb(f"set var {register} = {before}")
        gdb("continue")
        self.stub.expect(f"first {1000 + 10 + 8 * 2 + 20 + 5}, tally 10")


@needs_gpu
class Dormant(Case):
    def test_ctrl_c_attaches_and_running_on_detaches(self):
        gdb = self.debug(gpu_program("flow", ["-O3"]))
        gdb.begin("run endless")
        self.stub.expect("launched")
        for _ in range(2):
            self.wait_until(lambda: not self.stub.workers())
            self.assertIn("endless<<<", gdb.interrupt())
            gdb.begin("continue")

    def test_a_fault_after_a_rest_still_stops(self):
        gdb = self.debug(gpu_program("flow"))
        gdb.begin("run late")
        self.stub.expect("started")
        self.wait_until(lambda: not self.stub.workers())
        self.assertIn("Warp Illegal Address in wild", gdb.until_prompt())

    @shares_gpu
    def test_without_faults_the_program_is_as_it_is_alone(self):
        gdb = self.debug(gpu_program("last_store", RELEASE), options=["--faults=off"])
        self.assertIn(f"exited with code 0{700 % 256:o}", gdb("run"))

    def test_a_device_pointer_in_a_host_frame_wakes_it(self):
        gdb = self.debug(gpu_program("flow"), "cuda disarm", f"break flow.cu:{at('cudaMemcpy(first')}", "run paths")
        self.assertEqual(gdb("show cuda state"), "state: dormant\n")
        self.assertEqual(gdb.value("out[0]"), str(24 + 2000 + SUM_OF_IDS))


@needs_gpu
class Processes(Case):
    def test_fifty_attaches_change_nothing(self):
        program = self.start(gpu_program("flow"), "endless")
        program.expect("launched")
        gdb = self.debug(gpu_program("flow"))
        for _ in range(50):
            self.assertIn("endless<<<", gdb(f"attach {program.pid}", "info cuda kernels"))
            gdb("detach")
        gdb(f"attach {program.pid}", "cuda thread 0", "set var out[0] = 5", "detach")
        program.expect("cudaSuccess: 5 0")

    def test_two_at_once_and_visible_devices(self):
        setting = "set environment CUDA_VISIBLE_DEVICES="
        clients = [self.debug(gpu_program("flow"), f"{setting}0", "tbreak paths", "run paths") for _ in range(2)]
        for gdb in clients:
            self.assertEqual((gdb("next"), gdb.value("id"))[1], "0")
        for gdb in clients:
            self.assertIn("exited normally", gdb("continue"))
        self.assertIn("exited with code 01", clients[0](f"{setting}9", "break paths", "run paths"))

    def test_streams_that_need_each_other(self):
        gdb = self.debug(gpu_program("flow"), f"break flow.cu:{at('while (!out[side])')} if side == 0", "run converse")
        self.assertEqual((gdb("delete", "next"), gdb.line())[1], at("out[1] = 2"))
        gdb("continue")
        self.stub.expect("cudaSuccess: 1 2")


@needs_gpu
class Python(Case):
    def run_until(self, place, script, *arguments, commands=()):
        gdb = self.debug(sys.executable, "set breakpoint pending on", f"break {place}", *commands)
        self.stop = gdb(f"run {PROGRAMS / 'python' / script} {' '.join(map(str, arguments))}")
        return gdb

    def library(self):
        return gpu_program("library", ["-g", "-G", "-shared", "-Xcompiler", "-fPIC"])

    def test_a_library_and_every_instance_of_its_template(self):
        gdb = self.run_until("scale", "workers.py", self.library(), "here")
        factors = [gdb.value("factor"), (gdb("continue"), gdb.value("factor"))[1]]
        self.assertEqual(sorted(factors), ["1", "2"])
        gdb("continue")
        self.stub.expect(f"result {31 * 3}")

    def test_forked_and_spawned_workers(self):
        for method in ("fork", "spawn"):
            commands = ["set detach-on-fork off", "set schedule-multiple on"]
            gdb = self.run_until("library.cu:3", "workers.py", self.library(), method, commands=commands)
            self.assertIn("<<<(1,1,1),(32,1,1)>>>", self.stop)
            self.assertIn(gdb.value("factor"), ["2", "4"])

    def test_triton(self):
        line = line_of("triton_kernel.py", "tl.load")
        gdb = self.run_until(f"triton_kernel.py:{line}", "triton_kernel.py")
        self.assertEqual((gdb.functions(), gdb.line(), gdb.value("arg2")), (["double"], line, "128"))
        gdb("delete", "continue")
        self.stub.expect(f"total {2 * sum(range(256))}")

    def test_cupy(self):
        gdb = self.run_until("triple", "cupy_kernel.py")
        gdb("cuda thread 7", "next", "next")
        self.assertEqual(gdb.value("tripled"), "21")

    def test_numba(self):
        gdb = self.run_until(f"numba_kernel.py:{line_of('numba_kernel.py', '] = shifted')}", "numba_kernel.py")
        gdb("cuda thread 7")
        self.assertEqual(gdb.value("shifted"), "12")
