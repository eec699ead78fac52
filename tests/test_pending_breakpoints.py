"""While breakpoints are pending, gdb hears only of the large libraries that may matter to them. None may be missed."""

import itertools
import random
import runpy
import shutil
import subprocess

from .harness import PROGRAMS, Case, host_program, jit_program, line_of, standin
from .test_walkthrough import FIRST_CALL, output

IN_INLINED = f"framework.c:{line_of('framework.c', 'in the inlined function')}"
NOTE_FILES = "python gdb.events.new_objfile.connect(lambda event: print('read', event.new_objfile.filename))"
SETTINGS = ["set breakpoint pending on", "set debuginfod enabled off", NOTE_FILES]


def library(name, *flags):
    names = [f"-DNAME={name}", f"-DNAME_OF_INLINED=in_{name}"]
    return host_program("framework", "-shared", "-fPIC", "-Wl,-Bsymbolic", *names, *flags)


class Words(Case):
    def setUp(self):
        self.module = runpy.run_path(PROGRAMS.parents[1] / "stub/helpers/sought_words.py")

    def test_the_word_of_a_place(self):
        for place, word in {
            "kernel": "kernel",
            "void at::native::(anonymous namespace)::gather<16, std::array<char*, 2ul> >(long, int (*)())": "gather",
            "Tile<float>::~Tile": "Tile",
            "/home/a b/src/kernel.cu:26": "kernel.cu",
            "-source ../kernel.cuh -line 3": "kernel.cuh",
            "kernel.cu:update": "kernel.cu",
            **dict.fromkeys(["*0x1234", "12", "+2", "Tile::operator()", "std::string::size", "puts@plt", "f:label"]),
            **dict.fromkeys(["-function f", "'my kernel.cu':3", "my kernel.cu:3", ""]),
        }.items():
            self.assertEqual(self.module["place_word"](place), word, place)

    def test_the_words_of_a_condition(self):
        words = self.module["condition_words"]
        self.assertEqual(words("blockIdx.x == 7 && p->next > $R2 + limit + 1e5"), ["blockIdx", "p", "limit"])
        self.assertEqual([words(text) for text in ('$_caller_is("f")', "ns::limit", "'a.c'::x")], [None] * 3)

    def test_any_text_gives_a_part_of_itself_or_nothing(self):
        chooser = random.Random(1)
        for _ in range(5000):
            text = "".join(chooser.choices(["a", "b1", "::", ":", ".", "<", ">", "(", ")", " ", "/", "~"], k=6))
            self.assertIn(self.module["place_word"](text) or "", text)


class Libraries(Case):
    def setUp(self):
        self.loader, self.other = host_program("framework", "-DLOADER"), library("other", "-s")

    def start_loader(self, *commands):
        return self.debug(self.loader, *SETTINGS, *commands)

    def run_with(self, gdb, *libraries):
        return gdb(f"run {self.other} {' '.join(map(str, libraries))}")

    def assertReadAtStop(self, gdb, transcript, path):
        """The helper keeps to itself what gdb prints as it catches up."""
        self.assertNotIn(f"read {path}\n", transcript)
        self.assertRegex(gdb("info sharedlibrary"), rf"Yes .*{path}\n")

    def test_a_library_without_the_place_is_read_at_the_stop(self):
        gdb = self.start_loader("break absent", "break absent.cu:12 if turn == 3")
        self.assertReadAtStop(gdb, self.run_with(gdb), self.other)
        self.assertIn("Breakpoint 3, ", gdb("break other", f"run {self.other}"))

    def test_a_library_with_the_place_brings_all_the_others(self):
        for flags, place, function in [
            (["-g0"], "wanted", "wanted"),
            (["-s"], "wanted", "wanted"),
            ([], "in_wanted", "in_wanted"),
            ([], IN_INLINED, "in_wanted"),
            (["-gdwarf-4"], "framework.c:wanted", "wanted"),
            ([], "-function wanted", "wanted"),
        ]:
            with self.subTest(flags=flags, place=place):
                gdb = self.start_loader(f"break {place}")
                self.assertIn(f"read {self.other}\n", self.run_with(gdb, library("wanted", *flags)))
                self.assertEqual(gdb.functions()[0], function)

    def test_debug_information_that_cannot_be_searched(self):
        folder, whole = self.folder(), library("wanted", "-Wl,--build-id=0x12345678abcd")
        (debug := folder / "debug/.build-id/12/345678abcd.debug").parent.mkdir(parents=True)
        shutil.copy(whole, debug)
        shutil.copy(whole, folder / "beside.debug")
        for name, options in [
            ("packed", ["--compress-debug-sections"]),
            ("linked", ["--strip-debug", "--add-gnu-debuglink=beside.debug"]),
            ("identified", ["--strip-debug"]),
        ]:
            with self.subTest(name):
                subprocess.run(["objcopy", *options, whole, name], cwd=folder, check=True)
                where = [f"set debug-file-directory {folder}/debug"] if name == "identified" else []
                gdb = self.start_loader(*where, "break in_wanted")
                self.assertReadAtStop(gdb, self.run_with(gdb, folder / name), self.other)
                self.assertEqual(gdb.functions()[0], "in_wanted")

    def test_a_condition_on_a_variable_of_another_library(self):
        for flags, condition in [([], "turns == count"), (["-s"], "turns == (int) count")]:
            with self.subTest(condition):
                gdb = self.start_loader(f"break in_wanted if {condition}")
                transcript = self.run_with(gdb, library("counter", "-DCOUNTER", *flags), library("wanted", "-gz"))
                self.assertEqual((gdb.functions()[0], gdb.value("turns")), ("in_wanted", "2"))
                self.assertNotIn("rror", transcript)

    def test_a_dprintf_alone(self):
        gdb = self.start_loader('dprintf wanted,"turn %d\\n", turn')
        self.assertIn("turn 3\n", self.run_with(gdb, library("wanted")))

    def test_code_that_a_library_compiles(self):
        compiler, gdb = library("compiler", "-DJIT", "-g0"), self.start_loader("break jitted")
        gdb(f"set environment CODE {jit_program()[1]}")
        self.assertReadAtStop(gdb, self.run_with(gdb, compiler), compiler)
        self.assertEqual(gdb.functions(), ["jitted", "run_code", "work", "main"])
        self.assertNotIn("/warpstub/jit", gdb("info sharedlibrary"))
        self.assertNotIn("<MULTIPLE>", gdb("info breakpoints"))
        self.assertIn("jitted (number=20)", gdb("continue"))

    def test_a_stop_in_a_kernel(self):
        # The host code has a function of the same name, unless it has no symbols.
        for has_symbols, is_in_kernel in itertools.product((True, False), repeat=2):
            with self.subTest(has_symbols=has_symbols, is_in_kernel=is_in_kernel):
                program, self.environment = standin(hides_cubin=True, loads_through_driver=is_in_kernel)
                stripped = self.folder() / "stripped"
                subprocess.run(["strip", "-o", stripped, program], check=True)
                settings = [*SETTINGS, f"set environment LD_PRELOAD {self.other}"]
                gdb = self.debug(program if has_symbols else stripped, *settings, options=["--kernel-breakpoints=on"])
                # The stand-in may wait for a line before its launch.
                self.stub.send("")
                self.assertReadAtStop(gdb, gdb("break swap_bits if value == 170", "run"), self.other)
                self.assertValues(gdb, {"threadIdx.x": "170", "shift": "4"})
                self.assertRegex(gdb("backtrace"), rf"#1 .* bitreverse .*bitreverse.cu:{FIRST_CALL}\n")
                self.assertIn("swap_bits (value=170, mask=204, shift=2)", gdb("continue"))
                self.assertIn("exited normally", gdb("delete", "continue"))
                self.stub.expect(output())
