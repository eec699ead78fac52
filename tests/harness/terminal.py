"""An interactive shell on a terminal of its own."""

import contextlib
import fcntl
import os
import pty
import signal
import subprocess
import termios

from .clients import Process


class Shell(Process):
    """bash with job control. What is typed is not echoed."""

    PROMPT = "shell-ready> "

    def __init__(self, command, environment=None):
        self.command, (self.terminal, far_end) = command, pty.openpty()
        modes = termios.tcgetattr(far_end)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(far_end, termios.TCSANOW, modes)
        self.child = subprocess.Popen(
            ["env", "--default-signal", *command, "--norc", "--noediting", "-i", "-b"],
            env=os.environ | {"LC_ALL": "C", "PS1": self.PROMPT, "HISTFILE": ""} | (environment or {}),
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(far_end)
        self.child.stdout = open(self.terminal, "rb", buffering=0)  # noqa: SIM115
        self.pid, self.transcript, self._unread = self.child.pid, "", ""
        self.expect(self.PROMPT)

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def send(self, line):
        self.type(f"{line}\n")

    def close(self):
        # bash passes this on to its jobs.
        self.child.send_signal(signal.SIGHUP)
        self.child.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        self.child.kill()
        self.child.wait()
