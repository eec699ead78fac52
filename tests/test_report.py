"""warpstub report: on dumps from a real GPU, on host programs, on the stand-in, and on a real GPU."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

from .harness import (
    DATA,
    PROGRAMS,
    WARPSTUB,
    Case,
    dump,
    find_tool,
    gpu_program,
    group,
    line_of,
    needs_gpu,
    shares_gpu,
    standin,
)

RELEASE = ["-O3", "-lineinfo"]
FAR = 1 << 28
INDEXINGS = ("narrow", "clamped", "divided")


def at(text):
    return line_of("faults.cu", text)


LOAD_CHAIN = [
    ("peek", at("return cells[at]")),
    ("row", at("return peek(")),
    ("tile", at("return row(")),
    ("load", at("= tile(cells")),
]


class Reports(Case):
    def report(self, *arguments, status=1):
        process = self.start(WARPSTUB, "report", *arguments)
        self.assertEqual(process.finish(), status, process.transcript)
        return process.transcript

    def json(self, *arguments, status=1):
        path = self.folder() / "report.json"
        self.output = self.report("--json", "-o", path, *arguments, status=status)
        report = json.loads(path.read_text())
        self.assertEqual(report["version"], 1)
        return report

    def fault(self, *arguments):
        """The fault, and the kernel's arguments by position."""
        (self.process,) = self.json(*arguments)["processes"]
        gpu = self.process["gpu"]
        return gpu["fault"], [found["value"] for found in gpu["kernels"][gpu["fault"]["kernel"]]["arguments"]]

    def assertIsTheLoad(self, fault, arguments, has_lines=True):
        self.assertEqual((fault["block"], fault["thread"], fault["lane"]), ([2, 0, 0], [45, 0, 0], 13))
        self.assertEqual(int(fault["access"]["address"], 16), int(arguments[1], 16) + 4 * (FAR + 45))
        self.assertEqual(fault["access"]["other_lanes"], [])
        frames = [(frame["function"], frame["line"]) for frame in fault["frames"]]
        self.assertEqual(frames, LOAD_CHAIN if has_lines else [("load", None)])

    def assertIsTheIndexing(self, fault, arguments):
        self.assertEqual(fault["thread"], [45, 0, 0], fault["why_access_is_unknown"])
        self.assertEqual(int(fault["access"]["address"], 16), int(arguments[0], 16) + 4 * FAR * 45)

    def assertIsTheHang(self, text, state):
        barrier, loop = line_of("hang.cu", "__syncthreads"), line_of("hang.cu", "while (!*flag) {}")
        self.assertIn(f"waiting: warps 0-1,3, at a barrier in exchange at hang.cu:{barrier}", text)
        self.assertIn(f"not arrived: warp 2, {state} in exchange at hang.cu:{loop}", text)


class Dumps(Reports):
    def test_the_lane_and_the_address_in_every_kind_of_build(self):
        for name in ("faults-load", "lineinfo-load", "bare-load"):
            fault, arguments = self.fault("--core", dump(name))
            self.assertIsTheLoad(fault, arguments, has_lines=name != "bare-load")
            self.assertTrue(fault["access"]["is_inferred"])
            self.assertRegex(fault["instruction"], r"^LDG?\.E ")

    def test_every_kind_of_access(self):
        for name, effect, offset in [
            ("lineinfo-store", "store", 4 * (FAR + 45)),
            ("lineinfo-atomic", "atomic", 4 * (FAR + 64)),
            ("lineinfo-misaligned", "load", 4 * 45 + 2),
        ]:
            fault, arguments = self.fault("--core", dump(name))
            access = fault["access"]
            self.assertEqual((fault["lane"], access["effect"], access["nearest"]["offset"]), (13, effect, offset))
            self.assertEqual(int(access["address"], 16), int(arguments[0], 16) + offset)
            self.assertEqual(access["nearest"]["distance"], max(0, offset - access["nearest"]["mapped_size"]))
        self.assertEqual(self.fault("--core", dump("faults-shared"))[0]["access"]["space"], "shared")

    def test_every_way_of_indexing(self):
        for kernel in INDEXINGS:
            self.assertIsTheIndexing(*self.fault("--core", dump(f"indexing-{kernel}")))

    def test_an_address_that_is_lost_is_not_guessed(self):
        fault, _ = self.fault("--core", dump("stencil"))
        self.assertEqual((fault["access"], fault["thread"]), (None, None))
        self.assertIn("overwritten", fault["why_access_is_unknown"])

    def test_an_assertions_text(self):
        text = self.report("--core", dump("faults-insist"))
        self.assertIn(f'!is_culprit() && "the culprit came" (faults.cu:{at("the culprit came")})', text)

    def test_a_hang(self):
        for name in ("hang", "hang-lineinfo"):
            self.assertIsTheHang(self.report("--core", dump(name), status=0), "running")
        self.assertIsTheHang(self.open_dump(dump("hang"))("cuda explain"), "running")

    def test_a_small_dump_says_the_same(self):
        small = self.folder() / "small"
        original, _ = self.fault("--core", dump("faults-load"), "--dump", small)
        fault, arguments = self.fault("--core", small)
        self.assertIsTheLoad(fault, arguments)
        self.assertEqual((fault["frames"], fault["source_line"]), (original["frames"], original["source_line"]))
        self.assertValues(self.open_dump(small), {"at": str(FAR + 45), "threadIdx.x": "45"})

    def test_colours_are_for_a_terminal(self):
        self.assertNotIn("\x1b", self.report("--core", dump("hang"), status=0))
        ours, theirs = pty.openpty()
        environment = {"TERM": "xterm"}
        subprocess.run([WARPSTUB, "report", "--core", dump("hang")], stdout=theirs, env=environment, check=True)
        self.assertIn(b"\x1b[1mState of", os.read(ours, 4096))
        os.close(ours), os.close(theirs)


class Stored(Reports):
    HOSTILE = '</td><script>document.title="run"</script><img src=x onerror=alert(1)>\x1b[2J'

    def hostile_report(self):
        text = (DATA / "report-1.json").read_text()
        path = self.folder() / "hostile.json"
        path.write_text(re.sub(r"exchange|hang\.cu", lambda _: json.dumps(self.HOSTILE.replace("/", ""))[1:-1], text))
        return path

    def test_version_1_opens(self):
        self.assertIsTheHang(self.report("--merge", DATA / "report-1.json", status=0), "spinning")

    def test_other_files_are_refused(self):
        (newer := self.folder() / "newer").write_text('{"version": 99}')
        self.assertRefuses(["report", "--merge", newer], "version 99", "upgrade")
        self.assertRefuses(["report", "--merge", __file__], "not from `warpstub report --json`")
        self.assertRefuses(["report", "--core", dump("stencil"), dump("hang"), "--dump", newer], "saves one process")
        self.assertRefuses(["report", "-o", "/no/such/folder/report", "true"], "cannot write")

    def test_names_stay_text_on_a_terminal(self):
        self.assertIn("alert(1)>\\u{1b}[2J", self.report("--merge", self.hostile_report(), status=0))

    @group("browser")
    def test_the_page_in_a_browser(self):
        page = (folder := self.folder()) / "report.html"
        self.report("--html", "-o", page, "--merge", self.hostile_report(), status=0)
        options = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
        options += ["--disable-component-update", "--disable-sync", "--disable-quic", f"--user-data-dir={folder}/user"]
        options += ["--no-sandbox"] * (os.geteuid() == 0)
        browser = [find_tool("chromium"), *options, "--dump-dom", page.as_uri()]
        shown = subprocess.run(browser, capture_output=True, text=True, timeout=60, check=True).stdout
        tags = set(re.findall(r"<(\w+)", re.sub(r'title="[^"]*"', "", shown)))
        self.assertEqual(tags & {"script", "img", "figure", "details"}, {"figure", "details"})
        self.assertIn("&lt;script&gt;document.title", shown)
        squares = re.findall(r'<i class="([\w-]+)" title="warp (\d)', shown)
        self.assertEqual(
            squares, [("at-a-barrier", "0"), ("at-a-barrier", "1"), ("spinning", "2"), ("at-a-barrier", "3")]
        )


class Commands(Reports):
    SLEEPER = "import time\ndef doze():\n  print('ready', flush=True); time.sleep(2)\ndoze()\nprint('woke')"

    def test_a_clean_run_keeps_its_status(self):
        self.pretend_driver()
        text = self.report("--", "sh", "-c", "echo 'a  b' | cat; (exit 9); kill -USR1 $$", status=-signal.SIGUSR1)
        self.assertRegex(text, r"^a  b\n.*no GPU fault was seen\.$")
        self.assertIn("can be missed. `warpstub report --check-stores`", self.report("--rewrite=off", "true", status=0))
        self.report("sh", "-c", "exit 3", status=3)

    def test_python_and_native_stacks_leave_the_process_unharmed(self):
        program = self.start(sys.executable, "-c", self.SLEEPER)
        program.expect("ready")
        (thread,) = self.json("--pid", program.pid, status=0)["processes"][0]["threads"]
        self.assertEqual(
            [(frame["function"], frame["line"]) for frame in thread["python"]], [("doze", 3), ("<module>", 4)]
        )
        self.assertIn("_start", [frame["function"] for frame in thread["native"]])
        program.expect("woke")

    def test_a_timeout(self):
        self.assertIn(
            "doze at <string>:3", self.report("--timeout", "1", sys.executable, "-c", self.SLEEPER, status=124)
        )

    def test_a_fault_in_a_descendant(self):
        program, self.environment = standin(fate="fault")
        text = self.report("sh", "-c", f"({program} && echo succeeded) & wait")
        self.assertRegex(
            text, rf"(?s)Warp Illegal Address.*main at bitreverse.cu:{line_of('bitreverse.cu', 'cudaDeviceSync')}"
        )
        self.assertNotIn("succeeded\n", text.replace("echo succeeded", ""))

    def test_a_fault_whose_stop_the_driver_loses(self):
        program, environment = standin(fate="fault")
        self.environment = environment | {"CUDA_STANDIN_LOSES_STOP": "1"}
        self.assertIn("Warp Illegal Address", self.report(program))

    def test_a_fault_that_the_driver_announces_and_does_not_hold(self):
        program, environment = standin(fate="fault", hides_cubin=True)
        self.environment = environment | {"CUDA_STANDIN_DROPS_FAULT": "1"}
        (process,) = self.json(program)["processes"]
        self.assertEqual([part["part"] for part in process["unread"]], ["gpu"])
        self.assertIn(f"process {process['pid']} had a GPU fault that could not be read", self.output)
        self.assertNotIn("no GPU fault", self.report(program))
        self.debug(program, "run")
        self.stub.expect("had a GPU fault that could not be read")

    def test_a_fault_that_was_read_is_not_called_unread(self):
        program, self.environment = standin(fate="fault", hides_cubin=True)
        self.assertNotIn("could not be read", self.report(program) + self.report("--grace", "0", program))


@needs_gpu
class OnGpu(Reports):
    @shares_gpu
    def test_every_kind_of_build_and_a_graph(self):
        for flags, kernel in [(["-g", "-G"], "load"), (RELEASE, "load"), (["-O3"], "load"), (RELEASE, "graph")]:
            fault, arguments = self.fault("--", gpu_program("faults", flags), kernel)
            self.assertIsTheLoad(fault, arguments, has_lines=flags != ["-O3"])
            self.assertEqual(fault["access"]["nearest"]["offset"], 4 * (FAR + 45))

    @shares_gpu
    def test_every_way_of_indexing(self):
        for kernel in INDEXINGS:
            self.assertIsTheIndexing(*self.fault(gpu_program("indexing", RELEASE), kernel))

    @shares_gpu
    def test_launch_sites(self):
        self.fault("--launch-sites", gpu_program("faults"), "load")
        self.assertEqual(self.process["launch_site"]["native"]["line"], at('wants("load")'))

    @shares_gpu
    def test_pytorch(self):
        fault, _ = self.fault("--launch-sites", sys.executable, PROGRAMS / "python/torch_index.py")
        self.assertIn("index out of bounds", fault["assertion"])
        self.assertEqual(self.process["launch_site"]["python"]["line"], line_of("torch_index.py", "table[indices]"))

    @shares_gpu
    def test_triton(self):
        fault, arguments = self.fault(sys.executable, PROGRAMS / "python/triton_kernel.py", "wild")
        self.assertEqual(fault["source_line"], "values = tl.load(source + program * stride + offsets)")
        self.assertEqual(
            int(fault["access"]["address"], 16), int(arguments[0], 16) + 4 * ((1 << 30) + fault["thread"][0])
        )
        self.assertIn("<module>", [frame["function"] for frame in self.process["threads"][0]["python"]])

    @shares_gpu
    def test_a_worker_process(self):
        library = gpu_program("library", ["-g", "-G", "-shared", "-Xcompiler", "-fPIC"])
        for method in ("fork", "spawn"):
            self.assertIn(
                "work at workers.py",
                self.report(sys.executable, PROGRAMS / "python/workers.py", library, method, "wild"),
            )

    def test_the_checking_mode_catches_the_store_that_is_lost(self):
        program = gpu_program("last_store", RELEASE)
        fault, arguments = self.fault("--check-stores", program)
        self.assertEqual((fault["thread"], fault["access"]["is_inferred"]), ([45, 0, 0], False))
        self.assertEqual(int(fault["access"]["address"], 16), int(arguments[0], 16) + 4 * ((1 << 36) + 45))
        self.assertIn("no bad store", self.report("--check-stores", gpu_program("bitreverse"), status=0))

    def test_spinning_is_told_from_progress(self):
        for flags in (["-g", "-G"], RELEASE):
            self.assertIsTheHang(self.report("--timeout", "4", gpu_program("hang", flags), status=124), "spinning")
        self.assertIn("warp 2, progressing", self.report("--timeout", "4", gpu_program("hang"), "busy", status=124))

    def test_a_running_job_is_unharmed(self):
        program = self.start(gpu_program("flow"), "endless", "20")
        program.expect("launched")
        small = self.folder() / "small"
        self.assertRegex(self.report("--pid", program.pid, "--dump", small, status=0), r"40 spinning in endless")
        self.assertEqual(self.open_dump(small).functions(), ["endless"])
        self.debug(gpu_program("flow"), f"attach {program.pid}", "cuda thread 0", "set var out[0] = 5", "detach")
        program.expect("cudaSuccess: 5 0")

    def test_a_fault_on_a_full_gpu_makes_a_small_dump(self):
        small = self.folder() / "small"
        for mode in ("one", "all"):
            fault, _ = self.fault("--dump", small, gpu_program("crowd", RELEASE), mode)
            self.assertLess(small.stat().st_size, 20e6)
            self.assertEqual(self.fault("--core", small)[0]["frames"], fault["frames"])
            self.assertEqual(self.open_dump(small).functions(), ["crowd"])
            if mode == "one":
                self.assertEqual((fault["block"], fault["thread"]), ([1000, 0, 0], [45, 0, 0]))

    def test_ranks_under_torchrun(self):
        script = PROGRAMS / "python/ranks.py"
        job = self.start(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", script)
        for _ in range(4):
            job.expect("ready")
        text = self.report("--here", "--match", script, status=0)
        self.assertRegex(text, r"(?s)^State of rank 1,.*Python stacks.*ranks 1\n.*load_data.*ranks 0,2-3\n.*exchange")
        self.assertRegex(text, r"GPU stacks\n  ranks 0-3\n")
