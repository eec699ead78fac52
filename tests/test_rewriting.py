"""With a real GPU: the error barriers catch a kernel's last store, and change nothing that users see."""

import os
import re
import subprocess
import sys

from .harness import PROGRAMS, WARPSTUB, gpu_program, line_of, needs_gpu, shares_gpu
from .test_report import RELEASE, Reports

# A lost store depends on timing, so a thorough check repeats each case.
RUNS = int(os.environ.get("WARPSTUB_TEST_RUNS", 1))
FAR, COUNT = 1 << 34, 1 << 20
STRAY, OVERRUN = line_of("endings.cu", "* distance]"), line_of("endings.cu", "] = 7")


@needs_gpu
class LastStores(Reports):
    def check(self, program, case, line, culprit=None, distance=0):
        """Checks `report` and `gdb`. With no culprit, many threads are at fault."""
        for _ in range(RUNS):
            fault, arguments = self.fault(program, case)
            thread = fault["block"][0] * 256 + fault["thread"][0]
            self.assertEqual((fault["frames"][0]["line"], thread), (line, culprit or max(thread, COUNT)))
            self.assertEqual(int(fault["access"]["address"], 16), int(arguments[0], 16) + 4 * (thread + distance))
            self.assertIn("status 700", self.output)

            text = self.in_gdb(program, case)
            cells = int(re.search(r"cells at (\w+)", text)[1], 16)
            thread = int(re.search(r"\$1 = (\d+)", text)[1])
            self.assertEqual(thread, culprit or max(thread, COUNT))
            self.assertRegex(text, rf"(?s)endings.cu:{line}\b.*{cells + 4 * (thread + distance):#x}.*status 700")

    def in_gdb(self, *command):
        commands = ["run", "print blockIdx.x * 256 + threadIdx.x", "continue"]
        options = ["-batch", "-nx", *(word for command in commands for word in ("-ex", command))]
        gdb = self.start(WARPSTUB, "gdb", *command, "--", *options)
        gdb.finish()
        return gdb.transcript

    @shares_gpu
    def test_a_small_grid(self):
        self.check(gpu_program("endings", RELEASE), "small", STRAY, 77, FAR)

    @shares_gpu
    def test_the_first_block_of_many(self):
        self.check(gpu_program("endings", RELEASE), "early", STRAY, 77, FAR)

    @shares_gpu
    def test_the_last_block_of_many(self):
        self.check(gpu_program("endings", RELEASE), "late", STRAY, COUNT - 5, FAR)

    @shares_gpu
    def test_a_huge_overrun(self):
        self.check(gpu_program("endings", RELEASE), "huge", OVERRUN)

    @shares_gpu
    def test_a_large_overrun(self):
        self.check(gpu_program("endings", RELEASE), "large", OVERRUN)

    @shares_gpu
    def test_a_graph(self):
        self.check(gpu_program("endings", RELEASE), "graph", STRAY, 77, FAR)

    @shares_gpu
    def test_ptx_that_the_driver_compiles(self):
        self.check(gpu_program("endings", RELEASE, "compute_80"), "small", STRAY, 77, FAR)

    @shares_gpu
    def test_a_store_under_inlined_calls(self):
        program, line = gpu_program("last_store", RELEASE), line_of("last_store.cu", "p[i] = v")
        for _ in range(RUNS):
            fault, arguments = self.fault(program)
            self.assertEqual(
                (fault["frames"][0]["line"], fault["block"], fault["thread"]), (line, [2, 0, 0], [45, 0, 0])
            )
            self.assertEqual(int(fault["access"]["address"], 16), int(arguments[0], 16) + 4 * ((1 << 36) + 45))
            self.assertRegex(self.in_gdb(program), rf"(?s)last_store.cu:{line}\b.*\$1 = {2 * 256 + 45}\n")

    @shares_gpu
    def test_with_rewriting_off_a_clean_report_says_what_it_can_miss(self):
        text = self.report("--rewrite=off", gpu_program("endings", RELEASE), "cooperative", status=0)
        self.assertIn("a bad store just before a kernel's end can be missed", text)


@needs_gpu
class Unchanged(Reports):
    @shares_gpu
    def test_a_cooperative_launch(self):
        report = self.json(gpu_program("endings", RELEASE), "cooperative", status=0)
        self.assertIn(f"sum {sum(((id + 300) % 2048) ** 2 for id in range(2048) if id % 3)}\n", self.output)
        self.assertEqual(report["coverage"], {"covered_kernels": 3, "uncovered": {}})

    @shares_gpu
    def test_libraries_compute_the_same_bits(self):
        command = [sys.executable, PROGRAMS / "python/digests.py"]
        alone = self.start(*command)
        coverage = self.json(*command, status=0)["coverage"]
        self.assertEqual(alone.finish(), 0, alone.transcript)
        digests = re.findall("digest .*", alone.transcript)
        self.assertEqual((len(digests), re.findall("digest .*", self.output)), (6, digests))
        self.assertEqual(coverage["uncovered"], {})

    @shares_gpu
    def test_instructions_are_the_compilers(self):
        program, dump = gpu_program("endings", RELEASE), self.folder() / "dump"
        listing = subprocess.run(
            ["cuobjdump", "-sass", "-fun", "_Z5strayPijm", program], capture_output=True, text=True
        )
        expected = re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+ )?(\w+)", listing.stdout)
        self.assertIn("EXIT", expected)
        self.report("--dump", dump, program, "small")
        for gdb in (self.debug(program, "run small"), self.open_dump(dump)):
            self.assertRegex(gdb("backtrace"), rf"stray .*endings.cu:{STRAY}\n")
            shown = re.findall(r"0x[0-9a-f]+[^:\n]*:\s+(?:@\S+ )?([A-Z]\w+)", gdb("disassemble"))
            self.assertEqual([name for name in shown if name != "NOP"], [name for name in expected if name != "NOP"])

    def test_a_recording_has_the_compilers_instructions(self):
        path = self.folder() / "recording"
        recorder = self.warpstub(
            "record", "-o", path, "--kernel", "stray", "--", gpu_program("endings", RELEASE), "small"
        )
        recorder.finish()
        gdb = self.replay(path)
        self.assertIn(f"endings.cu:{STRAY}", gdb("continue"))
        self.assertRegex(gdb("disassemble"), r"STG.*\n.*EXIT")
