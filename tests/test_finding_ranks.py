"""Which processes `warpstub report --here` takes for a job's workers."""

import json
import sys

from .harness import PROGRAMS, standin
from .test_jobs import Job

# As the setproctitle library does, this moves the variables and writes over the place where they were.
RETITLED = """import ctypes, os, time
start, end = map(int, open("/proc/self/stat").read().split()[49:51])
for name, value in os.environ.items():
    os.putenv(name, value)
ctypes.memset(start, 0, end - start)
assert b"RANK" not in open("/proc/self/environ", "rb").read()
print("ready", flush=True)
time.sleep(60)
"""
WAITING = "import time; print('ready', flush=True); time.sleep(60)"


class Here(Job):
    def setUp(self):
        # Other tests have ranks too, so each command line carries this.
        self.mark = self.folder()

    def python(self, script, *variables):
        return self.start_job("env", *variables, sys.executable, "-c", script, self.mark, ranks=1).pid

    def found(self):
        report = json.loads(self.report("--here", "--json", "--match", self.mark))
        return {process["pid"]: process["rank"] for process in report["processes"]}

    def test_a_changed_title_and_a_rank_that_is_set_late(self):
        retitled = self.python(RETITLED, "RANK=3")
        late = self.python(f"import os; os.environ['RANK'] = '4'; {WAITING}")
        self.python(WAITING)
        self.assertEqual(self.found(), {retitled: 3, late: 4})

    def test_launches_that_use_the_same_numbers(self):
        launches = [
            ["SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_PROCID=0"],
            ["SLURM_JOB_ID=7", "SLURM_STEP_ID=1", "SLURM_PROCID=0"],
            ["PMI_RANK=0"],
            ["RANK=0", "TORCHELASTIC_ERROR_FILE=/first/0/error.json"],
            ["RANK=0", "TORCHELASTIC_ERROR_FILE=/second/0/error.json"],
        ]
        expected = {self.python(WAITING, *variables): 0 for variables in launches}
        self.python(WAITING, "SLURM_JOB_ID=7", "SLURM_PROCID=0")
        self.assertEqual(self.found(), expected)

    def test_spawned_workers_have_their_index(self):
        launcher = self.mark / "torch/multiprocessing/spawn.py"
        launcher.parent.mkdir(parents=True)
        launcher.write_text((PROGRAMS / "python/spawn.py").read_text())
        job = self.start("env", "SLURM_PROCID=5", sys.executable, launcher)
        workers = [job.expect(r"worker (\d) is (\d+)\n") for _ in range(2)]
        self.assertEqual(self.found(), {int(worker[2]): int(worker[1]) for worker in workers})
        job.send("")
        self.assertEqual(job.finish(), 0)

    def test_a_gpu_process_with_no_rank(self):
        program, self.environment = standin(fate="hang")
        (self.mark / "server").symlink_to(program)
        server = self.start(self.mark / "server")
        server.expect("launched")
        self.assertEqual(self.found(), {server.pid: None})
        rank = self.python(WAITING, "RANK=0")
        self.assertEqual(self.found(), {server.pid: None, rank: 0})


class Hosts(Job):
    def test_a_banner_is_not_the_reason(self):
        ssh = self.folder() / "ssh"
        self.environment = {"PATH": str(ssh.parent)}
        for reason in ("me@far: Permission denied (publickey).", "warpstub: no rank of yours is running on far"):
            ssh.write_text(f"#!/bin/sh\nprintf '%s\\r\\n' '*** Welcome ***' '' '{reason}' '' >&2\nexit 255\n")
            ssh.chmod(0o755)
            (missing,) = json.loads(self.report("--hosts", "far", "--json", status=1))["missing"]
            self.assertEqual(missing["reason"], reason)
