"""tests.test_jobs and tests.test_pytorch run these tests on the head node of scripts/slurm-cluster."""

import json
import os
import shutil
import subprocess
import sys

from .harness import WARPSTUB
from .test_jobs import Job
from .test_pytorch import TORCHRUN, TRAINING, Training

SCRIPT = """import os, time
def exchange(): time.sleep(200)
def load_data(): time.sleep(200)
print("ready", flush=True)
(load_data if os.environ["SLURM_PROCID"] == "3" else exchange)()
"""


def output_of(command):
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


class Batch(Job):
    def submit(self, script, *options, ranks, folder=None):
        """Starts a batch job in which `rank` is a command that waits, and returns its id once the ranks are there."""
        folder = folder or self.folder()
        (folder / "rank").write_text(f"#!/bin/sh\nmktemp {folder}/ready.XXXXXX\nexec sleep 200\n")
        (folder / "rank").chmod(0o755)
        command = ["sbatch", "--parsable", "--output=/dev/null", *options]
        text = f"#!/bin/sh\n{script}\n".replace("@RANK", str(folder / "rank"))
        job = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout.strip()
        self.addCleanup(self.wait_until, lambda: not output_of("squeue --noheader"))
        self.addCleanup(output_of, f"scancel {job}")
        self.wait_until(lambda: len(list(folder.glob("ready.*"))) == ranks)
        return job


class PyTorch(Batch, Training):
    def check(self, launch, *options):
        folder = self.folder()
        torchrun = " ".join([os.environ["PYTHON_WITH_TORCH"], *TORCHRUN])
        script = f"{launch.replace('torchrun', torchrun)} {TRAINING} {folder}"
        job = self.submit(script, *options, ranks=3, folder=folder)
        self.assertWaitsForRankOne(["--slurm-job", job], folder, 3)

    def test_torchrun_in_the_batch_script(self):
        self.check("torchrun --standalone --nproc-per-node=3")

    def test_torchrun_on_each_node(self):
        place = "--nnodes=3 --node-rank=$SLURM_NODEID --master-addr=node1"
        self.check(f"""srun sh -c 'exec torchrun {place} "$@"' sh""", "-N3")


class Cluster(Batch):
    def ranks_of(self, job):
        report = json.loads(self.report("--slurm-job", job, "--json"))
        self.assertEqual({process["command"] for process in report["processes"]}, {"sleep 200"})
        return sorted(process["rank"] for process in report["processes"])

    def test_an_array_whose_script_starts_its_own_ranks(self):
        job = self.submit("RANK=$SLURM_ARRAY_TASK_ID @RANK & RANK=9 @RANK & wait", "--array=4-5", ranks=4)
        self.assertEqual(self.ranks_of(f"{job}_4"), [4, 9])
        self.assertEqual(self.ranks_of(job), [4, 5, 9, 9])

    def test_several_steps_and_the_callers_variables(self):
        job = self.submit("srun --overlap -n2 @RANK & srun --overlap -n2 @RANK & wait", "-n2", ranks=4)
        self.environment = {
            "SLURM_LABELIO": "1",
            "SRUN_CPUS_PER_TASK": "64",
            "SLURM_JOB_ID": "999",
            "SQUEUE_PARTITION": "other",
        }
        self.assertEqual(self.ranks_of(job), [0, 0, 1, 1])

    def test_a_heterogeneous_job(self):
        job = self.submit("srun @RANK : @RANK", "-n1", "-wnode1", ":", "-n2", "-wnode2", ranks=3)
        self.assertEqual(self.ranks_of(job), [0, 1, 2])
        self.assertEqual(self.ranks_of(f"{job}+1"), [1, 2])

    def test_odd_words_pass_through_srun_and_ssh(self):
        folder, odd = self.folder(), "-a  b : '\"\\ * %j $(touch ran)\n`touch ran` é"
        waiting = [sys.executable, "-c", "import time; print('ready', flush=True); time.sleep(200)"]
        script = ["sh", "-c", 'word=$1; shift; [ $SLURM_PROCID = 1 ] || word=; exec "$@" "$word"', "sh"]
        odd = odd.replace("ran", f"{folder}/ran")
        step = self.start_job("srun", "-n2", "-wnode1", *script, odd, *waiting, ranks=2)
        job = output_of("squeue --noheader --format=%i").strip()
        # srun is also given the path of warpstub itself.
        copy = shutil.copy(WARPSTUB, folder / "caf\udce9 $(false) '\"")
        for way in (["--slurm-job", job], ["--hosts", "node1"]):
            report = self.start(copy, "report", "--json", f"--match={odd}", *way)
            self.assertEqual(report.finish(), 0, report.transcript)
            self.assertEqual([process["rank"] for process in json.loads(report.transcript)["processes"]], [1])
        self.assertFalse((folder / "ran").exists())
        output_of(f"scancel {job}")
        step.finish()
        self.wait_until(lambda: not output_of("squeue --noheader"))

    # This comes last by its name, since it takes a node down.
    def test_six_ranks_on_three_nodes(self):
        folder = self.folder()
        self.start_job(
            "srun",
            "-N3",
            "--ntasks-per-node=2",
            WARPSTUB,
            "rank",
            "--job",
            folder,
            sys.executable,
            "-c",
            SCRIPT,
            ranks=6,
        )
        job = output_of("squeue --noheader --format=%i").strip()
        ways = [["--slurm-job", job], ["--hosts", "node1,node2,node3"]]
        for way in ways:
            with self.subTest(way[0]):
                merged = r"(?s)^State of rank 3, process \d+ on node2.*ranks 3\n.*load_data.*ranks 0-2,4-5\n.*exchange"
                self.assertRegex(self.report(*way), merged)

        with self.subTest("ranks of two nodes in one gdb"):
            gdb = self.open_ranks(folder, "0,5")
            self.assertIn("Inferior 2 is rank 5", gdb.transcript)
            for inferior, rank in [(1, 0), (2, 5)]:
                gdb(f"inferior {inferior}")
                self.assertIn(f'"{rank}"', gdb.value('(char *) getenv("SLURM_PROCID")'))
            gdb.begin("quit")
            gdb.finish()

        output_of("ip link set node3 down")
        for way in ways:
            with self.subTest(f"{way[0]} with a dead node"):
                text = self.report(*way, "--deadline", "3", status=1)
                self.assertRegex(text, r"(?s)No answer\n +Node +node3: \S.*ranks 3\n.*ranks 0-2\n")
        self.assertRefuses(["report", "--slurm-job", "999"], "job")
