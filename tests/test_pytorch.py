"""Real PyTorch ranks over gloo: on this machine, on a Slurm cluster, and sharing a GPU."""

import json
import sys

from .harness import PROGRAMS, conda_program, gpu_program, group, line_of, needs_gpu, shares_gpu
from .test_jobs import Job, run_in_cluster

TRAINING = PROGRAMS / "python/training.py"
TORCHRUN = ("-m", "torch.distributed.run")


class Training(Job):
    def assertWaitsForRankOne(self, look, folder, ranks):
        """Checks a report on training.py, and that the job then comes to the right sum."""
        # A debug build takes seconds to read the symbols of PyTorch.
        look = [*look, "--deadline=30"]
        others = "0,2" if ranks == 3 else f"0,2-{ranks - 1}"
        loading = r"ranks 1\n.*\n? +load_data at training.py"
        waiting = rf"ranks {others}\n.*\n +exchange at training.py:{line_of('training.py', 'dist.all_reduce')}\n"
        self.assertRegex(text := self.report(*look), "^State of rank 1,")
        self.assertRegex(text, loading)
        self.assertRegex(text, waiting)
        processes = json.loads(self.report(*look, "--json"))["processes"]
        self.assertEqual([process["rank"] for process in processes], list(range(ranks)))
        (folder / "go").touch()
        expected = [str(sum(range(ranks)))] * ranks
        self.wait_until(lambda: [path.read_text() for path in folder.glob("total.*")] == expected)


@group("pytorch")
class OnCpu(Training):
    def test_spawned_workers(self):
        folder = self.folder()
        job = self.start_job(conda_program("pytorch", "python"), TRAINING, folder, "spawn", ranks=3)
        self.assertWaitsForRankOne(["--here", "--match", folder], folder, 3)
        self.assertEqual(job.finish(), 0)

    @group("slurm")
    def test_inside_a_cluster(self):
        run_in_cluster(self, "tests.cluster.PyTorch", f"PYTHON_WITH_TORCH={conda_program('pytorch', 'python')}")


@needs_gpu
class SharingOneGpu(Job):
    """Rank 1 of three goes wrong in a kernel, and the others wait for it on the host."""

    def torchrun(self):
        self.work = self.folder()
        return [sys.executable, *TORCHRUN, "--standalone", "--nproc-per-node=3"]

    def cuda(self, fate):
        return [*self.torchrun(), "--no-python", gpu_program("odd_rank", ["-O3", "-lineinfo"]), self.work, fate]

    def pytorch(self, fate):
        return [*self.torchrun(), TRAINING, self.work, fate]

    def check_fault(self, command, source, line):
        text = self.report("--", *command, status=1)
        self.assertEqual(text.count("GPU fault in"), 1, text)
        self.assertRegex(text, rf"(?s)GPU fault in rank 1,.*GPU stack +gather at {source}:{line_of(source, line)}\n")

    def assertNamesTheHang(self, text, source, line):
        self.assertRegex(
            text, rf"State of rank 1,.*\n.*\n(.*\n)? +Warps .* await_peer at {source}:{line_of(source, line)}\n"
        )
        self.assertRegex(text, r"GPU stacks\n  ranks 1\n    await_peer<<<(.*\n)+  ranks 0,2\n    no kernel is running")

    def check_hang(self, command, source, line):
        self.start_job(*command, ranks=3)
        self.assertNamesTheHang(self.report("--here", "--match", self.work), source, line)
        pids = [
            found["pid"] for found in json.loads(self.report("--here", "--match", self.work, "--json"))["processes"]
        ]
        self.assertNamesTheHang(self.report("--pid", *pids), source, line)

    @shares_gpu
    def test_a_fault_in_cuda(self):
        self.check_fault(self.cuda("fault"), "odd_rank.cu", "? stride : 64")

    @shares_gpu
    def test_a_fault_in_triton(self):
        self.check_fault(self.pytorch("fault"), "rank_kernels.py", "data + stride")

    def test_a_hang_in_cuda(self):
        self.check_hang(self.cuda("hang"), "odd_rank.cu", "while (!*flag)")

    def test_a_hang_in_triton(self):
        self.check_hang(self.pytorch("hang"), "rank_kernels.py", "volatile=True")

    def test_a_hang_under_a_timeout(self):
        text = self.report("--timeout", "20", "--", *self.cuda("hang"), status=124)
        self.assertNamesTheHang(text, "odd_rank.cu", "while (!*flag)")

    @shares_gpu
    def test_a_user_of_the_gpu_is_found_with_no_rank(self):
        mark, script = self.folder(), "import ctypes; ctypes.CDLL('libcuda.so.1'); input('ready')"
        self.start_job(sys.executable, "-c", script, mark, ranks=1)
        user = self.start_job(sys.executable, "-c", f"import torch; torch.ones(1).cuda(); {script}", mark, ranks=1)
        (process,) = json.loads(self.report("--here", "--json", "--match", mark))["processes"]
        self.assertEqual((process["pid"], process["rank"], process["gpu"]["kernels"]), (user.pid, None, []))
