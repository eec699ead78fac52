"""Files as people have them: packed or in a pipe on the way in, and links, FIFOs and devices on the way out."""

import gzip
import json
import lzma
import os
import shutil
import stat
import subprocess

from .harness import DATA, WARPSTUB, Case, Gdb, dump, find_tool

FAULT = "Warp Illegal Address"
RECORDING = DATA / "bitreverse.rec"


def zstd_frame(data):
    """A frame of raw blocks, as RFC 8878 lays it out. Python has no zstd of its own."""
    size = 1 << 17
    frame = b"\x28\xb5\x2f\xfd\x00\x38"
    for start in range(0, len(data), size):
        block = data[start : start + size]
        frame += (len(block) << 3 | (start + size >= len(data))).to_bytes(3, "little") + block
    return frame


PACKERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstd_frame,
}


class Input(Case):
    def test_packed_dumps(self):
        whole, path = dump("stencil").read_bytes(), self.folder() / "core"
        for name, pack in PACKERS.items():
            with self.subTest(name):
                # Parallel packers write several streams.
                packed = pack(whole[:1000]) + pack(whole[1000:])
                path.write_bytes(packed)
                self.assertEqual(self.open_dump(path).value("pass"), "3")
                path.write_bytes(packed[: len(packed) // 2])
                self.assertRefuses(["--core", path, ":0"], str(path), "truncated")

    def test_a_packed_recording(self):
        path = self.folder() / "run.rec.xz"
        path.write_bytes(lzma.compress(RECORDING.read_bytes()))
        self.assertEqual(self.replay(path).functions(), ["bitreverse"])

    def test_pipes(self):
        for option, path, expected in [
            ("--core", dump("stencil"), FAULT),
            ("--core", DATA / "stencil.nvcudmp.xz", FAULT),
            ("--replay", RECORDING, "#0  bitreverse"),
        ]:
            line = '"$0" gdb "$1" <(cat "$2") -- -nx -batch -ex backtrace'
            process = self.start("bash", "-c", line, WARPSTUB, option, path)
            self.assertEqual(process.finish(), 0, process.transcript)
            self.assertIn(expected, process.transcript)

    def test_a_stream_with_no_end(self):
        self.assertRefuses(["report", "--core", "/dev/zero"], "not an NVIDIA GPU core dump")

    def test_a_dump_that_is_cut_short_while_open(self):
        path = shutil.copy(dump("stencil"), self.folder())
        gdb = self.start(WARPSTUB, "gdb", "--core", path, "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        os.truncate(path, 100)
        self.assertIn("cut short", gdb("print pass"))
        gdb("info cuda warps", "backtrace", "info threads")
        self.assertIn("extended-remote", gdb("info connections"))
        gdb.begin("quit")
        self.assertEqual(gdb.finish(), 0)

    def test_a_dump_that_is_cut_short_during_a_request(self):
        # Explaining a fault runs nvdisasm, and goes on to read the dump.
        work = self.folder()
        path, cue, tool = work / "core", work / "cue", work / "nvdisasm"
        tool.write_text(f'#!/bin/sh\n[ -e {cue} ] && truncate -s 100 {path}\nexec {find_tool("nvdisasm")} "$@"\n')
        tool.chmod(0o755)
        self.environment = {"PATH": f"{work}:{os.environ['PATH']}"}
        shutil.copy(dump("stencil"), path)
        gdb = self.start(WARPSTUB, "gdb", "--core", path, "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        cue.touch()
        answer = gdb("monitor cuda explain")
        self.assertEqual((path.stat().st_size, "cut short" in answer, FAULT in answer), (100, True, False), answer)
        self.assertIn("extended-remote", gdb("info connections"))

        shutil.copy(dump("stencil"), path)
        self.assertRefuses(["report", "--core", path], str(path), "cut short")


class Output(Case):
    """Each test runs for the report itself, and for the dump that it saves."""

    STARTS = (("-o", b'{"version"'), ("--dump", b"warpstub-rec"))

    def setUp(self):
        self.work = self.folder()

    def write(self, option, path):
        process = self.warpstub("report", "--json", "--core", DATA / "released/fault.dump", option, path)
        process.finish()
        self.assertNotIn("cannot write", process.transcript)

    def test_links_and_modes_stay(self):
        for option, start in self.STARTS:
            file, symbolic, hard = (self.work / f"{name}{option}" for name in ("file", "symbolic", "hard"))
            symbolic.symlink_to(file.name)
            self.write(option, symbolic)
            self.assertTrue(file.read_bytes().startswith(start))
            file.chmod(0o640)
            for path in (file, symbolic, hard):
                if path == hard:
                    hard.hardlink_to(file)
                file.write_text("old" * 100_000)
                self.write(option, path)
                self.assertTrue(file.read_bytes().startswith(start) and b"oldold" not in file.read_bytes())
                self.assertEqual((stat.S_IMODE(file.stat().st_mode), symbolic.is_symlink()), (0o640, True))
        self.assertEqual(len(list(self.work.iterdir())), 6)

    def test_a_fifo(self):
        fifo, copy = self.work / "fifo", self.work / "copy"
        os.mkfifo(fifo)
        for option, start in self.STARTS:
            reader = self.start("cp", fifo, copy)
            self.write(option, fifo)
            self.assertEqual((reader.finish(), fifo.is_fifo()), (0, True))
            self.assertTrue(copy.read_bytes().startswith(start))

    def test_a_device(self):
        controller, terminal = os.openpty()
        self.addCleanup(os.close, controller)
        self.addCleanup(os.close, terminal)
        self.assertEqual(self.warpstub("report", "--json", "-o", os.ttyname(terminal), "true").finish(), 0)
        self.assertEqual(json.loads(os.read(controller, 4096))["processes"], [])

    def test_standard_output_keeps_what_it_holds(self):
        with (self.work / "log").open("w") as log:
            command = [WARPSTUB, "report", "--json", "-o", "/proc/self/fd/1", "echo", "first"]
            subprocess.run(command, stdout=log, stdin=subprocess.DEVNULL, check=True)
        self.assertRegex((self.work / "log").read_text(), r'^first\n\{"version"')

    def test_a_bad_path_is_refused_before_the_run(self):
        run = ["touch", self.work / "ran"]
        for command in (["report", "-o"], ["report", "--dump"], ["record", "--kernel", "k", "-o"]):
            self.assertRefuses([*command, self.work, *run], "is a directory")
            self.assertRefuses([*command, f"{self.work}/new/", *run], "is a directory")
            self.assertRefuses([*command, self.work / "no/file", *run], "folder does not exist")
        self.assertRefuses(["report", "-o", self.work / "x", "--dump", f"{self.work}/./x", *run], "its own file")
        self.assertEqual(list(self.work.iterdir()), [])

    def test_the_core_dump_is_never_overwritten(self):
        core = shutil.copy(dump("stencil"), self.work / "core")
        (self.work / "link").symlink_to(core)
        for option, _ in self.STARTS:
            for path in (core, self.work / "link"):
                self.assertRefuses(["report", "--core", core, option, path], "would overwrite")
        self.assertEqual(core.read_bytes(), dump("stencil").read_bytes())
