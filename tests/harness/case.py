"""The base class: everything that a test starts through it is stopped when the test ends."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from .build import CACHE, WARPSTUB, has_gpu
from .clients import TIMEOUT, Gdb, Lldb, Process, Stub, Wire

needs_gpu = unittest.skipUnless(has_gpu(), "needs an NVIDIA GPU")
LOGS = os.environ.get("WARPSTUB_TEST_LOGS")


@functools.cache
def helper(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / {"gdbinit": "warpstub.gdb", "lldbinit": "warpstub_lldb.py"}[name]
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(subprocess.run([WARPSTUB, name], check=True, capture_output=True).stdout)
    partial.rename(path)
    return path


class Case(unittest.TestCase):
    maxDiff = None
    GDB = os.environ.get("GDB", "gdb")
    LLDB = os.environ.get("LLDB")
    environment = None

    def _own(self, process):
        def close():
            process.close()
            if LOGS:
                with Path(LOGS, f"{self.id()}.log").open("a") as log:
                    log.write(f"$ {' '.join(process.command)}\n{process.transcript}\n")

        self.addCleanup(close)
        return process

    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def start(self, *command, kind=Process, **options):
        return self._own(kind(command, self.environment, **options))

    def warpstub(self, *arguments, **options):
        logging = [f"--debug-file={LOGS}/{self.id()}.stub", "--debug", "--remote-debug"] if LOGS else []
        is_client = arguments[0] in ("gdb", "lldb", "doctor", "report", "record", "rank")
        return self.start(WARPSTUB, *([] if is_client else logging), *arguments, kind=Stub, **options)

    def wire(self, stub):
        return self.enterContext(contextlib.closing(Wire(stub.port)))

    def gdb(self, *commands, with_helper=True):
        gdb = self.start(self.GDB, *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        gdb("set sysroot", *([f"source {helper('gdbinit')}"] if with_helper else []), *commands)
        return gdb

    def debug(self, program, *commands, options=(), with_helper=True):
        """gdb, ready to `run` the program through a stub of its own, which is `self.stub`."""
        self.stub = self.warpstub("--multi", *options, ":0").listen()
        connect = [f"file {program}", f"target extended-remote :{self.stub.port}", f"set remote exec-file {program}"]
        return self.gdb(*connect, *commands, with_helper=with_helper)

    def open_dump(self, path, with_helper=True):
        self.stub = self.warpstub("--core", path, ":0").listen()
        return self.gdb("set sysroot target:", f"target remote :{self.stub.port}", with_helper=with_helper)

    def replay(self, path, with_helper=True):
        self.stub = self.warpstub("--replay", path, ":0").listen()
        return self.gdb("set sysroot target:", f"target remote :{self.stub.port}", with_helper=with_helper)

    def lldb(self, *arguments):
        """`warpstub lldb` with these arguments."""
        choice = ["--client", self.LLDB] if self.LLDB else []
        return self.start(WARPSTUB, "lldb", *choice, *arguments, "--", *Lldb.OPTIONS, kind=Lldb).prepare()

    def pretend_driver(self):
        """Gives processes a GPU side, and so the replacement vDSO, as on a machine with a driver."""
        folder = self.folder()
        (folder / "libcuda.so.1").touch()
        self.environment = {"LD_LIBRARY_PATH": str(folder)}

    def assertValues(self, gdb, expected):
        self.assertEqual({expression: gdb.value(expression) for expression in expected}, expected)

    def assertRefuses(self, arguments, *phrases):
        """The stub ends with a failing status, and one line that has the phrases."""
        process = self.warpstub(*arguments)
        self.assertNotEqual(process.finish(), 0)
        self.assertEqual(len(process.transcript.splitlines()), 1, process.transcript)
        for phrase in phrases:
            self.assertIn(phrase, process.transcript)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def follow_directions(self, gdb, reply):
        for command in re.findall(r"`(.*?)`", reply):
            gdb(command)

    @staticmethod
    def rows(table):
        """A table of `info cuda`, as dictionaries."""
        headings, *rows = (re.split(r"  +", line[2:]) for line in table.splitlines())
        return [dict(zip(headings, row, strict=True)) for row in rows]
