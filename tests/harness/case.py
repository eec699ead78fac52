"""The base class of the client tests. Everything that a test starts through it is stopped when the test ends."""

import contextlib
import os
import re
import tempfile
import time
import unittest
from pathlib import Path

from .build import WARPSTUB, has_gpu, helper
from .clients import TIMEOUT, Gdb, Lldb, Process, Stub, Wire
from .groups import GPU, group

LOGS = os.environ.get("WARPSTUB_TEST_LOGS")


def needs_gpu(test):
    """Puts tests in the group for a real GPU, and skips them where there is none."""
    return group(GPU)(unittest.skipUnless(has_gpu(), "needs an NVIDIA GPU")(test))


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
        is_client = arguments[0] in ("gdb", "lldb", "doctor", "report", "check", "record", "rank")
        return self.start(WARPSTUB, *([] if is_client else logging), *arguments, kind=Stub, **options)

    def wire(self, stub):
        return self.enterContext(contextlib.closing(Wire(stub.port)))

    def gdb(self, *commands, with_helper=True):
        gdb = self.start(self.GDB, *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        gdb("set sysroot", *([f"source {helper('gdb')}"] if with_helper else []), *commands)
        return gdb

    def debug(self, program, *commands, options=(), with_helper=True):
        """Starts a gdb that is ready to `run` the program through a new stub, which becomes `self.stub`."""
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
        """Starts `warpstub lldb` with these arguments."""
        choice = ["--client", self.LLDB] if self.LLDB else []
        return self.start(WARPSTUB, "lldb", *choice, *arguments, "--", *Lldb.OPTIONS, kind=Lldb).prepare()

    def pretend_driver(self):
        """Makes the stub find an empty libcuda, so that it prepares processes for GPU debugging as with a driver."""
        folder = self.folder()
        (folder / "libcuda.so.1").touch()
        self.environment = {"LD_LIBRARY_PATH": str(folder)}

    def assertValues(self, gdb, expected):
        self.assertEqual({expression: gdb.value(expression) for expression in expected}, expected)

    def assertRefuses(self, arguments, *phrases):
        """Checks that warpstub prints one line that has the phrases, and ends with a failing status."""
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
        """Types the commands that the stub's reply tells the user to type."""
        for command in re.findall(r"`(.*?)`", reply):
            gdb(command)

    @staticmethod
    def rows(table):
        """Parses a table that `info cuda` printed into one dictionary for each row."""
        headings, *rows = (re.split(r"  +", line[2:]) for line in table.splitlines())
        return [dict(zip(headings, row, strict=True)) for row in rows]
