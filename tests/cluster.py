"""tests.test_jobs runs these tests on the head node of the cluster that scripts/slurm-cluster makes."""

import subprocess
import sys

from .harness import WARPSTUB
from .test_jobs import Job

SCRIPT = """import os, time
def exchange(): time.sleep(200)
def load_data(): time.sleep(200)
print("ready", flush=True)
(load_data if os.environ["SLURM_PROCID"] == "3" else exchange)()
"""


def output_of(command):
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


class Cluster(Job):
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
