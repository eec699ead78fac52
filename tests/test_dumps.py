"""Core dumps from a real GPU, through gdb. The expected values are worked out from the programs' sources."""

import gzip
import os
import re
import shutil

from .harness import IS_ARM, ROOT, WARPSTUB, Case, Gdb, dump, gpu_program, group, line_of, needs_gpu


@group("main")
class Stencil(Case):
    def test_the_fault_is_named_with_its_own_line(self):
        gdb = self.open_dump(dump("stencil"))
        store = line_of("stencil.cu", "cells[at] = value")
        self.assertIn(f"Warp Illegal Address in store at stencil.cu:{store}", gdb("cuda status"))
        if Gdb.has_xml():
            self.assertIn(f"Line {store} of", gdb("info line *$errorpc"))
        self.assertEqual((gdb.functions(), gdb.line()), (["stencil"], line_of("stencil.cu", "+ pass + launches")))

    def test_values(self):
        gdb = self.open_dump(dump("stencil"))
        gdb("cuda block 1 thread 37")
        expected = {
            "x": "37",
            "total": str(136 + 2 * 137 + 138),
            "bias": "1.5",
            "pass": "3",
            "grid.width": "128",
            "grid.scale": "0.25",
            "tile[36]@3": "{136, 137, 138}",
            "weights": "{1, 2, 1}",
            "launches": "7",
            "grid.cells[1]@3": "{4, 8, 12}",
        }
        self.assertValues(gdb, expected)

    def test_a_bare_gdb(self):
        gdb = self.open_dump(dump("stencil"), with_helper=False)
        for thread in (37, 5):
            self.follow_directions(gdb, gdb(f"monitor cuda block 1 thread {thread}"))
            self.assertEqual(gdb.value("x"), str(thread))

    def test_a_gdb_that_reads_no_xml(self):
        for prefix in ("", "monitor "):
            stub = self.warpstub("--core", dump("stencil"), ":0").listen()
            without_xml = ["set remote target-features-packet off", "set sysroot target:"]
            gdb = self.gdb(*without_xml, f"target remote :{stub.port}", with_helper=not prefix)
            for thread in (37, 5, 6):
                self.follow_directions(gdb, gdb(f"{prefix}cuda block 1 thread {thread}"))
                self.assertEqual(gdb.value("x"), str(thread))

    def test_a_client_that_fetches_the_description_but_cannot_parse_it(self):
        client = self.wire(self.warpstub("--core", dump("stencil"), ":0").listen())
        client(b"qSupported:multiprocess+")
        client(b"?")
        before = client(b"g")
        self.assertIn(b"<target", client(b"qXfer:features:read:target.xml:0,1000"))
        # On AArch64 no gdb says that it parses XML, so one that fetches the description is taken to.
        self.assertEqual(client(b"g")[: len(before) if IS_ARM else None], before)

    def test_with_the_program_loaded(self):
        stub = self.warpstub("--core", dump("stencil"), ":0").listen()
        gdb = self.gdb(f"file {gpu_program('stencil')}", f"target remote :{stub.port}")
        self.assertValues(gdb, {"pass": "3", "launches": "7"})

    def test_one_command_on_a_compressed_dump(self):
        packed = self.folder() / "stencil.gz"
        packed.write_bytes(gzip.compress(dump("stencil").read_bytes(), 1))
        gdb = self.start(WARPSTUB, "gdb", "--core", packed, "--", *Gdb.OPTIONS, kind=Gdb)
        self.assertIn("Warp Illegal Address", gdb.until_prompt())
        self.assertEqual(gdb.value("pass"), "3")

    def test_a_missing_thread_is_explained_and_the_focus_stays(self):
        gdb = self.open_dump(dump("stencil"))
        self.assertIn("block (2,0,0) is out of range", gdb("cuda block 2"))
        self.assertIn("block (0,0,0) is not resident", gdb("cuda block 0"))
        self.assertIn("thread (0,1,0) is out of range", gdb("cuda thread (0, 1)"))
        self.assertIn("that kernel is not running", gdb("cuda kernel 1"))
        self.assertIn("`blok` is not one of", gdb("cuda blok 1"))
        self.assertEqual(gdb.value("x"), "32")

    def test_it_cannot_be_changed(self):
        gdb = self.open_dump(dump("stencil"))
        for command in ("next", "continue"):
            self.assertIn("a core dump cannot be run", gdb(command))
        self.assertIn("Cannot access memory", gdb("set var x = 1"))
        self.assertIn("Cannot access memory", gdb("print grid.cells[1l << 36]"))
        self.assertEqual(gdb.value("x"), "32")


@group("main")
class Language(Case):
    FLAT = 1 + 4 * (2 + 3 * 1)

    def setUp(self):
        self.client = self.open_dump(dump("language"))

    def test_a_three_dimensional_launch(self):
        expected = {
            "threadIdx": "{x = 1, y = 2, z = 1}",
            "blockIdx": "{x = 1, y = 0, z = 1}",
            "blockDim": "{x = 4, y = 3, z = 4}",
            "gridDim": "{x = 2, y = 1, z = 2}",
        }
        self.assertValues(self.client, expected)
        self.assertIn("survey<double, 3><<<(2,1,2),(4,3,4)>>>", self.client("info cuda kernels"))

    def test_the_trap_is_placed_in_its_caller(self):
        self.assertIn(
            f"Warp Trap in descend at language.cu:{line_of('language.cu', '__trap')}", self.client("cuda status")
        )

    def test_frames(self):
        names = [
            "__trap",
            *["descend"] * 4,
            "operator()",
            "apply",
            "relay",
            "physics::Particle::weigh",
            "survey<double, 3>",
        ]
        frames = self.client("backtrace").splitlines()
        self.assertEqual(len(frames), len(names))
        for frame, name in zip(frames, names, strict=True):
            self.assertIn(name, frame)

    def test_each_frame_of_a_recursion_has_its_own_values(self):
        for depth in (1, 2, 3):
            self.client(f"frame {depth + 1}")
            expected = {"depth": str(depth), "mine": str(10 * depth), "sum": str(5 + ((3 - depth) << 33))}
            self.assertValues(self.client, expected | {"culprit": "true", "below": "<optimized out>"})

    def test_lambdas_templates_and_inlined_calls(self):
        closure = "{doubled = 6, culprit = true}"
        for frame, expected in [
            (5, {"start": "3", "local": "9"}),
            (6, {"pair": "{first = 3, second = 44}", "call": closure}),
            (7, {"hops": "3", "doubled": "6", "closure": closure}),
        ]:
            self.client(f"frame {frame}")
            self.assertValues(self.client, expected)

    def test_a_method_sees_its_members_and_its_namespace(self):
        self.client("frame 8")
        expected = {"mass": "2", "this->id": "77", "gravity": "9.75", "weight": str(2 * 9.75 * 3)}
        self.assertValues(
            self.client, expected | {"physics::limits::ceiling": str(1 << 40), "sizeof(physics::Particle)": "24"}
        )

    def test_every_kind_of_value_in_an_outer_frame(self):
        self.client("frame 9")
        flat = self.FLAT
        expected = {
            "particle": "{mass = 2, charge = -1.5, id = 77, phase = physics::Phase::Liquid}",
            "axis": "physics::AxisY",
            "(int) physics::AxisX": "-1",
            "letter": "113 'q'",
            "wide": str((7 << 32) + flat),
            "precise": f"{flat}.125",
            "(int) tiny": str(-flat),
            "medium": str(1000 + flat),
            "odd": "true",
            "table": f"{{{{1, 2, 3}}, {{4, 5, {flat}}}}}",
            "*into_local": "4",
            "into_local == &table[1][0]": "true",
            "*into_shared@2": "{6, 9}",
            "scratch[47]": str(47 * 3),
            "into_global - out": str(flat),
            "+alias": "2",
            "derived": "{<Base> = {tag = 3}, low = 5, high = 300}",
            "/x bits.raw": "0x3f800000",
            "vector": f"{{x = 0.5, y = 1.5, z = {flat}}}",
            "counter": "41",
        }
        self.assertValues(self.client, expected)

    def test_divergent_lanes_have_their_own_stacks(self):
        self.client("cuda thread (2,2,1)")
        self.assertEqual(self.client.functions(), ["survey<double, 3>"])
        self.assertValues(
            self.client, {"flat": str(self.FLAT + 1), "odd": "false", "into_local[2]": str(self.FLAT + 1)}
        )
        self.client("cuda thread (1,0,0)")
        self.assertEqual(re.findall(r"depth=(\d), .*culprit=(\w+)", self.client("backtrace"))[-1], ("3", "false"))
        states = [row["State"] for row in self.rows(self.client("info cuda lanes"))]
        self.assertEqual([lane for lane, state in enumerate(states) if state == "active"], [self.FLAT])

    def test_asking_for_the_focus_keeps_the_selected_frame(self):
        self.assertEqual(self.client("frame 3", "cuda lane"), f"lane {self.FLAT}\n")
        self.assertEqual(self.client.value("depth"), "2")


class Demo:
    def test_it_opens_gdb_inside_the_kernel_and_passes_arguments_on(self):
        self.environment = (self.environment or {}) | {"WARPSTUB": str(WARPSTUB)}
        demo = self.start(
            ROOT / "scripts/demo", "-nx", "-batch", "-ex", "cuda thread 170", "-ex", "print threadIdx.x", cwd="/"
        )
        self.assertEqual(demo.finish(), 0)
        self.assertRegex(demo.transcript, r"^(Live|Not live)")
        self.assertRegex(demo.transcript, r"bitreverse.cu:\d+\n\d+\t +\w.*\n\$1 = 170\n")


@group("main")
class DemoOnRecording(Demo, Case):
    def setUp(self):
        # The demo takes a machine whose nvidia-smi fails for one without a GPU.
        folder = self.folder()
        (folder / "nvidia-smi").symlink_to(shutil.which("false"))
        self.environment = {"PATH": f"{folder}:{os.environ['PATH']}"}


@needs_gpu
class DemoOnGpu(Demo, Case):
    pass
