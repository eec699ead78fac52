"""What only a real GPU can show: divergence, recursion, spinning, faults, Ctrl-C, attaching, and a full device."""

import re
import shutil
import time
from pathlib import Path

from .harness import ROOT, Case, gpu_program, line_of, needs_gpu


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
    def test_a_failed_assertion(self):
        gdb = self.debug(gpu_program("flow"))
        self.assertIn(f"Warp Assert in insist at flow.cu:{at('assert(threadIdx')}", gdb("run insist"))
        self.assertEqual(gdb.value("threadIdx.x"), "45")
        self.assertIn("terminated with signal SIGABRT", gdb("continue"))

    def test_a_fault_during_a_step(self):
        gdb = self.debug(
            gpu_program("flow"), f"break flow.cu:{at('out[at] = 1')}", "run wild", "cuda thread 37", "delete"
        )
        self.assertIn("Warp Illegal Address", gdb("next 2"))

    def test_a_detach_does_not_hide_a_fault(self):
        self.debug(gpu_program("flow"), "run wild", "detach")
        self.stub.expect("its kernel has faulted")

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
