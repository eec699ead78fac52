"""The stub when things around it go wrong, or go on for long: it says so, and leaves nothing behind."""

import os
import re
import resource
import shutil
from pathlib import Path

from .harness import Case, dump, group, host_program, standin


class Hardship(Case):
    def put_on_path(self, name, script):
        folder = self.folder()
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
        self.environment = {"PATH": f"{folder}:{os.environ['PATH']}"}

    def test_a_forked_child_allocates_nothing(self):
        self.environment = {"LD_PRELOAD": str(host_program("no_malloc_after_fork", "-shared", "-fPIC"))}
        gdb = self.debug(host_program("counter"), "set environment COLOUR red", "unset environment LD_PRELOAD")
        self.assertIn("exited normally", gdb(f"set cwd {self.folder()}", "run"))

    def test_a_script_with_no_interpreter_line_runs_in_a_shell(self):
        (script := self.folder() / "job").write_text('exit "$1"\n')
        script.chmod(0o755)
        self.assertEqual(self.warpstub("report", "--", script, "7").finish(), 7)

    def test_with_no_descriptors_left_it_says_so_and_waits(self):
        stub = self.warpstub(":0", host_program("counter")).listen()
        limits = resource.prlimit(stub.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(stub.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        client = self.wire(stub)
        stub.expect("cannot accept a connection: Too many open files.*ulimit -n")
        self.wait_until(lambda: Path(f"/proc/{stub.pid}/stat").read_text().split()[2] == "S")
        resource.prlimit(stub.pid, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(client(b"?")[:3], b"T05")
        self.assertEqual(stub.transcript.count("cannot accept"), 1)

    def test_a_failed_restart_is_no_normal_exit(self):
        program = shutil.copy(host_program("counter"), self.folder())
        client = self.wire(self.warpstub(":0", program).listen())
        self.assertEqual(client(b"!"), b"OK")
        os.unlink(program)
        client.socket.sendall(b"$R00#b2")
        self.assertRegex(client(b"?"), rb"^E\.cannot run .*counter: there is no such file")

    def test_a_silent_node_that_ignores_sigterm_is_killed(self):
        record = self.folder() / "pid"
        self.put_on_path("ssh", f"trap '' TERM; echo $$ > {record}; exec sleep 600")
        report = self.warpstub("report", "--hosts", "node", "--deadline", "0")
        self.assertEqual(report.finish(), 1)
        self.assertIn("node: silent for 5 s", report.transcript)
        self.assertFalse(Path("/proc", record.read_text().strip()).exists())

    def test_one_thread_keeps_a_client_waiting_through_a_slow_request(self):
        self.put_on_path("nvdisasm", f'sleep 2; exec {shutil.which("nvdisasm")} "$@"')
        stub = self.warpstub("--core", dump("stencil"), ":0").listen()
        client = self.wire(stub)
        self.assertEqual(client(b"QStartNoAckMode"), b"OK")
        self.assertEqual(os.listdir(f"/proc/{stub.pid}/task"), [str(stub.pid)])
        request = b"qRcmd," + b"cuda disassemble".hex().encode()
        client.socket.sendall(b"$%s#%02x" % (request, sum(request) % 256))
        self.assertEqual(client.socket.recv(1), b"+")
        self.assertIn(b"0xffffa", bytes.fromhex(client.reply()[1:].decode()))


class ManyModules(Case):
    VARIANTS = 100
    # The program's own cubin stays, and so do the 64 modules that were unloaded last.
    KEPT = 1 + 64

    def program(self):
        program, environment = standin()
        self.environment = environment | {"CUDA_STANDIN_VARIANTS": str(self.VARIANTS)}
        return program

    def test_gdb_forgets_modules_that_were_unloaded_long_ago(self):
        gdb = self.debug(self.program(), "break bitreverse.cu:28")
        self.assertIn("hit Breakpoint 1", gdb("run"))
        self.assertEqual(len(re.findall(r"(?m)^0xffff9", gdb("maintenance info jit"))), self.KEPT)
        self.assertEqual(gdb.value("array[1]"), "128")

    @group("lldb")
    def test_lldb_forgets_them_too(self):
        lldb = self.lldb(self.program())
        self.assertIn("breakpoint 1", lldb("breakpoint set -f bitreverse.cu -l 28", "continue"))
        self.assertEqual(lldb("image list").count("JIT("), self.KEPT)
