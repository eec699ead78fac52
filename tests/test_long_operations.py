"""An operation that can take minutes shows its progress, and Ctrl-C ends it with nothing left behind."""

import os
import signal
import subprocess

from .harness import WARPSTUB, Case, Gdb, gpu_program, group, host_program, needs_gpu, standin

PROGRESS = r"riting the GPU core dump: [1-9]\d* MB"


class Dumping:
    """`self.stopped()` is a gdb in a kernel whose full dump takes minutes."""

    def test_ctrl_c_cancels_a_dump_and_keeps_the_earlier_file(self):
        gdb, folder = self.stopped(), self.folder()
        (path := folder / "dump").write_text("earlier")
        for goes_on_at_once in (True, False):
            gdb.begin(f"cuda dump {path}")
            gdb.expect(PROGRESS)
            self.assertIn("Quit", gdb.interrupt())
            if not goes_on_at_once:
                self.wait_until(lambda: list(folder.iterdir()) == [path])
            self.assertIn(f"Cancelled the GPU core dump {path}", gdb("cuda kernel"))
            self.assertEqual((list(folder.iterdir()), path.read_text()), ([path], "earlier"))
            self.assertIn("thread (3,0,0)", gdb("cuda thread 3"))
        self.assertIn("Wrote the GPU core dump", gdb(f"cuda dump light {path}"))
        self.assertGreater(path.stat().st_size, len("earlier"))


class OnStandIn(Dumping, Case):
    def prepare(self, megabytes=10_000, fate="", **options):
        program, environment = standin(fate=fate)
        self.environment = environment | {"CUDA_STANDIN_DUMP_MB": str(megabytes)}
        return self.debug(program, **options)

    def stopped(self, *arguments, **options):
        gdb = self.prepare(*arguments, **options)
        gdb("tbreak bitreverse", "run")
        return gdb

    def test_progress_and_then_the_result(self):
        gdb, path = self.stopped(25), self.folder() / "dump"
        self.assertRegex(gdb(f"cuda dump {path}"), rf"(?s){PROGRESS}.*Wrote the GPU core dump {path}\n$")
        self.assertEqual(path.stat().st_size, 25_000_000)

    def test_ctrl_c_cancels_the_dump_at_a_fault(self):
        gdb, folder = self.prepare(fate="fault"), self.folder()
        gdb("set cuda dump_on_fault full", f"set cuda dump_file {folder}/dump")
        gdb.begin("run")
        self.stub.expect(PROGRESS)
        self.assertRegex(gdb.interrupt(), "(?s)Warp Illegal Address.*Cancelled the GPU core dump")
        self.assertEqual((gdb.value("threadIdx.x"), list(folder.iterdir())), ("160", []))

    def test_ctrl_c_in_a_bare_gdb_leaves_the_replies_in_step(self):
        gdb, path = self.stopped(25, with_helper=False), self.folder() / "dump"
        gdb.begin(f"monitor cuda dump {path}")
        self.stub.expect(PROGRESS)
        gdb.interrupt()
        gdb.begin("monitor show cuda state")
        gdb.expect("state: armed")
        self.assertEqual(path.stat().st_size, 25_000_000)


@needs_gpu
class OnGpu(Dumping, Case):
    def stopped(self):
        return self.debug(gpu_program("crowd"), "tbreak crowd", "run few")


@group("lldb")
class Opening(Case):
    def test_ctrl_c_ends_the_wait_for_a_dump(self):
        os.mkfifo(path := self.folder() / "dump")
        for client, options in [("gdb", Gdb.OPTIONS), ("lldb", ())]:
            launcher = self.start(WARPSTUB, client, "--core", path, "--", *options)
            with path.open("wb"):
                os.killpg(launcher.pid, signal.SIGINT)
                self.assertNotEqual(launcher.finish(), 0)
                self.assertEqual(subprocess.run(["pgrep", "-f", path], capture_output=True).stdout, b"")


class SlowStart(Case):
    @group("lldb")
    def test_the_launcher_waits_until_its_stub_listens(self):
        self.environment = {"LD_PRELOAD": str(host_program("late_listen", "-shared", "-fPIC"))}
        launcher = self.warpstub("gdb", "--client", self.GDB, host_program("counter"), "--", "-batch", "-ex", "start")
        launcher.finish()
        self.assertRegex(launcher.transcript, r"Temporary breakpoint 1, main ")
        self.assertIn("exited with status = 0", self.lldb(host_program("counter"))("continue"))

    def late_ssh(self, seconds):
        """Puts an `ssh` on the PATH that takes this long to log in, and then runs its last argument here."""
        folder = self.folder()
        (folder / "ssh").write_text(f'#!/bin/bash\nsleep {seconds}\nexec sh -c "${{@: -1}}"\n')
        (folder / "ssh").chmod(0o755)
        self.environment = {"PATH": f"{folder}:{WARPSTUB.parent}:{os.environ['PATH']}"}

    def test_gdb_repeats_its_greeting_during_a_login(self):
        self.late_ssh(5)
        gdb = self.gdb(f"target remote | ssh node 'warpstub - {host_program('counter')}'", "break square", "continue")
        self.assertEqual(gdb.functions(), ["square", "main"])

    @group("lldb")
    def test_lldb_waits_for_a_login(self):
        self.late_ssh(7)
        self.assertIn("exited with status = 0", self.lldb("--host", "node", host_program("counter"))("continue"))
