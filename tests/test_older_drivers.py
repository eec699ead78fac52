"""Drivers 535 to 575, as the stand-in plays them when it is built with NVIDIA's headers of their releases."""

import re
import shutil

from .harness import ROOT, Case, gpu_program, line_of, needs_gpu, shares_gpu, standin
from .harness.build import driver_header, standin_driver
from .test_cases import Answers, program
from .test_walkthrough import AFTER_BARRIER, LAUNCH, REVERSED, at, output

# These releases have a header of their own.
RELEASES = {535: "12.2", 550: "12.4", 575: "12.9"}
# These have the minor number given. Their tables are the start of the table of 12.9.
BETWEEN = {545: 3, 555: 5, 560: 6, 565: 7, 570: 8}


class OlderDriver(Case):
    def use(self, series, fate=""):
        self.program, self.environment = standin(fate=fate)
        self.environment["LD_LIBRARY_PATH"] = str(standin_driver(RELEASES.get(series, "12.9")).parent)
        if minor := BETWEEN.get(series):
            earlier = driver_header("12.9").read_text().partition(f"/* 12.{minor + 1} Extensions */")[0]
            # The header does not say when each capability came, so some of these lack all but the first.
            capabilities = 15 if series >= 565 else 1
            slots = earlier.count("CUDBGResult (*")
            self.environment["CUDA_STANDIN_RELEASE"] = f"12.{minor}.140 {slots} {capabilities}"

    def doctor(self):
        doctor = self.warpstub("doctor")
        doctor.finish()
        return doctor.transcript

    def walk_through(self, series):
        gdb = self.debug(self.program, f"break bitreverse.cu:{AFTER_BARRIER}")
        self.assertIn(LAUNCH, gdb("run"))
        self.assertEqual(len(self.rows(gdb("info cuda warps"))), 8)
        self.assertIn("swap_bits (value=170, mask=240, shift=4)", gdb("cuda thread 170", "next", "step"))
        self.assertEqual(gdb.functions(), ["swap_bits", "bitreverse"])
        gdb("delete", f"break bitreverse.cu:{at('if (index < count)')}", "continue", "cuda thread 3")
        expected = {"count": "256", "*mine": str(REVERSED[3]), "gridDim.x": "1"}
        self.assertValues(gdb, expected | {"/x masks": "{0xf0, 0xcc, 0xaa}"})
        if series >= 550:
            self.assertEqual(gdb.value("mine == &array[3]"), "true")
        self.assertIn("exited normally", gdb("delete", "continue"))
        self.stub.expect(output())


class OnStandIn(OlderDriver):
    def test_breakpoints_steps_and_values(self):
        for series in RELEASES | BETWEEN:
            with self.subTest(series):
                self.use(series)
                self.walk_through(series)

    def test_a_fault_is_reported_after_an_attach(self):
        for series in RELEASES:
            with self.subTest(series):
                self.use(series, fate="fault")
                report = self.warpstub("report", "--grace", "0", self.program)
                self.assertEqual(report.finish(), 1)
                self.assertRegex(report.transcript, r"(?s)Warp Illegal Address.*bitreverse.cu:\d+")

    def test_a_fault_is_noticed_with_no_event_and_what_is_lacking_is_named(self):
        self.use(535, fate="fault")
        gdb = self.debug(self.program)
        self.assertIn("Warp Illegal Address", gdb("run"))
        self.assertEqual(gdb.value("threadIdx.x / 32"), "5")
        refusal = gdb(f"cuda dump {(folder := self.folder()) / 'dump'}")
        self.assertIn("a core dump of a running program needs NVIDIA driver 545 or later, and this is 535", refusal)
        self.assertEqual(list(folder.iterdir()), [])

    def test_doctor_says_what_has_not_met_hardware(self):
        self.use(535)
        self.assertRegex(self.doctor(), r"note libraries .*12\.2\.134; driver 535 .*not been tested on hardware.*dump")
        self.use(575)
        self.assertRegex(self.doctor(), r"note libraries .*12\.9\.156; driver 575 .*not been tested on hardware[^;]*\n")

    def test_a_driver_that_is_too_old_is_refused(self):
        self.use(535)
        self.environment["CUDA_STANDIN_RELEASE"] = "12.1.133"
        self.assertRegex(self.doctor(), r"FAIL libraries .*supports CUDA 12\.1; .* needs 12\.2 \(driver 535\) or later")

    def test_doctor_gives_the_version_of_the_library_that_is_loaded(self):
        folder = self.folder()
        shutil.copy(standin_driver(), folder / "libcuda.so.590.12.34")
        for name in ("libcuda.so.1", "libcudadebugger.so.1"):
            (folder / name).symlink_to("libcuda.so.590.12.34")
        self.environment = {"LD_LIBRARY_PATH": str(folder)}
        findings = self.doctor()
        self.assertRegex(findings, r"ok +libraries +libcuda 590\.12\.34 and .*interface 13\.1\.167\n")
        self.assertRegex(findings, r"ok +nvdisasm +/\S+/nvdisasm\n")

    def test_every_release_has_the_symbols_that_the_stub_needs(self):
        sources = [*ROOT.glob("stub/src/cuda/link/*.rs"), *ROOT.glob("gpu-target/src/device/live/*.rs")]
        names = {name for source in sources for name in re.findall(r'"(cudbg\w+)"', source.read_text())}
        self.assertGreater(len(names), 10)
        for release in RELEASES.values():
            self.assertEqual(names - set(re.findall(r"cudbg\w+", driver_header(release).read_text())), set(), release)


@needs_gpu
class OnGpu(OlderDriver, Answers):
    """The installed driver is asked for older revisions, which it still serves. An old driver may differ."""

    REVISIONS = ((535, "12.2.134"), (550, "12.4.142"), (575, "12.9.156"))

    def test_breakpoints_steps_and_values(self):
        self.program = gpu_program("bitreverse")
        for series, revision in self.REVISIONS:
            with self.subTest(revision):
                self.environment = {"WARPSTUB_DRIVER_INTERFACE": revision}
                self.walk_through(series)

    @shares_gpu
    def test_faults_are_explained_and_given_back(self):
        for _, revision in self.REVISIONS[:2]:
            for name, check in {"shared": self.assertIsShared, "recurse": self.assertIsRecurse}.items():
                with self.subTest(f"{name} at {revision}"):
                    self.environment = {"WARPSTUB_DRIVER_INTERFACE": revision}
                    self.examine("--", program(name))
                    check()
                    self.assertIn("result: an illegal memory access", self.output)

    @shares_gpu
    def test_a_fault_is_noticed_with_no_event(self):
        self.environment = {"WARPSTUB_DRIVER_INTERFACE": "12.2.134"}
        gdb = self.debug(gpu_program("flow"), "cuda arm")
        self.assertIn(f"flow.cu:{line_of('flow.cu', 'out[at] = 1')}", gdb("run wild"))
        self.assertIn("exited with code 01", gdb("continue"))

    def test_a_block_that_misses_a_grid_sync(self):
        self.environment = {"WARPSTUB_DRIVER_INTERFACE": "12.4.142"}
        self.examine("--timeout", "3", program("hangs"), "g", status=124)
        self.assertIsGrid()
