"""Jobs under real launchers. scripts/slurm-cluster needs root or sudo."""

import json
import os
import re
import subprocess
import sys

from .harness import ROOT, WARPSTUB, Case, Gdb, mpi_program
from .test_remote import AS_ROOT


class Job(Case):
    def start_job(self, *command, ranks):
        job = self.start(*command)
        for _ in range(ranks):
            job.expect("ready")
        return job

    def report(self, *arguments, status=0):
        process = self.start(WARPSTUB, "report", *arguments)
        self.assertEqual(process.finish(), status, process.transcript)
        return process.transcript

    def open_ranks(self, folder, ranks):
        gdb = self.start(WARPSTUB, "gdb", "--job", folder, "--ranks", ranks, "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        return gdb


class OpenMpi(Job):
    MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4", "--mca", "btl", "self,vader")

    def setUp(self):
        self.work = self.folder()
        self.hold = self.work / "hold"
        self.hold.touch()
        self.program = [mpi_program("collective"), self.hold]

    def test_the_odd_rank_comes_first_and_the_job_is_unharmed(self):
        job = self.start_job(*self.MPIRUN, "sh", "-c", '"$@"; true', "sh", *self.program, ranks=4)
        text = self.report("--here", "--match", self.hold)
        self.assertRegex(text, r"(?s)^State of rank 2,.*ranks 0-3\n.*ranks 2\n.*load_data.*ranks 0-1,3\n.*exchange")
        self.hold.unlink()
        self.assertEqual(job.finish(), 0)
        self.assertEqual(job.transcript.count("total 6"), 4)

    def test_a_whole_job_under_a_timeout(self):
        report = self.work / "report"
        self.report("--timeout", "5", "--json", "-o", report, *self.MPIRUN, *self.program, status=124)
        (tree,) = json.loads(report.read_text())["trees"]
        self.assertEqual([branch["members"] for branch in tree["roots"][0]["children"]], ["2", "0-1,3"])

    def test_chosen_ranks_are_inferiors_of_one_gdb(self):
        job = self.start_job(*self.MPIRUN, WARPSTUB, "rank", "--job", self.work, *self.program, ranks=4)
        gdb = self.open_ranks(self.work, "1-2")
        for inferior, function in [(1, "exchange"), (2, "load_data")]:
            gdb(f"inferior {inferior}", "thread 1")
            self.assertIn(function, gdb.functions())
            gdb(f"frame {gdb.functions().index('main')}")
            self.assertEqual(gdb.value("rank"), str(inferior))
        self.hold.unlink()
        self.assertIn("exchange (rank=2)", gdb("break exchange", "continue"))
        gdb.begin("quit")
        self.assertEqual((gdb.finish(), job.finish()), (0, 0))
        self.assertEqual(job.transcript.count("total 6"), 4)
        self.assertEqual(list(self.work.iterdir()), [])

    def test_a_rank_waits_at_its_start(self):
        self.hold.unlink()
        job = self.start(*self.MPIRUN, WARPSTUB, "rank", "--job", self.work, "--wait", "3", *self.program)
        job.expect("rank 3 waits for")
        gdb = self.open_ranks(self.work, "3")
        self.assertIn("exchange (rank=3)", gdb("break exchange", "continue"))
        self.assertIn("exited normally", gdb("continue"))
        gdb.begin("quit")
        self.assertEqual(job.finish(), 0)

    def test_mistakes(self):
        self.assertRefuses(["rank", "--job", self.work, "true"], "start it under mpirun")
        self.assertRefuses(["gdb", "--job", self.work, "--ranks", "7"], "rank 7 is not in", "warpstub rank")
        self.assertRefuses(["report", "--here", "--match", self.hold], "no rank of yours")


class Slurm(Case):
    def test_inside_a_cluster(self):
        variables = [
            f"PATH={WARPSTUB.parent}:{os.environ['PATH']}",
            f"WARPSTUB={WARPSTUB}",
            "PYTHONDONTWRITEBYTECODE=1",
        ]
        inner = [ROOT / "scripts/slurm-cluster", sys.executable, "-m", "unittest", "tests.cluster"]
        result = subprocess.run(
            [*AS_ROOT, "env", *variables, *inner], cwd=ROOT, capture_output=True, text=True, timeout=240
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertTrue(re.search(r"Ran [1-9]", result.stderr))
