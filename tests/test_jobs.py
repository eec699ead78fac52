"""Jobs under real launchers. scripts/slurm-cluster needs root or sudo."""

import json
import os
import re
import subprocess
import sys
import time

from .harness import ROOT, WARPSTUB, Case, Gdb, gpu_program, group, mpi_program, needs_gpu, standin
from .test_remote import AS_ROOT
from .test_walkthrough import FIRST_CALL, STORE


class Job(Case):
    # These words come before each `warpstub report`.
    prefix = ()

    def start_job(self, *command, ranks):
        job = self.start(*command)
        for _ in range(ranks):
            job.expect("ready")
        return job

    def report(self, *arguments, status=0):
        process = self.start(*self.prefix, WARPSTUB, "report", *arguments)
        self.assertEqual(process.finish(), status, process.transcript)
        return process.transcript

    def open_ranks(self, folder, ranks):
        gdb = self.start(WARPSTUB, "gdb", "--job", folder, "--ranks", ranks, "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        return gdb


@group("mpi")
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
        # On a busy machine the ranks can take many seconds to get through MPI_Init.
        self.report("--timeout", "18", "--json", "-o", report, *self.MPIRUN, *self.program, status=124)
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


class OnStandin(Job):
    def two_ranks(self, fate, *options, ready):
        work, (program, self.environment) = self.folder(), standin(fate=fate)
        for rank in range(2):
            self.start("env", f"RANK={rank}", WARPSTUB, "rank", "--job", work, *options, program).expect(ready)
        return self.open_ranks(work, "0-1")

    def test_the_kernels_of_two_ranks_are_in_one_gdb(self):
        gdb = self.two_ranks("hang", ready="launched")
        for inferior in (1, 2):
            gdb(f"inferior {inferior}", f"cuda thread {165 + inferior}")
            self.assertEqual((gdb.functions(), gdb.value("threadIdx.x")), (["bitreverse"], str(165 + inferior)))
        threads = gdb("set cuda all_warps on", "info threads")
        self.assertEqual((threads.count("(block (0,0,0)"), threads.count("(running)")), (2 + 8, 0))
        gdb.begin("continue")
        gdb.expect("Continuing")
        time.sleep(1)
        self.assertIn("SIGINT", gdb.interrupt())
        self.assertNotIn("(running)", gdb("info threads"))
        gdb.begin("quit")
        self.assertEqual(gdb.finish(), 0)

    def test_a_rank_has_faulted_before_gdb_comes(self):
        work, (program, self.environment) = self.folder(), standin()
        for rank, fate in enumerate(["hang", "fault"]):
            variables = [f"RANK={rank}", f"CUDA_STANDIN_FATE={fate}", "CUDA_DEVICE_WAITS_ON_EXCEPTION=1"]
            self.start("env", *variables, WARPSTUB, "rank", "--job", work, program).expect("launched")
        gdb = self.open_ranks(work, "0-1")
        self.assertRegex(gdb.transcript, r"(?s)is rank 1.*Warp Illegal Address in bitreverse at bitreverse.cu")
        self.assertEqual(gdb.transcript.count("Warp Illegal Address"), 1, gdb.transcript)
        gdb("inferior 2")
        self.assertEqual(self.rows(gdb("info cuda kernels"))[0]["BlockDim"], "(256,1,1)")

    def test_two_ranks_stop_and_step_in_their_kernels(self):
        gdb = self.two_ranks("", "--wait", "0-1", ready="waits for")
        gdb(f"break bitreverse.cu:{FIRST_CALL}")
        stopped = set()
        for _ in range(2):
            # One rank may end before the other has come that far.
            if "exited normally" in (stop := gdb("continue")):
                stop = gdb(f"inferior {3 - int(min(stopped))}", "continue")
            self.assertIn("hit Breakpoint 1", stop)
            stopped.add(gdb.value("$_inferior"))
            gdb("cuda thread 170")
            self.assertEqual((gdb.line(), gdb.value("value")), (FIRST_CALL, "170"))
            gdb("with scheduler-locking on -- next")
            self.assertEqual((gdb.line(), gdb.value("threadIdx.x")), (FIRST_CALL + 1, "170"))
        self.assertEqual(stopped, {"1", "2"})


@needs_gpu
class OnGpu(Job):
    def torchrun(self, ranks, *arguments):
        self.work = self.folder()
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
        return self.start(*launcher, "--no-python", WARPSTUB, "rank", "--job", self.work, *arguments)

    def test_the_kernels_of_two_ranks_are_in_one_gdb(self):
        job = self.torchrun(2, gpu_program("flow"), "endless")
        job.expect("(?s)launched.*launched")
        gdb = self.open_ranks(self.work, "0-1")
        for inferior in (1, 2):
            gdb(f"inferior {inferior}", f"cuda thread {30 + inferior}")
            self.assertEqual((gdb.functions(), gdb.value("threadIdx.x")), (["endless"], str(30 + inferior)))
            gdb(f"set var out[0] = {10 * inferior}")
        gdb.begin("quit")
        self.assertEqual((gdb.finish(), job.finish()), (0, 0), job.transcript)
        self.assertCountEqual(re.findall(r"cudaSuccess: (\d+)", job.transcript), ["10", "20"])

    def test_one_rank_stops_in_its_kernel(self):
        job = self.torchrun(3, "--wait", "1", gpu_program("bitreverse"))
        job.expect("rank 1 waits for")
        gdb = self.open_ranks(self.work, "1")
        gdb(f"break bitreverse.cu:{STORE} if index == 3", "continue")
        self.assertValues(gdb, {"threadIdx.x": "3", "value": "192"})
        self.assertIn("exited normally", gdb("delete", "continue"))
        gdb.begin("quit")
        self.assertEqual((gdb.finish(), job.finish()), (0, 0), job.transcript)


def run_in_cluster(case, name, *variables):
    path = f"PATH={WARPSTUB.parent}:{os.environ['PATH']}"
    environment = ["env", path, f"WARPSTUB={WARPSTUB}", "PYTHONDONTWRITEBYTECODE=1", *variables]
    inner = [ROOT / "scripts/slurm-cluster", sys.executable, "-m", "unittest", name]
    result = subprocess.run([*AS_ROOT, *environment, *inner], cwd=ROOT, capture_output=True, text=True, timeout=400)
    case.assertEqual(result.returncode, 0, result.stderr)
    case.assertRegex(result.stderr, r"Ran [1-9]")


@group("slurm")
class Slurm(Case):
    def test_inside_a_cluster(self):
        run_in_cluster(self, "tests.cluster.Cluster")
