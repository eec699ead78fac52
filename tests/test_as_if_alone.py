"""Each probe runs alone and under each command that wraps a job. What it observes must be the same every time."""

import contextlib
import ctypes
import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from .harness import IS_ARM, WARPSTUB, Case, group, host_program, needs_gpu, shares_gpu, standin
from .harness.clients import TIMEOUT
from .harness.terminal import Shell

# Each way is the words before the command, and what the machine and the probe have of CUDA.
WAYS = {
    "alone": ([], "started"),
    "report with no driver": (["report", "--"], None),
    "report": (["report", "--"], "installed"),
    "report with CUDA started": (["report", "--"], "started"),
    "rank": (["rank", "--job", "job", "--"], "started"),
    "record": (["record", "--kernel", "never_launched", "-o", "recording", "--"], "started"),
}
SENT_NAMES = ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "XCPU", "WINCH", "RTMAX"]
SENT_SIGNALS = [signal.Signals[f"SIG{name}"] for name in SENT_NAMES]
# A signal that is passed on twice comes well within this time.
ECHO_TIME = 0.7


def state_of(pid):
    """A process's state as a letter. A stop under a tracer counts as any other, and a process that has ended is Z."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0].upper()
    return "Z"


class Run:
    """One way of running commands."""

    def __init__(self, case, way):
        words, cuda = WAYS[way]
        self.case, self.way, self.folder = case, way, case.folder()
        self.prefix = [str(WARPSTUB), *words] if words else []
        self.probe = str(host_program("probe", "-w"))
        self.environment = {"PATH": os.environ["PATH"], "RANK": "0", **(standin()[1] if cuda else {})}
        if cuda == "started":
            self.environment["PROBE_STARTS_CUDA"] = "1"

    def start(self, *command, before=(), **options):
        streams = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
            "process_group": 0,
        }
        process = subprocess.Popen(
            ["env", "--default-signal", *before, *self.prefix, *map(str, command)],
            env=self.environment,
            cwd=self.folder,
            text=True,
            **streams | options,
        )
        self.case.addCleanup(self._end, process)
        return process

    @staticmethod
    def _end(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.__exit__(None, None, None)

    def status(self, process):
        """The exit status. `record` has 1 for any exit here, since no probe launches a kernel."""
        status = process.wait(TIMEOUT)
        return 0 if self.way == "record" and status == 1 else status

    def output(self, *command, **options):
        process = self.start(*command, **options)
        return process.communicate(timeout=TIMEOUT)[0].splitlines(), self.status(process)

    def shell(self):
        """An interactive shell, and the words that run the probe there."""
        self.case.environment = self.environment
        shell = self.case.start("bash", kind=Shell)
        shell.send(f"cd {self.folder}")
        shell.expect(Shell.PROMPT)
        return shell, shlex.join([*self.prefix, self.probe])

    def next_change(self, process, kind):
        """Waits until the process has stopped or continued, as its parent sees it."""
        changes = []
        look = lambda: changes.append(os.waitid(os.P_PID, process.pid, kind | os.WNOHANG)) or changes[-1]  # noqa: E731
        self.case.wait_until(look)
        return signal.Signals(changes[-1].si_status).name


PROBES = {}


def probe(expected, groups=()):
    """Adds a row to the table. `expected` is what Linux does, and is checked for a run alone too."""
    return lambda observe: PROBES.setdefault(observe.__name__, (observe, expected, groups))


def count_signals(run, send):
    process = run.start(run.probe, "signals", len(SENT_SIGNALS))
    process.stdout.readline()
    for number in SENT_SIGNALS:
        send(process.pid, number)
    process.stdout.readline()
    time.sleep(ECHO_TIME)
    return process.communicate(timeout=TIMEOUT)[0].splitlines(), run.status(process)


EACH_ONCE = "".join(f" {number}x1" for number in sorted(SENT_SIGNALS))


@probe((["child got, value 0", f"program got{EACH_ONCE}, value 0"], 0))
def a_signal_reaches_only_the_program(run):
    return count_signals(run, os.kill)


@probe(([f"child got{EACH_ONCE}, value 0", f"program got{EACH_ONCE}, value 0"], 0))
def a_signal_to_the_group_comes_once(run):
    return count_signals(run, os.killpg)


@probe((["child got, value 0", f"program got{EACH_ONCE}, value 77"], 0))
def a_queued_signal_keeps_its_value(run):
    return count_signals(run, lambda pid, number: ctypes.CDLL(None).sigqueue(pid, number, ctypes.c_void_p(77)))


@probe([-signal.SIGINT, -signal.SIGSEGV, -signal.SIGPIPE, -signal.SIGKILL, -signal.SIGRTMIN])
def the_parent_sees_the_signal_that_killed(run):
    numbers = [signal.SIGINT, signal.SIGSEGV, signal.SIGPIPE, signal.SIGKILL, signal.SIGRTMIN]
    return [run.output(run.probe, "raise", int(number))[1] for number in numbers]


@probe("Z")
def sigkill_ends_the_program(run):
    process = run.start(run.probe, "echo")
    pid = process.stdout.readline().split()[1]
    process.kill()
    run.case.wait_until(lambda: state_of(pid) == "Z")
    return state_of(pid)


@probe("SIGUSR1")
def the_program_can_signal_its_parent(run):
    script = """import signal, subprocess, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE)
print(signal.sigwait([signal.SIGUSR1]).name)
child.communicate()"""
    return run.output(run.probe, "signal-parent", int(signal.SIGUSR1), before=[sys.executable, "-c", script])[0][0]


INHERITED = ["ignored 1", "blocked 10", "ignored 13", "ignored 17", "descriptors 1 2 7", "umask 27", "files 200"]


@probe((["argument probe", "argument inherited", "argument a  b", *INHERITED, "personality 0", "new rights 1"], 0))
def what_is_inherited(run):
    run.environment["PATH"] += f":{Path(run.probe).parent}"
    prepare = ["sh", "-c", 'umask 027; ulimit -n 200; exec "$@" <&- 7</dev/null', "sh"]
    prepare += ["env", "--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR1"]
    lines, status = run.output("probe", "inherited", "a  b", before=prepare)
    variables = dict(line.split("=", 1) for line in lines if "=" in line)
    run.case.assertEqual(variables, run.environment | {"PWD": str(run.folder)})
    return [line for line in lines if "=" not in line], status


@probe((["./script"], 0))
def a_script_knows_its_name(run):
    (run.folder / "script").write_text('#!/bin/sh\necho "$0"\n')
    (run.folder / "script").chmod(0o755)
    return run.output("./script")


@probe(("", 0))
def a_closed_output_ends_at_once(run):
    process = run.start(run.probe, "close-output")
    output = process.stdout.read()
    process.stdin.close()
    return output, run.status(process)


@probe(([], 0))
def a_full_standard_error_does_no_harm(run):
    with open("/dev/full", "w") as full:
        return run.output(run.probe, "exit", stderr=full)


@probe((["epoll_wait gave 0 "], 0))
def an_ignored_signal_ends_no_wait(run):
    lines, status = run.output(run.probe, "quiet-wait")
    # On AArch64 a traced wait cannot be made again, and docs/arm.md says so.
    is_excused = IS_ARM and run.way != "alone" and lines == ["epoll_wait gave -1 Interrupted system call"]
    return ["epoll_wait gave 0 "] if is_excused else lines, status


@probe((["epoll_wait gave -1 Interrupted system call"], 0))
def a_handled_signal_ends_a_wait(run):
    return run.output(run.probe, "handled-wait")


@probe((["stopped by 19", "it stood still", "continued 1"], 0))
def sigstop_stops_a_child(run):
    return run.output(run.probe, "stopped-child")


@probe([("SIGTSTP", "went on\n", 0)] * 3)
def the_parent_sees_a_stop(run):
    def stop_and_continue(send):
        process = run.start(run.probe, "raise", int(signal.SIGTSTP))
        pid, stop = int(process.stdout.readline().split()[1]), run.next_change(process, os.WSTOPPED)
        send(process, pid)
        return stop, process.communicate(timeout=TIMEOUT)[0], run.status(process)

    return [
        stop_and_continue(lambda process, _: os.kill(process.pid, signal.SIGCONT)),
        stop_and_continue(lambda process, _: os.killpg(process.pid, signal.SIGCONT)),
        stop_and_continue(lambda _, pid: os.kill(pid, signal.SIGCONT)),
    ]


@probe([("SIGSTOP", "read <more>\n", 0)] * 2)
def sigstop_stops_the_program(run):
    def stop_and_continue(send):
        process = run.start(run.probe, "echo")
        pid = process.stdout.readline().split()[1]
        send(process.pid, signal.SIGSTOP)
        stop = run.next_change(process, os.WSTOPPED)
        run.case.wait_until(lambda: "T" in map(state_of, os.listdir(f"/proc/{pid}/task")))
        send(process.pid, signal.SIGCONT)
        return stop, process.communicate("more\n", TIMEOUT)[0], run.status(process)

    return [stop_and_continue(os.kill), stop_and_continue(os.killpg)]


@probe(["read <before>", "Stopped", "status 148", "read <after>"])
def ctrl_z_and_fg(run):
    shell, words = run.shell()
    shell.send(f"{words} echo\nbefore")
    seen = [shell.expect("read <.*>")[0]]
    shell.type("\x1a")
    seen.append(shell.expect(r"\[1\]\+ +(\w+)")[1])
    shell.send("echo status $?; fg\nafter")
    return [*seen, shell.expect(r"status \d+")[0], shell.expect("read <.*>")[0]]


@probe(["Stopped", "read <typed>"])
def a_background_job_reads_after_fg(run):
    shell, words = run.shell()
    shell.send(f"{words} echo &")
    stop = shell.expect(r"\[1\]\+ +(\w+)")[1]
    shell.send("fg\ntyped")
    return [stop, shell.expect("read <.*>")[0]]


@probe("pager <typed>")
def a_pager_keeps_the_terminal(run):
    shell, words = run.shell()
    shell.send(f'{words} signals 1 </dev/zero | (read -r _; read -r line </dev/tty; echo "pager <$line>")\ntyped')
    seen = shell.expect("pager <.*>")[0]
    os.killpg(os.tcgetpgrp(shell.terminal), signal.SIGKILL)
    return seen


@probe("status 130")
def ctrl_c_ends_a_loop(run):
    shell, words = run.shell()
    shell.send(shlex.join(["bash", "-c", f"for turn in 1 2; do {words} echo; done"]))
    shell.expect("reads")
    shell.type("\x03")
    shell.expect(f"{Shell.PROMPT}|reads")
    shell.send("echo status $?")
    return shell.expect(r"status \d+|read <.*>")[0]


@probe([(0, "the child has its library\n")] * 2)
def a_child_outlives_the_command(run):
    def leave_child(is_secretive):
        process = run.start(run.probe, "leave-child", is_secretive)
        return run.status(process), process.communicate(timeout=TIMEOUT)[0]

    return [leave_child(0), leave_child(1)]


@probe([(["200 threads"], 0), (["100 processes"], 0)])
def more_threads_and_processes_than_descriptors(run):
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))}
    return [run.output(run.probe, "threads", 200, **few), run.output(run.probe, "processes", 100, **few)]


@probe([(["went on"], 0)] * 2)
def a_leak_check_passes(run):
    programs = [host_program("probe", "-w", "-fsanitize=address", *flags) for flags in ([], ["-static-libasan"])]
    # The driver frees nothing, and needs addresses that the sanitizer would reserve.
    run.environment["ASAN_OPTIONS"] = "protect_shadow_gap=0"
    (run.folder / "leaks").write_text("leak:libcuda.so\n")
    run.environment["LSAN_OPTIONS"] = "suppressions=leaks"
    ends = [run.output("sh", "-c", '"$0" raise 0 && echo clean', program) for program in programs]
    return [(lines[1:-1], status) for lines, status in ends if lines[-1] == "clean"]


@probe([(["hello"], 0)] * 2, groups=["rights"])
def debuggers_work(run):
    traced = run.output("sh", "-c", "strace -f -o trace -e write sh -c '/bin/echo hello' && grep -q hello trace")
    lines, status = run.output("gdb", "-nx", "-batch", "--readnever", "-ex", "run", "--args", "/bin/echo", "hello")
    return [traced, ([line for line in lines if line == "hello"], status)]


@probe([(["user 65534 as 0, ./setuid"], 0)] * 2, groups=["rights"])
def setuid_is_kept(run):
    # Another user must be able to reach every file.
    run.folder.chmod(0o777)
    run.prefix[:1] = [shutil.copy(program, run.folder) for program in run.prefix[:1]]
    run.environment.pop("PROBE_STARTS_CUDA", None)
    for name in ["LD_LIBRARY_PATH", "CUDA_STANDIN_TRACE"] if "LD_LIBRARY_PATH" in run.environment else []:
        copy = shutil.copytree if name == "LD_LIBRARY_PATH" else shutil.copy
        run.environment[name] = str(copy(run.environment[name], run.folder / name))
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    subprocess.run([*as_root, "install", "-m4755", "-oroot", run.probe, run.folder / "setuid"], check=True)
    variables = [f"{name}={value}" for name, value in run.environment.items()]
    as_nobody = [*as_root, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", *variables]
    return [run.output(*command, before=as_nobody) for command in (["./setuid", "user"], ["sh", "-c", "./setuid user"])]


class AsIfAlone(Case):
    """This gets one test for each row of the table."""


def make_test(observe, expected, groups):
    def test(case):
        for way in WAYS:
            with case.subTest(way):
                case.assertEqual(observe(Run(case, way)), expected)

    return group(*groups)(test)


for name, row in PROBES.items():
    setattr(AsIfAlone, f"test_{name}", make_test(*row))


@needs_gpu
class WithRealDriver(Case):
    @shares_gpu
    def test_a_process_that_has_started_cuda(self):
        probes = [a_signal_reaches_only_the_program, a_signal_to_the_group_comes_once, an_ignored_signal_ends_no_wait]
        probes += [the_parent_sees_a_stop, ctrl_z_and_fg, a_child_outlives_the_command, a_leak_check_passes]
        for observe, expected, _ in probes:
            with self.subTest(observe.__name__):
                run = Run(self, "report with CUDA started")
                run.environment |= {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
                self.assertEqual(observe(run), expected)


class Reporting(Case):
    def test_json_leaves_the_input_to_the_program(self):
        run = Run(self, "report")
        run.prefix.insert(2, "--json")
        output, errors = run.start(run.probe, "echo", stderr=subprocess.PIPE).communicate("line\n", TIMEOUT)
        self.assertEqual((json.loads(output)["processes"], errors.splitlines()[1]), ([], "read <line>"))

    def test_gdb_starts_with_sigchld_ignored(self):
        command = [WARPSTUB, "gdb", "--client", self.GDB, "/bin/sh", "-c", "exit 3", "--", "-batch", "-ex", "run"]
        gdb = self.start("env", "--ignore-signal=CHLD", *command)
        gdb.expect("exited with code 03")
        self.assertEqual(gdb.finish(), 0)

    def test_a_timeout_kills_what_is_not_traced(self):
        run = Run(self, "report with no driver")
        run.prefix.insert(2, "--timeout=1")
        lines, status = run.output("sh", "-c", "sleep 0.1; (sleep 60 & echo $!); echo $$; sleep 60")
        self.assertEqual((len(lines), status), (2, 124))
        self.wait_until(lambda: [state_of(pid) for pid in lines] == ["Z", "Z"])

    @group("rights")
    def test_a_program_that_was_let_go_is_named(self):
        run = Run(self, "report")
        errors = run.start("strace", "-o/dev/null", "true", stderr=subprocess.PIPE).communicate(timeout=TIMEOUT)[1]
        self.assertRegex(errors, r"not watched throughout.*\n  strace: it is a debugger")

    def test_a_fault_is_found_however_the_program_is_reached(self):
        program, self.environment = standin(fate="fault")
        loader = re.search(r"/\S+/ld-\S+", subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True).stdout)[0]
        from_thread = (
            f"import subprocess, threading; threading.Thread(target=subprocess.run, args=['{program}']).start()"
        )
        for command in ([loader, program], [sys.executable, "-c", from_thread], ["setsid", "--wait", program]):
            with self.subTest(command[0]):
                report = self.start(WARPSTUB, "report", "--grace=0", "--", *command)
                self.assertEqual(report.finish(), 1)
                self.assertIn("Warp Illegal Address", report.transcript)


class Attached(Case):
    """A process that the stub has attached to must outlive it."""

    def test_a_report_ends_no_wait(self):
        program = self.start(host_program("probe", "-w"), "wait-for-input")
        program.expect("ready")
        self.wait_until(lambda: state_of(program.pid) == "S")
        self.assertEqual(self.warpstub("report", "--pid", program.pid).finish(), 0)
        program.send("")
        self.assertEqual(program.finish(), 0)
        # On AArch64 a wait cannot be made again, and docs/arm.md says so.
        failures = {"epoll_wait failed: Interrupted system call"} if IS_ARM else set()
        self.assertEqual(set(program.transcript.splitlines()), {"ready", *failures})

    def test_no_signal_to_the_stub_harms_the_process(self):
        self.pretend_driver()
        script = "print('ready', flush=True); input(); import ssl; print('unharmed')"
        for number in [signal.SIGKILL, *(set(SENT_SIGNALS) - {signal.SIGWINCH})]:
            with self.subTest(number.name):
                program = self.start(sys.executable, "-c", script)
                program.expect("ready")
                stub = self.warpstub("--attach", ":0", program.pid).listen()
                self.wire(stub).socket.sendall(b"$vCont;c#a8")
                self.wait_until(lambda pid=program.pid: state_of(pid) == "S")
                children = Path(f"/proc/{stub.pid}/task/{stub.pid}/children").read_text().split()
                stub.child.send_signal(number)
                stub.finish()
                self.wait_until(lambda pids=children: set(map(state_of, pids)) <= {"Z"})
                program.send("")
                program.expect("unharmed")
