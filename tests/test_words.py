"""Arguments, paths and names reach the program as the same bytes, and never become a client's commands."""

import json
import os
import shutil
import stat
import sys

from .harness import DATA, WARPSTUB, Case, Gdb, dump, group, host_program

ODD_WORDS = ["one\nshell touch ran", "caf\udce9", "", " a  b ", "'\"\\", "$(touch ran)", "`touch ran`", "*", "-x"]
ODD_NAME = "caf\udce9 '\"\\`touch ran`\nshell touch ran\nplatform shell touch ran\n"
SAVE_ARGUMENTS = ["-c", 'printf "%s\\0" "$@" > arguments', "sh"]


class Words(Case):
    def setUp(self):
        self.work = self.folder()

    def run_gdb(self, *arguments, commands=("run",)):
        options = [word for command in commands for word in ("-ex", command)]
        return self.succeed("gdb", *arguments, "--", "-nx", "-batch", *options)

    def run_lldb(self, *arguments, commands=("continue",)):
        options = [word for command in commands for word in ("-o", command)]
        choice = ["--client", self.LLDB] if self.LLDB else []
        return self.succeed("lldb", *choice, *arguments, "--", "--no-lldbinit", "--batch", *options)

    def succeed(self, *arguments):
        process = self.start(WARPSTUB, *arguments, cwd=self.work)
        self.assertEqual(process.finish(), 0, process.transcript)
        self.assertFalse((self.work / "ran").exists(), process.transcript)
        return process.transcript

    def assertArguments(self, expected):
        self.assertEqual(os.fsdecode((self.work / "arguments").read_bytes()).split("\0")[:-1], expected)
        (self.work / "arguments").unlink()

    def script(self, name, text):
        path = self.work / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def local_ssh(self):
        """Puts an ssh on the PATH that hands its command to a shell here, as sshd does on the far side."""
        ssh = self.script("bin/ssh", '#!/bin/sh\nshift 3\nexec /bin/sh -c "$*"\n')
        self.environment = {"PATH": f"{ssh.parent}:{WARPSTUB.parent}:{os.environ['PATH']}"}


class Bytes(Words):
    def check_program(self, run):
        self.local_ssh()
        shell = shutil.copy("/bin/sh", self.work / ODD_NAME)
        for place in ([], ["--host", "far"]):
            run(*place, shell, *SAVE_ARGUMENTS, *ODD_WORDS)
            self.assertArguments(ODD_WORDS)

    def test_a_program_and_its_arguments_in_gdb(self):
        self.check_program(self.run_gdb)

    @group("lldb")
    def test_a_program_and_its_arguments_in_lldb(self):
        self.check_program(self.run_lldb)

    def test_the_name_of_a_dump(self):
        self.local_ssh()
        (self.work / f"-{ODD_NAME}").symlink_to(dump("stencil"))
        for place in ([], ["--host", "far"]):
            self.assertIn("$1 = 3", self.run_gdb(*place, f"--core=-{ODD_NAME}", commands=["print pass"]))

    def test_a_rank_file_cannot_name_a_command(self):
        rank = json.loads((DATA / "released/rank-0.json").read_text())
        rank |= {"host": os.uname().nodename, "socket": f"|touch {self.work}/ran"}
        (self.work / "rank-0.json").write_text(json.dumps(rank))
        self.assertRefuses(["gdb", "--job", self.work, "--ranks", "0"], "is damaged")

    def test_nothing_runs_here_when_ssh_fails(self):
        self.local_ssh()
        self.script("bin/ssh", "#!/bin/sh\nexit 255\n")
        self.run_gdb("--host", "far", shutil.which("touch"), "ran", commands=["run", "echo"])


class Programs(Words):
    def test_only_a_debugger_looks_in_the_working_directory(self):
        self.script("true", "#!/bin/sh\ntouch ran\n")
        self.script("only-here", "#!/bin/sh\n")
        self.environment = {"RANK": "0"}
        for command in (["report"], ["rank", "--job", "job"], ["record", "--kernel", "k", "-o", "rec"]):
            process = self.start(WARPSTUB, *command, "only-here", cwd=self.work)
            self.assertEqual(process.finish(), 1)
            self.assertIn("write ./only-here", process.transcript)
        self.succeed("report", "true")
        self.succeed("rank", "--job", "job", "true")
        self.assertIn("exited normally", self.run_gdb("only-here"))

    def test_args_as_in_gdb(self):
        command = ["/bin/sh", *SAVE_ARGUMENTS, "--args", "-ex"]
        self.run_gdb("--args", *command)
        self.assertArguments(["--args", "-ex"])
        self.succeed("gdb", "--gpu=off", "-nx", "-batch", "-ex", "run", "--args", *command, "--", "last")
        self.assertArguments(["--args", "-ex", "--", "last"])
        self.assertRefuses(["gdb", "--cor", "file"], "--cor is no option")
        self.assertRefuses(["gdb", "--args"], "name a program")

    def shim(self):
        return self.script("shim", f'#!/usr/bin/env bash\nexec {host_program("counter")} "$@"\n')

    def test_a_shim_in_gdb(self):
        commands = ["set breakpoint pending on", "break counter.c:main", "run", "continue"]
        self.assertRegex(self.run_gdb(self.shim(), commands=commands), r"(?s)Breakpoint 1, main.*exited normally")

    @group("lldb")
    def test_a_shim_in_lldb(self):
        commands = ["breakpoint set --file counter.c --name main", "continue"]
        self.assertRegex(self.run_lldb(self.shim(), commands=commands), r"counter`main.* at counter.c")


class TemporaryFolders(Words):
    def test_they_are_private_whatever_the_umask(self):
        temporary = self.folder()
        self.environment = {"TMPDIR": str(temporary), "RANK": "0"}
        replay = ["gdb", "--replay", DATA / "bitreverse.rec", "--", *Gdb.OPTIONS]
        self.start(WARPSTUB, *replay, kind=Gdb, umask=0).until_prompt()
        waiting = [sys.executable, "-c", "input('ready')"]
        self.start(WARPSTUB, "rank", "--job", self.work, *waiting, umask=0).expect("ready")
        # One is gdb's, one holds the recording's source files, and one is the rank's.
        self.assertEqual([stat.S_IMODE(folder.stat().st_mode) for folder in temporary.iterdir()], [0o700] * 3)

    def test_a_long_or_odd_tmpdir(self):
        for name in ("long" * 40, ODD_NAME):
            (self.work / name).mkdir()
            self.environment = {"TMPDIR": str(self.work / name), "RANK": "0"}
            self.assertIn("exited normally", self.run_gdb("/bin/true"))
            self.succeed("rank", "--job", "job", "true")
