"""What users stored with the first release must work with this version."""

import json
import re

from .harness import DATA, IS_ARM, WARPSTUB, Case, Gdb, Lldb, dump, find_tool, group, host_program, standin
from .test_walkthrough import FIRST_CALL, REVERSED, STORE

RELEASED = DATA / "released"
# This is the line of `array[index] = value` in the source that the stored recording holds.
STORED_STORE_LINE = 26


class Released(Case):
    def assertKeeps(self, old, new, path="$"):
        """Checks that JSON has every field that it had, with the same value. It may have more."""
        self.assertIs(type(new), type(old), path)
        if isinstance(old, dict):
            for key, value in old.items():
                self.assertIn(key, new, path)
                self.assertKeeps(value, new[key], f"{path}.{key}")
        elif isinstance(old, list):
            self.assertEqual(len(new), len(old), path)
            for index, value in enumerate(old):
                self.assertKeeps(value, new[index], f"{path}[{index}]")
        else:
            self.assertEqual(new, old, path)

    def report(self, *arguments, status):
        process = self.warpstub("report", *arguments)
        self.assertEqual(process.finish(), status, process.transcript)
        return process.transcript


@group("main")
class Files(Released):
    def test_a_recording_plays_both_ways(self):
        gdb = self.replay(RELEASED / "bitreverse.rec")
        self.assertIn("thread (170,0,0)", gdb(f"break {STORED_STORE_LINE} if index == 170", "continue"))
        self.assertValues(gdb, {"value": str(REVERSED[170]), "array[200]": "200"})
        gdb("delete", "break swap_bits if threadIdx.x == 170", "reverse-continue")
        self.assertEqual((gdb.functions(), gdb.value("shift")), (["swap_bits", "bitreverse"], "1"))

    def test_a_recording_that_ends_in_a_fault(self):
        gdb = self.replay(RELEASED / "gather.rec")
        self.assertIn("Lane 5, thread (37,0,0), loaded 4 bytes", gdb("continue"))
        gdb("reverse-next")
        self.assertEqual(gdb.value("at"), str(37 << 32))

    def test_dumps_that_a_report_saved(self):
        gdb = self.open_dump(RELEASED / "fault.dump")
        self.assertEqual(gdb.functions(), ["peek", "row", "tile", "load"])
        self.assertValues(gdb, {"at": str((1 << 28) + 45), "threadIdx.x": "45", "blockIdx.x": "2"})
        self.assertIn(
            "not arrived: warp 2, running in exchange", self.report("--core", RELEASED / "hang.dump", status=0)
        )

    def test_files_that_were_made_on_aarch64(self):
        gdb = self.replay(DATA / "from-arm/bitreverse.rec")
        self.assertIn("thread (170,0,0)", gdb(f"break {STORED_STORE_LINE} if index == 170", "continue"))
        self.assertValues(gdb, {"value": str(REVERSED[170]), "array[200]": "200"})
        gdb = self.open_dump(DATA / "from-arm/fault.dump")
        self.assertEqual(gdb.functions(), ["peek", "row", "tile", "load"])
        self.assertValues(gdb, {"at": str((1 << 28) + 45), "threadIdx.x": "45", "blockIdx.x": "2"})

    def test_reports_open_and_lose_no_field(self):
        for name, status, phrase in [
            ("fault", 1, "block (2,0,0), thread (45,0,0), lane 13"),
            ("hang", 0, "waiting: warps 0-1,3, at a barrier in exchange"),
            ("process", 1, "rank 3"),
        ]:
            with self.subTest(name):
                path = RELEASED / f"report-{name}.json"
                self.assertIn(phrase, self.report("--merge", path, status=status))
                merged = self.report("--json", "--merge", path, status=status)
                self.assertKeeps(json.loads(path.read_text()), json.loads(merged))

    def test_tables_keep_every_field(self):
        wire = self.wire(self.warpstub("--core", RELEASED / "spaces.dump", ":0").listen())
        reply = wire(b"qRcmd," + b"cuda condition spaces threadIdx.x == 5".hex().encode())
        while re.fullmatch(rb"O[0-9a-f]+", reply):
            reply = wire.reply()
        for old in map(json.loads, (RELEASED / "tables.jsonl").read_text().splitlines()):
            reply = wire(b"qXfer:cuda:read:%s:0,10000" % old["table"].encode())
            unescaped = re.sub(rb"(?s)}(.)", lambda escape: bytes([escape[1][0] ^ 0x20]), reply[1:])
            self.assertKeeps(old, json.loads(unescaped), old["table"])

    def test_a_rank_file_leads_gdb_to_its_rank(self):
        job, stored_job = self.folder(), self.folder()
        rank = self.start("env", "RANK=0", WARPSTUB, "rank", "--job", job, "--wait", "0", host_program("counter"))
        rank.expect("waits for")
        live, stored = (json.loads((folder / "rank-0.json").read_text()) for folder in (job, RELEASED))
        # The rank that wrote the stored file is gone, so a live one takes its place.
        stored.update({key: type(stored[key])(live[key]) for key in ("host", "pid", "socket")})
        self.assertKeeps(stored, live)
        (stored_job / "rank-0.json").write_text(json.dumps(stored))
        gdb = self.start(WARPSTUB, "gdb", "--job", stored_job, "--ranks", "0", "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        gdb("break square", "continue")
        self.assertEqual(gdb.functions(), ["square", "main"])


@group("main")
class SavedGdbHelper(Released):
    SOURCE = f"source {RELEASED / 'warpstub.gdb'}"

    def test_on_a_dump(self):
        port = self.warpstub("--core", dump("spaces"), ":0").listen().port
        gdb = self.gdb(self.SOURCE, "set sysroot target:", f"target remote :{port}", with_helper=False)
        # The release did not run on AArch64, where gdb refuses the length that its helper gives an instruction.
        if not IS_ARM:
            self.assertRegex(gdb("x/i $pc"), r":\s+(@!?U?P\d )?[A-Z]{3}")
        gdb("up")
        self.assertValues(gdb, {"brain": "-2.5", "narrow": "1.25", "*(int *) $constant(0, 0)": "64"})
        gdb("cuda thread 40")
        self.assertEqual(gdb.value("threadIdx.x"), "40")
        self.assertEqual(len(self.rows(gdb("set cuda coalescing off", "info cuda threads"))), 64)

    def test_in_a_live_kernel(self):
        program, self.environment = standin()
        gdb = self.debug(program, self.SOURCE, f"break bitreverse.cu:{FIRST_CALL} if index == 170", with_helper=False)
        self.assertIn("thread (170,0,0)", gdb("run"))
        gdb("delete", "cuda thread 1")
        self.assertRegex(gdb("step", "finish"), r"Value returned is \$\d+ = 16\n")
        gdb(f"advance {STORE}")
        self.assertEqual((gdb.line(), gdb.value("value")), (STORE, "128"))
        self.assertIn("exited normally", gdb("continue"))

    def test_it_announces_a_breakpoint_in_code_that_loads_later(self):
        program, self.environment = standin(hides_cubin=True)
        commands = [self.SOURCE, "set breakpoint pending on", "break swap_bits"]
        gdb = self.debug(program, *commands, with_helper=False)
        gdb("run")
        self.assertEqual(gdb.functions(), ["swap_bits", "bitreverse"])

    def test_it_follows_a_long_dump(self):
        program, environment = standin()
        self.environment, path = environment | {"CUDA_STANDIN_DUMP_MB": "25"}, self.folder() / "dump"
        gdb = self.debug(program, self.SOURCE, "tbreak bitreverse", "run", with_helper=False)
        self.assertRegex(gdb(f"cuda dump {path}"), rf"(?s)dump: \d+ MB.*Wrote the GPU core dump {path}\n$")


@group("lldb")
class SavedLldbHelper(Released):
    def test_focus_tables_and_small_floats(self):
        port = self.warpstub("--core", dump("spaces"), ":0").listen().port
        lldb = self.start(self.LLDB or find_tool("lldb"), *Lldb.OPTIONS, kind=Lldb).prepare()
        lldb(f"command script import {RELEASED / 'warpstub_lldb.py'}", f"gdb-remote {port}")
        self.assertIn("= -2.5", lldb("up", "frame variable brain"))
        lldb("cuda thread 40")
        self.assertEqual(lldb.value("threadIdx.x"), "40")
        self.assertEqual(len(self.rows(lldb("cuda set coalescing off", "info cuda threads"))), 64)
