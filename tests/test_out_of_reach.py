"""Programs in containers, and reports that cannot read a part of a process. Those must never pass for clean ones."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from .harness import PROGRAMS, WARPSTUB, conda_program, gpu_program, group, host_program, line_of, needs_gpu, standin
from .test_jobs import Job

THREADS = """import threading, time
def doze(): print("ready", flush=True); time.sleep(60)
threading.Thread(target=doze).start()
time.sleep(60)
"""
# Each container has its own mounts, and these namespaces.
AS_DOCKER, AS_APPTAINER = ("--pid", "--net", "--ipc"), ()
DRIVER_MAPS = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"


class Reach(Job):
    def setUp(self):
        # Other tests have ranks too, so each command line carries this.
        self.work = self.folder()

    def container(self, namespaces=AS_DOCKER):
        return [PROGRAMS / "container", self.work, *namespaces, "--"]

    def start_container(self, *command, namespaces=AS_DOCKER, rank=0):
        job = self.start("env", f"RANK={rank}", *self.container(namespaces), *command)
        # unshare ignores SIGTERM.
        self.addCleanup(job.child.kill)
        return job

    def here(self, status=0):
        return json.loads(self.report("--here", "--json", "--match", self.work, status=status))["processes"]

    def assertUnread(self, pid, part, label, *phrases):
        """Checks the text, the JSON, a merged report and the exit status of each."""
        text = self.report("--pid", pid, status=1)
        self.assertRegex(text, rf"\nIncomplete\n  {label} +not read in ")
        self.assertNotIn("not in use", text)
        self.report("--pid", pid, "--json", "-o", self.work / "saved", status=1)
        (process,) = json.loads((self.work / "saved").read_text())["processes"]
        (unread,) = process["unread"]
        self.assertEqual((unread["part"], process["problems"]), (part, [unread["reason"]]))
        merged = self.report("--merge", self.work / "saved", self.work / "saved", status=1)
        for phrase in phrases:
            for place in (text, unread["reason"], merged.partition("Incomplete")[2]):
                self.assertIn(phrase, place)
        return process


@group("container")
class Containers(Reach):
    def standin_command(self, fate, has_debugger=True):
        """The program and its driver are where only the container finds them."""
        program, variables = standin(fate=fate)
        shutil.copy(program, self.work)
        shutil.copy(Path(variables["LD_LIBRARY_PATH"], "libcuda.so.1"), self.work)
        if has_debugger:
            (self.work / "libcudadebugger.so.1").symlink_to("libcuda.so.1")
        self.pretend_driver()
        variables |= {"LD_LIBRARY_PATH": "/image"}
        return ["env", *(f"{name}={value}" for name, value in variables.items()), "/image/bitreverse", self.work]

    def test_python_stacks(self):
        self.start_container(sys.executable, "-c", THREADS, self.work, rank=4).expect("ready")
        (process,) = self.here()
        innermost = [thread["python"][0]["function"] for thread in process["threads"]]
        self.assertEqual((process["rank"], innermost, process["unread"]), (4, ["<module>", "doze"], []))

    def test_a_hung_kernel(self):
        self.check_hang(AS_DOCKER)

    def test_a_hung_kernel_where_only_the_files_are_apart(self):
        self.check_hang(AS_APPTAINER)

    def check_hang(self, namespaces):
        self.start_container(*self.standin_command("hang"), namespaces=namespaces).expect("launched")
        (process,) = self.here()
        self.assertEqual([kernel["name"] for kernel in process["gpu"]["kernels"]], ["bitreverse"])
        (main,) = (frame for frame in process["threads"][0]["native"] if frame["function"] == "main")
        self.assertEqual(main["line"], line_of("bitreverse.cu", "cudaDeviceSync"))

    def test_a_fault_under_report(self):
        text = self.report("--grace=0", "--", *self.container(), *self.standin_command("fault"), status=1)
        self.assertRegex(text, r"(?s)GPU fault in.*Warp Illegal Address.*bitreverse at bitreverse.cu")

    def test_an_image_without_the_debugger_library(self):
        self.start_container(*self.standin_command("hang", has_debugger=False)).expect("launched")
        (process,) = self.here(status=1)
        self.assertUnread(process["pid"], "gpu", "GPU", "libcudadebugger", "mount it from the host")

    def test_a_fault_that_cannot_be_read(self):
        command = [*self.container(), *self.standin_command("fault", has_debugger=False)]
        text = self.report("--", *command, status=1)
        self.assertRegex(text, r"(?s)GPU fault that cannot be read.*mount it from the host.*Incomplete\n  GPU ")
        self.assertNotIn("no GPU fault was seen", text)

    def test_a_container_that_cannot_be_entered(self):
        job = self.start_container(*self.standin_command("hang"))
        job.expect("launched")
        (process,) = self.here()
        self.prefix = [host_program("refuse"), "setns"]
        self.assertUnread(process["pid"], "gpu", "GPU", "cannot be entered", "as root, or inside the container")
        self.prefix = ()
        self.assertEqual(self.here()[0]["gpu"]["kernels"][0]["name"], "bitreverse")

    def test_a_dump_needs_a_folder_that_is_shared(self):
        self.start_container(*self.standin_command("hang")).expect("launched")
        gdb = self.debug("", f"attach {self.here()[0]['pid']}")
        self.assertIn("does not have that folder", gdb(f"cuda dump {self.work}/dump"))
        self.assertFalse((self.work / "dump").exists())

    def test_yama_refuses_the_attach(self):
        """The refusal and the setting are imitated, since a test must not change the machine's own."""
        self.start_job("env", "RANK=2", sys.executable, "-c", THREADS, self.work, ranks=1)
        setting = (
            'mount -t tmpfs none /proc/sys/kernel; cd /proc/sys/kernel; mkdir yama; echo 1 >yama/ptrace_scope; "$@"'
        )
        under_yama = [
            "unshare",
            "--map-root-user",
            "--mount",
            "sh",
            "-ec",
            setting,
            "sh",
            host_program("refuse"),
            "ptrace",
        ]
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0:
            under_yama.remove("--map-root-user")
        for options, heading in [([], "No answer"), (["--json"], '"missing":[{')]:
            report = self.start(*under_yama, WARPSTUB, "report", "--here", "--match", self.work, *options)
            self.assertEqual(report.finish(), 1)
            self.assertIn(heading, report.transcript)
            self.assertRegex(report.transcript, r"rank\D+2.*`sysctl kernel.yama.ptrace_scope=0`")


class Unread(Reach):
    def test_a_driver_that_was_upgraded_under_the_job(self):
        program, variables = standin(fate="hang")
        shutil.copy(Path(variables["LD_LIBRARY_PATH"], "libcuda.so.1"), self.work)
        variables |= {"LD_LIBRARY_PATH": self.work}
        job = self.start("env", *(f"{name}={value}" for name, value in variables.items()), program)
        job.expect("launched")
        (self.work / "libcuda.so.1").unlink()
        self.pretend_driver()
        self.assertUnread(job.pid, "gpu", "GPU", "removed or upgraded", "start the job again")

    def test_a_library_of_python_that_is_not_running_is_no_gap(self):
        library = host_program("jitted", "-shared", "-fPIC")
        shutil.copy(library, self.work / "libpython3.11.so")
        job = self.start("env", f"LD_PRELOAD={self.work}/libpython3.11.so", "sh", "-c", "echo ready; read line")
        job.expect("ready")
        self.assertRegex(self.report("--pid", job.pid), "GPU +not in use")

    @group("free-threaded")
    def test_free_threaded_python(self):
        job = self.start_job(conda_program("free-threaded", "python"), "-c", THREADS, ranks=1)
        process = self.assertUnread(job.pid, "python", "Python", "free-threaded", "faulthandler")
        self.assertIn("Py_RunMain", [frame["function"] for frame in process["threads"][0]["native"]])
        self.assertIsNone(job.child.poll())


@needs_gpu
@group("container")
class ContainersOnGpu(Reach):
    def command(self, *arguments):
        """The driver's library is at a path that only the container has."""
        shutil.copy(gpu_program("flow"), self.work)
        listing = subprocess.run([sys.executable, "-c", DRIVER_MAPS], capture_output=True, text=True, check=True).stdout
        (libcuda,) = {Path(line.split()[-1]) for line in listing.splitlines() if "/libcuda.so" in line}
        for library in ("libcuda.so.1", "libcudadebugger.so.1"):
            shutil.copy(libcuda.with_name(library), self.work)
        return ["env", "LD_LIBRARY_PATH=/image", "/image/flow", *arguments, "1", self.work]

    def test_a_hung_kernel(self):
        self.check_hang(AS_DOCKER)

    def test_a_hung_kernel_where_only_the_files_are_apart(self):
        self.check_hang(AS_APPTAINER)

    def check_hang(self, namespaces):
        self.start_container(*self.command("endless"), namespaces=namespaces).expect("launched")
        for _ in range(2):
            text = self.report("--here", "--match", self.work)
            self.assertIn(f"spinning in endless at flow.cu:{line_of('flow.cu', 'while (!out[0])')}", text)

    def test_a_fault_under_report(self):
        text = self.report("--", *self.container(), *self.command("wild"), status=1)
        self.assertIn(f"wild at flow.cu:{line_of('flow.cu', 'out[at] = 1')}", text)
        self.assertIn("cudaErrorIllegalAddress", text)
