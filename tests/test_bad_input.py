"""Each mistake gets one line that names it, and a failing status. A bad packet gets an error reply."""

import ctypes.util
import random
import shutil

from .harness import Case, dump, gpu_program, has_gpu, host_program, standin

MAX_PACKET = 128 * 1024


class CommandLine(Case):
    def test_a_missing_program(self):
        self.assertRefuses([":0", "./no-such-program"], "no-such-program", "no such file")
        self.assertRefuses(["gdb", "./no-such-program"], "no-such-program", "no such file")

    def test_a_file_that_is_no_program(self):
        self.assertRefuses([":0", __file__], "not executable", "chmod")

    def test_a_missing_program_in_a_session(self):
        gdb = self.debug(host_program("counter"), "set remote exec-file /no/such/program")
        self.assertIn("failed", gdb("run"))
        self.stub.expect("cannot run /no/such/program")
        self.assertIn("exited normally", gdb(f"set remote exec-file {host_program('counter')}", "run"))

    def test_a_missing_process(self):
        self.assertRefuses(["--attach", ":0", "4194999"], "4194999", "no such process")

    def test_a_port_in_use(self):
        port = self.warpstub("--multi", ":0").listen().port
        self.assertRefuses(["--multi", f":{port}"], f"port {port} is in use")

    def test_a_missing_driver(self):
        if has_gpu() or ctypes.util.find_library("cuda"):
            # An installed driver cannot be taken away, but it can be hidden behind a file that does not load.
            self.pretend_driver()
        program = gpu_program("bitreverse")
        for arguments in ([":0", program], ["gdb", program], ["--gpu=eager", "--multi", ":0"]):
            self.assertRefuses(arguments, "NVIDIA driver cannot be loaded", "--gpu=off")
        self.assertIn("main", self.debug(program, "break main", options=["--gpu=off"])("run"))

    def test_a_missing_debugger_library(self):
        program, environment = standin()
        folder = self.folder()
        shutil.copy(f"{environment['LD_LIBRARY_PATH']}/libcuda.so.1", folder)
        (folder / "libcudadebugger.so.1").touch()
        self.environment = environment | {"LD_LIBRARY_PATH": str(folder)}
        self.assertRefuses([":0", program], "libcudadebugger", "install")
        # If the stub finds this out only when the program starts CUDA, host debugging goes on.
        run = self.debug(program)("run")
        self.assertIn("libcudadebugger", run)
        self.assertIn("exited normally", run)

    def test_doctor_names_what_is_wrong(self):
        self.pretend_driver()
        doctor = self.warpstub("doctor")
        self.assertEqual(doctor.finish(), 1)
        self.assertRegex(doctor.transcript, r"ok +run +ptrace works")
        self.assertRegex(doctor.transcript, r"FAIL libraries +the NVIDIA driver cannot be loaded.*install")
        self.assertRegex(doctor.transcript, r"ok +gdb +GNU gdb")


class CoreFiles(Case):
    def assertRefusesCore(self, contents, phrase):
        path = self.folder() / "core"
        path.write_bytes(contents)
        self.assertRefuses(["--core", path, ":0"], str(path), phrase)

    def test_truncated(self):
        whole = dump("stencil").read_bytes()
        for size in (64, len(whole) // 2, len(whole) - 1):
            self.assertRefusesCore(whole[:size], "truncated")

    def test_foreign(self):
        for contents in (b"", b"some text\n", host_program("counter").read_bytes()):
            self.assertRefusesCore(contents, "not an NVIDIA GPU core dump")

    def test_a_host_core(self):
        path = self.folder() / "core"
        self.debug(host_program("counter"), "start", f"gcore {path}")
        self.assertRefuses(["--core", path, ":0"], "host core file")

    def test_missing(self):
        self.assertRefuses(["--core", "no-such-core", ":0"], "no-such-core", "No such file")


class Packets(Case):
    def setUp(self):
        self.client = self.wire(self.warpstub(":0", host_program("counter")).listen())

    def assertLives(self):
        self.assertEqual(self.client(b"?")[:3], b"T05")

    def test_malformed(self):
        for packet in (
            b"m",
            b"mzz,1",
            b"M0,9:00",
            b"Hq",
            b"vCont;",
            b"vCont;t",
            b"Z0,",
            b"P=",
            b"G00",
            b"p9999",
            b"qRcmd,x",
            b"vFile:open:zz",
        ):
            self.assertEqual(self.client(packet)[:1], b"E", packet)
        self.assertEqual(self.client(b"qNoSuchPacket"), b"")
        self.assertLives()

    def test_a_wrong_checksum(self):
        self.assertEqual(self.client(b"QStartNoAckMode"), b"OK")
        self.client.socket.sendall(b"$g#00")
        self.assertEqual(self.client.reply()[:1], b"E")
        self.assertLives()

    def test_past_the_limits(self):
        self.assertEqual(self.client(b"X" * (MAX_PACKET + 1))[:1], b"E")
        self.assertEqual(self.client(b"Z0,1000,1;X4001," + b"27" * 0x4001)[:1], b"E")
        self.assertEqual(self.client(b"Z2,1000,ffffffffffff")[:1], b"E")
        self.assertEqual(self.client(b"m0,ffffffffffffffff")[:1], b"E")
        self.assertLives()

    def test_seeded_nonsense_about_a_dump(self):
        client = self.wire(self.warpstub("--core", dump("language"), ":0").listen())
        client(b"qSupported:multiprocess+")
        choose = random.Random(1)
        for _ in range(3000):
            top = choose.choice(
                [0x9000_0400, 0x9000_041F, 0xFFF1_0000, 0xFFF2_0000, 0xFFF3_0000, 0xFFFF_9000, 0xFFFF_A000, 0xFFFF_B000]
            )
            address = (
                top << 32
                | choose.choice([0, 0x4000_0000, 0xFE00_0000, 0xFFFF_F000])
                | choose.getrandbits(choose.choice([6, 12, 30]))
            )
            self.assertRegex(client(b"m%x,%x" % (address, choose.getrandbits(10) + 1)), rb"^(E01|([0-9a-f]{2})+)$")
