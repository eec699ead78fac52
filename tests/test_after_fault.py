"""With a real GPU: a program gets its error after warpstub has looked at the fault."""

import re
import sys

from .harness import PROGRAMS, WARPSTUB, gpu_program, needs_gpu, shares_gpu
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
                alone.expect(f"{error}\n")
                text = self.report(program, kernel)
                self.assertTrue(text.endswith(f"{error}\n"), text)
                self.assertNotIn("attach a debugger", text)
                self.assertEqual(*(re.findall(".*Assertion `.*", output) for output in (text, alone.transcript)))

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
        program = self.start(gpu_program("flow"), "late")
        program.expect("started")
        self.start(WARPSTUB, "report", "--pid", program.pid).finish()
        program.expect("cudaErrorIllegalAddress")
