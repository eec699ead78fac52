"""The commands that come from cuda-gdb, on core dumps from a real GPU."""

import json
import re
import socket
import struct
import subprocess

from .harness import WARPSTUB, Case, Gdb, dump, host_program, line_of


class Spaces:
    """These tests expect `self.client` to be in thread 5 of block 3 of spaces.cu, at the line of its trap."""

    def test_every_kind_of_variable(self):
        expected = {
            "tally": "41",
            "ratios": "{0.5, 0.25}",
            "primes": "{2, 3, 5, 7}",
            "gain": "1.25",
            "seed": "100",
            "history": "{100, 105, -5}",
            "fixed": "{3, 13, 23, 33}",
            "sizeof flexible": "48",
            "flexible[11]": "16.5",
            "clusterIdx": "{x = 1, y = 0, z = 0}",
            "clusterDim.x": "2",
        }
        self.assertValues(self.client, expected)

    def test_small_floats_are_numbers(self):
        expected = {"half": "1.25", "brain": "-2.5", "narrow": "1.25", "broad": "1280", "couple": "{x = 1.5, y = 300}"}
        self.assertValues(self.client, expected)

    def test_raw_memory_by_address_space(self):
        offset = "(long) &{} & 0xffffff".format
        expected = {
            f"*(int *) $shared({offset('fixed')})@2": "{3, 13}",
            f"*(int *) $local({offset('history')})@2": "{100, 105}",
            "*(int *) $parameter(0x218)": "100",
            "*(short *) $constant(3, 0)@4": "{2, 3, 5, 7}",
            "*(int *) $global(&tally)": "41",
            "(char *) &flexible - (char *) $shared_base + 48 <= $shared_size": "true",
        }
        self.assertValues(self.client, expected)
        self.assertIn("parameters start at 0x210", self.client("print $parameter(0)"))

    def test_dump_to_a_file(self):
        path = self.folder() / "fixed"
        self.client(f"dump binary value {path} fixed")
        self.assertEqual(path.read_bytes(), struct.pack("4i", 3, 13, 23, 33))

    def test_one_expression_in_every_lane(self):
        def values(expression):
            return {row["Lanes"]: row["Value"] for row in self.rows(self.client(f"cuda print {expression}"))}

        self.assertEqual(values("history[1] + 4 * level"), {str(lane): str(100 + 2 * lane) for lane in range(32)})
        self.assertEqual(values("brain < -14.0 && tally == 41"), {"0-28": "false", "29-31": "true"})
        self.assertIn("there is no `nothing` here", self.client("cuda print nothing"))

    def test_managed_variables_and_contexts(self):
        managed = {
            row["Name"]: (row["Size"], row["First Bytes"]) for row in self.rows(self.client("info cuda managed"))
        }
        self.assertEqual((managed["tally"], managed["ratios"][0]), (("4", "29 00 00 00"), "16"))
        self.assertEqual([row["Kernels"] for row in self.rows(self.client("info cuda contexts"))], ["0"])

    def test_clusters(self):
        self.assertIn("grid 1, cluster (1,0,0), block (3,0,0), thread (5,0,0)", self.client("cuda all"))
        self.assertIn("block (3,0,0), thread (40,0,0)", self.client("cuda cluster 1 block 3 thread(40,0,0)"))
        self.assertIn("cluster (2,0,0) is out of range", self.client("cuda cluster 2"))

    def test_registers(self):
        self.client("frame 0")
        detail = self.client("info cuda lane")
        self.assertIn("Dynamic size: 48", detail)
        for name in ("R1", "R7", "P0", "UR4", "UP0"):
            shown = int(re.search(rf"\b{name} (\w+)", detail)[1], 16)
            self.assertEqual(self.client.value(f"${name}"), str(shown))
        self.assertEqual(self.rows(self.client("cuda print $R1 > 0")), [{"Lanes": "0-31", "Value": "true"}])

    def test_sass(self):
        self.client(f"list spaces.cu:{line_of('spaces.cu', '__trap')},+0")
        self.assertRegex(self.client("disassemble spaces"), r"(?s)BAR\.SYNC.*BAR\.SYNC.*EXIT")
        self.assertRegex(self.client("display/i $pc"), r"=> 0xffffa\w+ <spaces\+\d+>:\t[A-Z@]")
        self.assertEqual(len(self.client("x/3i $pc").splitlines()), 3)


class SpacesInDump(Spaces, Case):
    def setUp(self):
        self.client = self.open_dump(dump("spaces"))
        self.client("up")


class Tables(Case):
    def test_barriers_show_who_has_not_come(self):
        for name in ("hang", "hang-lineinfo"):
            rows = self.rows(self.open_dump(dump(name))("info cuda barriers"))
            self.assertEqual(
                [(row["BlockIdx"], row["Warps In Block"], row["State"], int(row["Line"])) for row in rows],
                [
                    ("(1,0,0)", "0-1,3", "at barrier", line_of("hang.cu", "__syncthreads")),
                    ("(1,0,0)", "2", "elsewhere", line_of("hang.cu", "while (!*flag) {}")),
                ],
            )

    def test_short_names_filters_and_all_warps(self):
        gdb = self.open_dump(dump("hang"))
        for table, count in {"devices": 1, "sms": 1, "warps": 4, "lanes": 32, "kernels": 1, "blocks": 1}.items():
            self.assertEqual(len(self.rows(gdb(f"info {table}"))), count)
            self.assertEqual(gdb(f"info {table}"), gdb(f"monitor info cuda {table}"))
        (row,) = self.rows(gdb("info cuda threads block current thread 70"))
        self.assertEqual((row["Count"], int(row["Line"])), ("1", line_of("hang.cu", "while (!*flag) {}")))
        for setting, count in [("on", 4), ("off", 1)]:
            self.assertEqual(gdb(f"set cuda all_warps {setting}", "info threads").count("exchange<<<"), count)

    def test_a_table_is_printed_in_one_piece(self):
        # This kind of socket keeps each write apart.
        reader, errors = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [WARPSTUB, "gdb", "--core", dump("hang"), "--", "-nx", "-batch", "-ex", "info cuda lanes"]
        with reader, errors, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors):
            errors.close()
            writes = list(iter(lambda: reader.recv(65536).decode(), ""))
        self.assertEqual([len(self.rows(text)) for text in writes if "ThreadIdx" in text], [32])

    def test_a_table_without_a_connection_is_refused_as_monitor_is(self):
        gdb = self.gdb()
        self.assertEqual(gdb("info cuda threads"), '"monitor" command not supported by this target.\n')

    def test_tools_get_the_same_data(self):
        wire = self.wire(self.warpstub("--core", dump("hang"), ":0").listen())
        table = json.loads(wire(b"qXfer:cuda:read:blocks:0,1000")[1:].replace(b"}]", b"}"))
        row = {"kernel": 0, "blockidx": [1, 0, 0], "to_blockidx": [1, 0, 0], "threads": 128, "focus": True}
        self.assertEqual(table, {"version": 1, "table": "blocks", "rows": [row]})
        self.assertTrue(wire(b"qXfer:cuda:read:nonsense:0,1000").startswith(b"E"))

    def test_help_and_settings(self):
        gdb = self.open_dump(dump("hang"))
        self.assertIn("autostep [PLACE]", gdb("help cuda"))
        self.assertEqual(gdb("set cuda api_failures stop", "show cuda api_failures"), "api_failures: stop\n")
        self.assertIn("no effect", gdb("set cuda software_preemption on"))
        self.assertIn("is not one of: hide, ignore, stop", gdb("set cuda api_failures loudly"))


class Faults(Case):
    def test_each_is_named_with_its_line_and_warp(self):
        for name, fault, text in [
            ("lineinfo-load", "Warp Illegal Address in peek", "return cells[at]"),
            ("lineinfo-store", "Warp Illegal Address in store", "* stride + threadIdx.x] = 1"),
            ("lineinfo-misaligned", "Warp Misaligned Address in misaligned", "* skew)"),
            ("faults-shared", "Warp Out-of-range Address in shared", "* beyond]"),
            ("faults-insist", "Warp Assert in insist", "the culprit came"),
        ]:
            gdb = self.open_dump(dump(name))
            self.assertIn(f"{fault} at faults.cu:{line_of('faults.cu', text)} ", gdb("cuda status"))
            self.assertValues(gdb, {"blockIdx.x": "2", "threadIdx.x / 32": "1"})


class ReleaseBuilds(Case):
    def test_each_inlined_call_is_a_frame(self):
        backtrace = self.open_dump(dump("lineinfo-load"))("backtrace")
        calls = [
            ("peek", "return cells[at]"),
            ("row", "return peek("),
            ("tile", "return row("),
            ("load", "= tile(cells"),
        ]
        expected = [(name, str(line_of("faults.cu", text))) for name, text in calls]
        self.assertEqual(re.findall(r"(\w+) \(.*faults.cu:(\d+)", backtrace), expected)

    def test_every_instructions_frames_agree_with_nvdisasm(self):
        cubin = self.folder() / "faults.cubin"
        cubin.write_bytes(embedded_cubin(dump("lineinfo-load"), b".text._Z4loadPfPKfmf5Shape"))
        listing = subprocess.run(["nvdisasm", "-gi", "-c", cubin], capture_output=True, text=True, check=True).stdout
        body = listing.split(".text._Z4loadPfPKfmf5Shape:")[1].split("EXIT")[0]
        gdb, lines, checked = self.open_dump(dump("lineinfo-load")), [], 0
        gdb("python start = gdb.lookup_global_symbol('load').value().address.cast(gdb.lookup_type('unsigned long'))")
        for notes, offset in re.findall(r"((?:\s*//##.*\n)*)\s*/\*(\w+)\*/", body):
            lines = [int(line) for line in re.findall(r'File "[^"]*", line (\d+)', notes)] or lines
            chain = f"python pc = int(start) + 0x{offset}; block = gdb.block_for_pc(pc); depth = 0"
            gdb(chain, "python exec('while block.function: depth += 1; block = block.superblock')")
            self.assertEqual(gdb("python print(gdb.find_pc_line(pc).line, depth)"), f"{lines[0]} {len(lines)}\n")
            checked += len(lines) > 2
        self.assertGreater(checked, 5)

    def test_no_debug_information(self):
        gdb = self.open_dump(dump("bare-load"))
        self.assertEqual(gdb.functions(), ["load"])
        expected = {"arg0 - arg1": "512", "arg2": str(1 << 28), "arg3": "0.5", "arg4": "{6, 7}", "blockIdx.x": "2"}
        self.assertValues(gdb, expected)


def embedded_cubin(path, marker):
    """The module in a dump, as it was compiled, that holds `marker`."""
    data = path.read_bytes()
    (table,), (count,) = struct.unpack_from("Q", data, 40), struct.unpack_from("H", data, 60)
    sections = (struct.unpack_from("4xI16xQQ", data, table + 64 * index) for index in range(count))
    images = (data[start : start + size] for kind, start, size in sections if kind == 0x80000006)
    return next(image for image in images if marker in image)


class Dumps(Case):
    def test_what_a_light_dump_lacks_is_never_zero(self):
        gdb = self.open_dump(dump("stencil-light"))
        gdb("cuda block 1 thread 37")
        self.assertValues(gdb, {"x": "37", "total": "548"})
        for name in ("tile", "weights", "launches", "bias"):
            self.assertIn("Cannot access memory", gdb(f"print {name}"))

    def test_with_a_host_core(self):
        core = self.folder() / "host core"
        self.gdb(f"file {host_program('counter')}", "break square", "run", f"gcore {core.parent}/core")
        (core.parent / "core").rename(core)
        gdb = self.start(WARPSTUB, "gdb", "--core", dump("stencil"), "--host-core", core, "--", *Gdb.OPTIONS, kind=Gdb)
        gdb.until_prompt()
        self.assertEqual(gdb.value("pass"), "3")
        gdb("inferior 2")
        self.assertEqual(gdb.functions(), ["square", "main"])
        self.assertRefuses(["gdb", "--core", dump("stencil"), "--host-core", __file__], "is not a host core file")
