"""Host debugging, with no CUDA installed. gdb's own suite (scripts/gdb-suite) covers the protocol in depth."""

import shlex
import signal
import subprocess
import time

from .harness import IS_ARM, WARPSTUB, Case, Gdb, group, host_program, jit_program, line_of

IN_LOOP = f"counter.c:{line_of('counter.c', 'in the loop')}"
IN_WORKER = f"counter.c:{line_of('counter.c', 'in the worker')}"
TOTAL = sum(turn * turn for turn in range(100))
AWKWARD_ARGUMENTS = ["two words", "it's", 'say "so"', "", "$HOME *", "back\\slash"]


@group("main")
class Basics(Case):
    def test_a_program_named_on_the_command_line(self):
        program = host_program("counter")
        stub = self.warpstub(":0", program, *AWKWARD_ARGUMENTS).listen()
        gdb = self.gdb(f"file {program}", f"target remote :{stub.port}", "break square", "continue")
        self.assertEqual(gdb.functions(), ["square", "main"])
        self.assertIn("exited with code 06", gdb("delete", "continue"))
        self.assertEqual(stub.finish(), 0)
        self.assertIn(
            "".join(f"argument <{word}>\n" for word in AWKWARD_ARGUMENTS) + f"total {TOTAL}\n", stub.transcript
        )

    def test_conditions_watchpoints_calls_and_thread_locals(self):
        gdb = self.debug(host_program("counter"), f"break {IN_LOOP} if turn == 90", "run")
        self.assertValues(gdb, {"total": str(sum(turn * turn for turn in range(90))), "square(9)": "81", "own": "7"})
        self.assertIn(f"New value = {sum(turn * turn for turn in range(91))}\n", gdb("watch total", "continue"))
        gdb("delete", f"break {IN_WORKER}", "continue")
        self.assertEqual(gdb.value("own"), "12")

    def test_over_standard_streams_with_no_local_files(self):
        gdb = self.gdb(
            "set sysroot target:", f"target remote | {shlex.join([str(WARPSTUB), '-', str(host_program('counter'))])}"
        )
        gdb(f"break {IN_WORKER}", "continue")
        self.assertEqual(gdb.functions()[0], "worker")

    def test_a_gdb_that_reads_no_xml(self):
        packets = ["target-features", "threads", "library-info-svr4"]
        program = host_program("counter")
        stub = self.warpstub(":0", program).listen()
        gdb = self.gdb(
            *(f"set remote {packet}-packet off" for packet in packets), f"file {program}", f"target remote :{stub.port}"
        )
        gdb(f"break {IN_WORKER}", "continue")
        self.assertEqual((gdb.functions()[0], gdb.value("square(5)")), ("worker", "25"))

    def test_one_command_keeps_arguments_intact(self):
        gdb = self.start(
            WARPSTUB,
            "gdb",
            "--client",
            self.GDB,
            host_program("counter"),
            *AWKWARD_ARGUMENTS,
            "--",
            *Gdb.OPTIONS,
            kind=Gdb,
        )
        gdb.until_prompt()
        self.assertIn("".join(f"argument <{word}>\n" for word in AWKWARD_ARGUMENTS), gdb("run"))

    def test_a_wrapper_and_a_second_client(self):
        program = host_program("counter")
        stub = self.warpstub("--wrapper", "env", "MARK=wrapped", "--", "tcp6:[::1]:0", program).listen()
        connect = [f"file {program}", f"target remote tcp6:[::1]:{stub.port}"]
        self.gdb(*connect, f"break {IN_LOOP} if turn == 3", "continue", "disconnect")
        gdb = self.gdb(*connect)
        self.assertEqual(gdb.value("turn"), "3")
        self.assertIn('"wrapped"', gdb.value('(char *) getenv("MARK")'))
        gdb("monitor exit")
        self.assertEqual(stub.finish(), 0)


class Speed(Case):
    """The optimisations of host debugging must not change any result."""

    def test_a_condition_that_is_false_many_times(self):
        gdb = self.debug(host_program("busy"), "handle SIG34 nostop noprint pass", "break add if term % 40 == 0", "run")
        for _ in range(3):
            self.assertValues(gdb, {"term": "40", "sum": str(sum(range(40)))})
            self.assertIn("hit Breakpoint 1, add", gdb("continue"))

    def test_a_large_library_that_gdb_has_too_is_not_sent(self):
        (folder := self.folder()).joinpath("large.c").write_text("const char large[5 << 20] = {1, 2, 3};")
        subprocess.run(["gcc", "-g", "-shared", "large.c", "-o", "large.so"], cwd=folder, check=True)
        preload = f"set environment LD_PRELOAD={folder}/large.so"
        gdb = self.debug(host_program("counter"), "set sysroot target:", preload, "start")
        self.assertEqual(gdb.value("(int) large[2]"), "3")
        self.assertRegex(gdb.transcript, r"Reading \S+/libc.so.6 from remote target")
        self.assertNotIn("large.so from remote target", gdb.transcript)


class HeldLibraries(Case):
    """With warpstub's helper script loaded and no breakpoint set, gdb hears of libraries only at a stop."""

    def setUp(self):
        self.plugins = [host_program("plugins", "-shared", "-fPIC", f"-DGREET={name}") for name in ("first", "second")]
        self.program = host_program("plugins")
        self.run_plugins = f"run {self.plugins[0]} {self.plugins[1]}"

    def test_each_stop_has_the_libraries_of_its_moment(self):
        gdb = self.debug(self.program, "set debug remote 1")
        for command, name, plugin in zip(
            [self.run_plugins, "continue"], ["first", "second"], self.plugins, strict=True
        ):
            self.assertLess(gdb(command).count("swbreak"), 3)
            self.assertEqual(gdb.functions()[-3:], [name, "greet", "main"])
            self.assertEqual([found for found in self.plugins if str(found) in gdb("info shared")], [plugin])
        self.assertIn("exited normally", gdb("set debug remote 0", "continue"))
        self.assertIn("is on", gdb("show auto-solib-add"))

    def test_a_later_breakpoint_is_not_missed(self):
        gdb = self.debug(self.program, "set breakpoint pending on", self.run_plugins)
        self.assertIn("Breakpoint 1, second", gdb("break second", "continue"))
        self.assertIn("Breakpoint 1, second", gdb(f"run {self.plugins[1]}"))

    def test_whoever_asks_for_libraries_hears_of_them(self):
        self.assertIn(f"loaded {self.plugins[0]}", self.debug(self.program, "catch load plugins")(self.run_plugins))
        self.assertIn("shared library event", self.debug(self.program, "set stop-on-solib-events 1")(self.run_plugins))

    def test_after_an_exec_and_in_a_child(self):
        for settings, line in [([], 'exec "$@"'), (["set follow-fork-mode child"], '"$@"; true')]:
            gdb = self.debug("/bin/sh", *settings, f"run -c '{line}' sh {self.program} {self.plugins[0]}")
            self.assertEqual(gdb.functions()[-3:], ["first", "greet", "main"])


class ReplacementVdso(Case):
    def setUp(self):
        self.pretend_driver()

    def assertStopsInVdso(self, gdb, command):
        self.assertIn("Breakpoint 1", gdb(command))
        self.assertEqual(gdb.functions()[-2:], ["read_clock", "main"])
        self.assertIn("__jit_debug_descriptor in section", gdb("info symbol &__jit_debug_descriptor"))

    def test_it_survives_fork_exec_and_a_second_run(self):
        gdb = self.debug(
            host_program("family"),
            "set breakpoint pending on",
            "set follow-fork-mode child",
            "break __kernel_clock_gettime" if IS_ARM else "break __vdso_clock_gettime",
        )
        for _ in range(2):
            self.assertStopsInVdso(gdb, "run")
            self.assertStopsInVdso(gdb, "continue")
            self.assertIn("exited with code 05", gdb("continue"))
            self.stub.expect("child status 5")

    def test_the_programs_own_jit_code_is_seen(self):
        program, code = jit_program()
        gdb = self.debug(program, "set breakpoint pending on", "break jitted", f"run {code}")
        self.assertEqual((gdb.functions(), gdb.value("number")), (["jitted", "main"], "20"))


class Attached(Case):
    def setUp(self):
        # AArch64 is tested under an emulator. There the threads would use every processor, and leave gdb no time.
        self.program = self.start(host_program("busy"), "500000" if IS_ARM else "20000")
        self.program.expect("ready")

    def assertUnharmed(self):
        self.program.send("")
        self.assertEqual(self.program.finish(), 0)
        self.assertIn("0 wrong, 0 signals lost", self.program.transcript)

    def running_with_breakpoint(self):
        self.stub = self.warpstub("--attach", ":0", self.program.pid).listen()
        gdb = self.gdb(
            f"file {host_program('busy')}", f"target remote :{self.stub.port}", "handle SIG34 nostop noprint"
        )
        gdb("break add if term == 0")
        gdb.begin("continue")
        gdb.expect("Continuing")
        time.sleep(0.3)
        return gdb

    def test_200_rounds_of_attach_and_detach(self):
        wire = self.wire(self.warpstub("--multi", ":0").listen())
        for _ in range(200):
            self.assertEqual(wire(b"vAttach;%x" % self.program.pid)[:1], b"T")
            self.assertEqual(wire(b"D"), b"OK")
        self.assertUnharmed()

    def test_ctrl_c_and_detach(self):
        gdb = self.running_with_breakpoint()
        self.assertIn("received signal SIGINT", gdb.interrupt())
        self.assertEqual(len(gdb("info threads").splitlines()), 1 + 251)
        gdb("detach")
        self.assertUnharmed()

    def test_the_client_vanishes(self):
        self.running_with_breakpoint().child.kill()
        self.stub.expect("Detaching from process")
        self.assertUnharmed()

    def test_the_next_client_gets_the_program_again(self):
        self.running_with_breakpoint().child.kill()
        gdb = self.gdb(f"target remote :{self.stub.listen().port}")
        self.assertEqual(gdb.pid_of_program(), self.program.pid)
        gdb("detach")
        self.assertUnharmed()

    def test_the_stub_is_told_to_end(self):
        for number in (signal.SIGTERM, signal.SIGHUP):
            self.running_with_breakpoint()
            self.stub.child.send_signal(number)
            self.assertEqual(self.stub.finish(), 0)
        self.assertUnharmed()
