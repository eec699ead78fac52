"""These classes wrap the processes and connections that a test drives."""

import functools
import json
import os
import re
import select
import signal
import socket
import subprocess
import time

TIMEOUT = float(os.environ.get("WARPSTUB_TEST_TIMEOUT", 40))


class Process:
    """A child process, whose standard output and standard error are read as one stream."""

    def __init__(self, command, environment=None, **options):
        self.command = [str(word) for word in command]
        self.child = subprocess.Popen(
            self.command,
            env=os.environ | {"LC_ALL": "C.UTF-8", "DEBUGINFOD_URLS": ""} | (environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self.pid = self.child.pid
        self.transcript = ""
        self._unread = ""

    def _read(self, deadline):
        assert time.monotonic() < deadline, f"{self.command[0]} went on and on:\n{self.transcript[-3000:]}"
        ready, _, _ = select.select([self.child.stdout], [], [], max(0, deadline - time.monotonic()))
        assert ready, f"{self.command[0]} went quiet after:\n{self.transcript[-3000:]}"
        text = os.read(self.child.stdout.fileno(), 65536).decode(errors="replace")
        self.transcript += text
        self._unread += text
        return text

    def expect(self, pattern):
        """Waits for `pattern`, and returns its match in the output since the last one."""
        deadline = time.monotonic() + TIMEOUT
        while not (found := re.search(pattern, self._unread)):
            assert self._read(deadline), (
                f"{self.command[0]} ended before {pattern!r}, after:\n{self.transcript[-3000:]}"
            )
        self._unread = self._unread[found.end() :]
        return found

    def send(self, line):
        self.child.stdin.write(f"{line}\n".encode())
        self.child.stdin.flush()

    def finish(self):
        """Waits for the end, and returns the exit status."""
        deadline = time.monotonic() + TIMEOUT
        while self._read(deadline):
            pass
        return self.child.wait(TIMEOUT)

    def close(self):
        self.child.terminate()
        try:
            self.child.wait(5)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()
        os.set_blocking(self.child.stdout.fileno(), False)
        self.transcript += (self.child.stdout.read() or b"").decode(errors="replace")
        self.child.stdout.close()
        self.child.stdin.close()


class Stub(Process):
    def listen(self):
        self.port = int(self.expect(r"Listening on port (\d+)")[1])
        return self

    def workers(self):
        """Lists the stub's worker processes. It has one while the driver's debugging mode is on."""
        found = subprocess.run(["pgrep", "-P", str(self.pid), "-f", "driver-worker"], capture_output=True)
        return found.stdout.split()


class Gdb(Process):
    """A running gdb. Calling it runs commands, and returns the output of the last one."""

    PROMPT = "(gdb-ready) "
    OPTIONS = (
        "-nx",
        "-q",
        "-iex",
        f"set prompt {PROMPT}",
        "-iex",
        "set confirm off",
        "-iex",
        "set width 0",
        "-iex",
        "set height 0",
    )

    @staticmethod
    @functools.cache
    def has_xml():
        """A gdb without XML has no GPU registers and shows no thread's name."""
        return b"--with-expat" in subprocess.check_output([os.environ.get("GDB", "gdb"), "--configuration"])

    @classmethod
    def named(cls, name):
        """A pattern for what follows a thread's number or id, if the thread has this name."""
        return f' "{re.escape(name)}"' if cls.has_xml() else ""

    def until_prompt(self):
        found = self.expect(re.escape(self.PROMPT))
        return found.string[: found.start()]

    def begin(self, command):
        self.transcript += f"{command}\n"
        self.send(command)

    def __call__(self, *commands):
        for command in commands:
            self.begin(command)
            output = self.until_prompt()
        return output

    def value(self, expression):
        output = self(f"print {expression}")
        found = re.fullmatch(r"\$\d+ = (.*)\n", output, re.DOTALL)
        assert found, f"print {expression}: {output}"
        return found[1]

    def line(self):
        return int(re.search(r" at \S+:(\d+)\n", self("frame"))[1])

    def functions(self):
        return re.findall(r"^#\d+ +(?:0x\w+ (?:\[PAC\] )?in )?(.*?) \(", self("backtrace"), re.MULTILINE)

    def pid_of_program(self):
        return int(re.search(r"process (\d+)", self("info inferiors"))[1])

    def interrupt(self):
        """Sends Ctrl-C to the process group as a terminal does, so that it reaches a gdb below `warpstub gdb`."""
        os.killpg(self.pid, signal.SIGINT)
        return self.until_prompt()


class Lldb(Process):
    """A running lldb, which is called like Gdb. It prints no prompt when its input is a pipe, so a script answers."""

    OPTIONS = ("--no-lldbinit", "--no-use-colors")
    # lldb also prints stops from another thread, so a command's own output is fetched apart from that.
    RUNNER = """
import json, os
lldb.debugger.SetAsync(False)
def run(command, debugger=lldb.debugger):
    result = lldb.SBCommandReturnObject()
    debugger.GetCommandInterpreter().HandleCommand(command, result)
    os.write(1, f"<{'done'}>{json.dumps((result.GetOutput() or '') + (result.GetError() or ''))}\\n".encode())
"""

    def prepare(self):
        settings = [
            "auto-confirm true",
            "stop-line-count-before 0",
            "stop-line-count-after 0",
            "stop-disassembly-display never",
        ]
        self.send(f"script exec({self.RUNNER!r})")
        self(*(f"settings set {setting}" for setting in settings))
        return self

    def __call__(self, *commands):
        for command in commands:
            self.send(f"script run({command!r})")
            output = json.loads(self.expect(r"<done>(.*)\n")[1])
        return output

    def value(self, expression):
        output = self(f"expression -- {expression}")
        found = re.fullmatch(r"\(.*?\) \$\d+ = (.*)\n", output, re.DOTALL)
        assert found, f"expression {expression}: {output}"
        return found[1]

    def line(self):
        return int(re.search(r" at \S+?:(\d+)", self("frame info"))[1])

    def functions(self):
        return re.findall(r"frame #\d+: .*?`:*([\w:]+)", self("bt"))


class Wire:
    """A plain connection to the stub, for sending packets that no debugger would send."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self._input = self.socket.makefile("rb")

    def reply(self):
        received = b""
        while not (found := re.search(rb"\$(.*)#..$", received, re.DOTALL)):
            byte = self._input.read(1)
            assert byte, "the stub closed the connection"
            received += byte
        return found[1]

    def __call__(self, payload):
        self.socket.sendall(b"$%s#%02x" % (payload, sum(payload) % 256))
        return self.reply()

    def close(self):
        self._input.close()
        self.socket.close()
