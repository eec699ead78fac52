"""With a real GPU: a program gets its error after warpstub has looked at the fault."""

import re
import sys

from .harness import PROGRAMS, WARPSTUB, gpu_program, line_of, needs_gpu, shares_gpu
from .test_report import RELEASE, Reports

HANDLERS = [sys.executable, PROGRAMS / "python/handlers.py"]
ERRORS = {
    "load": "cudaErrorIllegalAddress",
    "misaligned": "cudaErrorMisalignedAddress",
    "shared": "cudaErrorIllegalAddress",
    "insist": "cudaErrorAssert",
}


@needs_gpu
class AfterFault(Reports):
    def assertHandled(self, library, error):
        text = self.report(*HANDLERS, library)
        self.assertRegex(text, rf"(?s)handled [^\n]*{error}.*cleaned up\n")
        self.assertNotRegex(text, "attach a debugger|warpstub: ")
        return text

    @shares_gpu
    def test_each_error_is_the_one_that_the_program_gets_alone(self):
        program = gpu_program("faults", RELEASE)
        for kernel, error in ERRORS.items():
            with self.subTest(kernel):
                alone = self.start(program, kernel)
                # Where addresses are random, a stray one can land in the window of shared or local memory.
                ending = rf"({error}|cudaErrorInvalidAddressSpace)\n" if kernel == "load" else rf"{error}\n"
                alone.expect(ending)
                text = self.report(program, kernel)
                self.assertRegex(text, rf"{ending}\Z")
                self.assertNotIn("attach a debugger", text)
                self.assertEqual(*(re.findall(".*Assertion `.*", output) for output in (text, alone.transcript)))

    @shares_gpu
    def test_a_trap_and_faults_of_instructions_give_the_error_that_they_give_alone(self):
        program = gpu_program("errors", RELEASE)
        for kernel in ("trap", "misaligned", "instruction", "space", "stack", "store"):
            with self.subTest(kernel):
                error = self.start(program, kernel).expect(r"first (cudaError\w+)\n")[1]
                self.assertIn(f"first {error}\nthen {error}\n", self.report(program, kernel))

    def held(self, *command):
        """Starts a program whose driver waits at a fault, and returns once it does."""
        self.environment = {"CUDA_DEVICE_WAITS_ON_EXCEPTION": "1"}
        program = self.start(*command)
        self.environment = None
        program.expect("attach a debugger")
        return program

    @shares_gpu
    def test_a_process_that_waits_at_a_fault_gets_its_error_after_a_look(self):
        for kernel, error in {"store": "cudaErrorIllegalAddress", "misaligned": "cudaErrorMisalignedAddress"}.items():
            with self.subTest(kernel):
                program = self.held(gpu_program("errors", RELEASE), kernel)
                self.assertIn(f"errors.cu:{line_of('errors.cu', f'BAD {kernel}')}", self.report("--pid", program.pid))
                self.assertEqual(program.finish(), 1, program.transcript)
                self.assertTrue(program.transcript.endswith(f"first {error}\nthen {error}\n"), program.transcript)
                self.assertEqual(program.transcript.count("attach a debugger"), 1)

    @shares_gpu
    def test_a_process_that_has_had_its_error_keeps_it_after_a_look(self):
        program = self.start(gpu_program("errors", RELEASE), "store", "after")
        program.expect("waiting")
        self.start(WARPSTUB, "report", "--pid", program.pid).finish()
        program.send("")
        program.expect("then cudaErrorIllegalAddress")

    def go_on_from_a_fault_after_an_attach(self, kernel):
        path = gpu_program("errors", RELEASE)
        program = self.start(path, kernel, "before")
        program.expect("waiting")
        gdb = self.debug(path, f"attach {program.pid}")
        program.send("")
        self.assertIn(f"errors.cu:{line_of('errors.cu', f'BAD {kernel}')}", gdb("continue"))
        ending = gdb("continue")
        program.finish()
        return ending, program.transcript

    @shares_gpu
    def test_a_process_that_is_attached_to_gets_its_error(self):
        ending, output = self.go_on_from_a_fault_after_an_attach("load")
        self.assertIn("exited with code 01", ending)
        self.assertIn("first cudaErrorIllegalAddress\nthen cudaErrorIllegalAddress", output)

    @shares_gpu
    def test_one_whose_warp_is_in_the_drivers_code_is_ended_and_never_sees_success(self):
        ending, output = self.go_on_from_a_fault_after_an_attach("store")
        # Mostly the warp has run on into the fence by the time of its fault. Otherwise it can be given its error.
        if "exited with code 01" in ending:
            self.assertEqual(output, "waiting\nfirst cudaErrorIllegalAddress\nthen cudaErrorIllegalAddress\n")
        else:
            self.assertIn("cannot be given its GPU error", ending)
            self.assertEqual(output, "waiting\n")

    @shares_gpu
    def test_gdb_passes_it_on_whether_armed_or_dormant(self):
        gdb = self.debug(gpu_program("faults", RELEASE))
        for mode in ("disarm", "arm"):
            for kernel, error in ERRORS.items():
                self.assertIn("exited with code 01", gdb(f"cuda {mode}", f"run {kernel}", "continue"))
                self.stub.expect(f"{error}\n")

    @shares_gpu
    def test_pytorch(self):
        self.assertIn("index out of bounds", self.assertHandled("torch", "device-side assert triggered"))

    @shares_gpu
    def test_cupy(self):
        self.assertHandled("cupy", "illegal memory access")

    @shares_gpu
    def test_triton(self):
        self.assertHandled("triton", "illegal memory access")

    @shares_gpu
    def test_a_program_that_lingers_is_ended(self):
        self.assertRegex(
            self.report("--grace", "10", *HANDLERS, "cupy", "linger"), r"(?s)handled.*10 s after the fault"
        )

    @shares_gpu
    def test_a_later_fault_of_a_process_that_was_looked_at(self):
        program = self.start(gpu_program("errors", RELEASE), "store", "before")
        program.expect("waiting")
        self.report("--pid", program.pid, status=0)
        program.send("")
        self.assertEqual(program.finish(), 1, program.transcript)
        self.assertIn("first cudaErrorIllegalAddress", program.transcript)
