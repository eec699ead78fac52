"""`warpstub check` with no GPU: its coverage, and its host side on a stand-in for the driver."""

import json
import re
import subprocess
import sys

from .harness import PROGRAMS, WARPSTUB, Case, line_of
from .harness.build import STANDIN, compile_to
from .test_check_on_gpu import Checks

BOUNDS = PROGRAMS / "checks/bounds.cu"


def cubin(source=BOUNDS, architecture="sm_90", *flags):
    return compile_to(
        f"{source.stem}.cubin", [source], ["nvcc", "-cubin", "-lineinfo", f"-arch={architecture}", *flags]
    )


class Coverage(Case):
    def coverage(self, *arguments):
        process = self.start(WARPSTUB, "check", "--coverage", *arguments)
        self.assertEqual(process.finish(), 0, process.transcript)
        return process.transcript

    def test_ordinary_kernels_are_covered_in_full(self):
        source = PROGRAMS / "checks/races.cu"
        for architecture in ("sm_80", "sm_90", "sm_120"):
            text = self.coverage(cubin(source, architecture))
            self.assertRegex(
                text, rf"^{architecture}: 15 kernels\n +bounds +100% of .*\n +nan +100% of .*\n +races +100% of .*\n$"
            )

    def test_the_count_is_that_of_the_compilers_accesses(self):
        listing = subprocess.run(["nvdisasm", "-c", cubin()], capture_output=True, text=True, check=True).stdout
        accesses = re.findall(
            r"\*/\s+(?!@!PT)(?:@\S+ )?(LDG|STG|LDS|STS|LDL|STL|REDG|LD|ST|LDGSTS|UBLKCP)[. ]", listing
        )
        copies = sum(name in ("LDGSTS", "UBLKCP") for name in accesses)
        self.assertIn(f"100% of {len(accesses) + copies} accesses\n", self.coverage(cubin(), "--bounds"))

    def test_what_is_left_out_has_its_reason(self):
        self.assertRegex(
            self.coverage(cubin(), "--races"), r"races +\d+\.\d% of .*\n +2 not covered: .* asynchronously\n"
        )
        unlinked = self.coverage(cubin(BOUNDS, "sm_90", "-rdc=true"), "--bounds")
        self.assertRegex(unlinked, r"bounds +0.0% of .*\n +\d+ not covered: it has not been linked")

    def test_a_file_with_no_kernels_is_refused(self):
        self.assertRefuses(["check", "--coverage", WARPSTUB.with_name("missing")], "cannot read")
        self.assertRefuses(["check", "--coverage", BOUNDS], "has no GPU code")


class Recorded(Case):
    def test_the_demo_shows_the_finding_and_opens_at_its_lane(self):
        demo = self.start(WARPSTUB, "demo", "--check", "--", "-nx", "-batch", "-ex", "bt", "-ex", "print threadIdx.x")
        self.assertEqual(demo.finish(), 0, demo.transcript)
        store, tensor, launch = (
            line_of("tensors.py", f"# {own}") for own in ("no mask", "pool allocates", "pool launches")
        )
        expected = [
            rf"Finding +4-byte store 0 bytes past a 400-byte tensor allocated at tensors.py:{tensor}\n",
            rf"Launched by pool at tensors.py:{launch}\n",
            rf"#0 .*fill .*tensors.py:{store}\n\$1 = 100\n",
        ]
        self.assertRegex(demo.transcript, "(?s)^Not live.*" + ".*".join(expected))


class OnStandin(Checks):
    def setUp(self):
        self.use_driver()
        linking = ["gcc", "-g", "-w", f"-L{self.environment['LD_LIBRARY_PATH']}", "-l:libcuda.so.1"]
        self.program = [compile_to("through_driver", [PROGRAMS / "checks/through_driver.c"], linking), cubin()]

    def use_driver(self, *flags):
        compiler = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", *flags]
        driver = compile_to("libcuda.so.1", [STANDIN / "hookable.c"], compiler)
        listing = subprocess.run(["nvdisasm", "-c", cubin()], capture_output=True, text=True, check=True).stdout
        store = re.search(r"(?s)\.text\._Z4fillPfi:.*?/\*(\w+)\*/\s+STG", listing)[1]
        self.environment = {"LD_LIBRARY_PATH": str(driver.parent), "STANDIN_STORE": store}

    def test_a_clean_run_counts_its_kernels_and_sees_its_own_parameters(self):
        text = self.text(*self.program, "fixed", status=0)
        self.assertRegex(text, r"^2 parameters\n(?s:.*)Findings +none\n +Kernels +1 of the 1 kernel launched\n")

    def test_findings_at_one_place_are_one_with_its_lines(self):
        allocation, launch, free = (
            line_of("through_driver.c", f"// {text}") for text in ("allocates", "launches", "frees")
        )
        text = self.text("--keep-going", *self.program, "past")
        self.assertEqual(text.count("Access out of bounds in fill"), 1)
        self.assertIn(
            f"4-byte store 0 bytes past a 512-byte allocation allocated at through_driver.c:{allocation}\n", text
        )
        self.assertRegex(text, rf"(?s)thread \(128,0,0\).*fill at bounds.cu:{line_of('bounds.cu', '// fill')}\n")
        self.assertRegex(text, rf"Launched by +main at through_driver.c:{launch}\n")
        (finding,) = self.check("--keep-going", *self.program, "freed")["findings"]
        self.assertEqual((finding["kind"], finding["allocation"]["freed_by"][0]["line"]), ("use_after_free", free))

    def test_python_stacks_tell_the_callers_of_one_line_apart(self):
        (finding,) = self.check("--keep-going", sys.executable, PROGRAMS / "checks/through_driver.py", cubin())[
            "findings"
        ]
        lines = [line_of("through_driver.py", text) for text in ("# allocates", "# the small one", "# overruns")]
        found = [*finding["allocation"]["allocated_by"], finding["launched_by"][1]]
        self.assertEqual([frame["line"] for frame in found], lines)

    def test_reports_of_ranks_merge_by_place(self):
        paths = [self.folder() / "report.json" for _ in range(3)]
        for rank, (path, case) in enumerate(zip(paths, ("past", "fixed", "past"), strict=True)):
            path.write_text(
                json.dumps(
                    self.check("--keep-going", "env", f"RANK={rank}", *self.program, case, status=case == "past")
                )
            )
        for form, expected in (([], "Ranks +0,2\n"), (["--html"], "<th>Ranks</th><td>0,2<")):
            merged = self.start(WARPSTUB, "report", *form, "--merge", *paths)
            self.assertEqual(merged.finish(), 1)
            self.assertRegex(merged.transcript, f"(?s){expected}.*3 of the 3 kernels launched")

    def test_kernels_and_launches_can_be_left_out(self):
        text = self.text("--skip-kernel", "f*ll", *self.program, "past", status=0)
        self.assertRegex(
            text, r"0 of the 1 kernel launched\n +Not checked +1 kernel \(fill\): the options leave it out"
        )
        self.text("--keep-going", "--start-after", "3", *self.program, "past", status=0)
        self.text("--keep-going", "--start-after", "2", *self.program, "past")
        self.assertRegex(self.text("--kernel", "flil", *self.program, "past"), r"no kernel is named `flil`.*\n  fill\n")

    def test_checks_that_cannot_start_do_not_pass_for_a_clean_run(self):
        self.use_driver("-DOLD")
        self.assertRegex(self.text(*self.program, "past"), r"2 parameters\n(?s:.*)Problem +.* need driver 550 or later")
        self.assertRefuses(["--rewrite=off", "--check", ":0", "true"], "--check cannot work")
