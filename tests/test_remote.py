"""Other users and other machines. A network namespace plays the node, so these tests need root or sudo."""

import getpass
import ipaddress
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from .harness import WARPSTUB, Case, Gdb, Stub, group, host_program, standin
from .test_host import AWKWARD_ARGUMENTS
from .test_walkthrough import LAUNCH

AS_ROOT = [] if os.geteuid() == 0 else ["sudo", "--non-interactive", "--preserve-env"]
AS_ME = ["setpriv", f"--reuid={os.geteuid()}", f"--regid={os.getegid()}", "--clear-groups"]
AS_NOBODY = [*AS_ROOT, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
# These addresses are reserved for benchmarks and never routed. Each process takes its own /30, so tests can overlap.
SUBNET = ipaddress.ip_address("198.18.128.0") + os.getpid() % 8192 * 4
HERE, NODE = str(SUBNET + 1), str(SUBNET + 2)
ASK_FOR_STOP = "import socket; s = socket.socket({}); s.connect({!r}); s.send(b'$?#3f'); print(s.recv(9) or 'closed')"


@group("remote")
class SharedNode(Case):
    def ask(self, prefix, family, address):
        script = ASK_FOR_STOP.format(f"socket.{family}", address)
        return subprocess.run(
            [*prefix, "/usr/bin/python3", "-c", script], capture_output=True, text=True, cwd="/"
        ).stdout

    def assertOnlyOwnerGetsIn(self, stub, family, address):
        self.assertNotIn("+", self.ask(AS_NOBODY, family, address))
        stub.expect("refused a connection")
        self.assertIn("+", self.ask([], family, address))

    def test_loopback(self):
        stub = self.warpstub("--multi", ":0").listen()
        self.assertOnlyOwnerGetsIn(stub, "AF_INET", ("127.0.0.1", stub.port))
        self.assertOnlyOwnerGetsIn(stub, "AF_INET6", ("::1", stub.port))
        self.assertNotIn("warning", stub.transcript)

    def test_a_unix_socket_that_anyone_may_open(self):
        path = self.folder() / "socket"
        stub = self.warpstub("--multi", f"unix:{path}")
        stub.expect("Listening on socket")
        path.parent.chmod(0o777)
        path.chmod(0o777)
        self.assertOnlyOwnerGetsIn(stub, "AF_UNIX", str(path))


@group("remote")
class OtherMachine(Case):
    def setUp(self):
        name = f"warpstub{os.getpid()}"
        self.on_node = [*AS_ROOT, "ip", "netns", "exec", name]
        subprocess.run([*AS_ROOT, "ip", "netns", "add", name], check=True)
        self.addCleanup(subprocess.run, [*AS_ROOT, "ip", "netns", "delete", name])
        for command in (
            f"link add name {name} type veth peer name node netns {name}",
            f"address add {HERE}/30 dev {name}",
            f"link set {name} up",
            f"-n {name} address add {NODE}/30 dev node",
            f"-n {name} link set node up",
            f"-n {name} link set lo up",
        ):
            subprocess.run([*AS_ROOT, "ip", *command.split()], check=True)
        self.addCleanup(subprocess.run, [*AS_ROOT, "ip", "link", "delete", name])

    def stub_on_node(self, *arguments):
        return self.start(*self.on_node, *AS_ME, WARPSTUB, "--multi", *arguments, kind=Stub).listen()

    def test_a_bare_port_is_not_reachable(self):
        with self.assertRaises(ConnectionRefusedError):
            socket.create_connection((NODE, self.stub_on_node(":0").port))

    def test_a_named_address_warns_and_obeys_allow(self):
        for network, is_let_in in ((f"{HERE}/32", True), ("198.19.0.0/16", False)):
            stub = self.stub_on_node("--allow", network, f"{NODE}:0")
            self.assertIn("warning", stub.transcript)
            with socket.create_connection((NODE, stub.port)):
                stub.expect(f"Remote debugging from host {HERE}" if is_let_in else f"{HERE} is outside the networks")

    def start_sshd(self, delay=0.0, environment=None):
        """Afterwards `ssh node` reaches the node, with warpstub on its PATH."""
        folder = self.folder()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        variables = {"PATH": f"{WARPSTUB.parent}:/usr/bin:/bin"} | (environment or {})
        settings = [
            f"HostKey {folder}/host",
            f"AuthorizedKeysFile {folder}/user.pub",
            f"ListenAddress {NODE}:2222",
            "StrictModes no",
            "PidFile none",
        ]
        (folder / "sshd").write_text(
            "\n".join([*settings, "SetEnv " + " ".join(f"{name}={value}" for name, value in variables.items())])
        )
        subprocess.run([*AS_ROOT, "mkdir", "-p", "/run/sshd"], check=True)
        self.start(*self.on_node, *AS_ME, "/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd").expect("listening")

        options = [
            f"HostName {NODE}",
            "Port 2222",
            f"User {getpass.getuser()}",
            f"IdentityFile {folder}/user",
            "LogLevel error",
        ]
        options += ["StrictHostKeyChecking no", "UserKnownHostsFile /dev/null"]
        if delay:
            options.append(
                f"ProxyCommand {sys.executable} {Path(__file__).parent}/harness/slow_link.py %h %p {delay / 2}"
            )
        (folder / "config").write_text("\n".join(["Host node", *options]))
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        (folder / "ssh").chmod(0o755)
        self.environment = {"PATH": f"{folder}:{os.environ['PATH']}"}

    def assertArgumentsArrive(self, transcript):
        self.assertIn("".join(f"argument <{word}>\n" for word in AWKWARD_ARGUMENTS), transcript)

    def test_gdb_through_a_pipe_to_ssh(self):
        self.start_sshd()
        remote = shlex.join(["warpstub", "-", str(host_program("counter")), *AWKWARD_ARGUMENTS])
        gdb = self.gdb(f"target extended-remote | ssh -T node {shlex.quote(remote)}", "break square", "continue")
        self.assertEqual(gdb.functions(), ["square", "main"])
        gdb("delete", "continue", "disconnect")
        self.assertArgumentsArrive(gdb.transcript)

    def remote_gdb(self, *command):
        gdb = self.start(
            WARPSTUB, "gdb", "--client", self.GDB, "--host", "node", *command, "--", *Gdb.OPTIONS, kind=Gdb
        )
        gdb.until_prompt()
        return gdb

    @group("lldb")
    def test_one_command_for_each_client(self):
        self.start_sshd()
        gdb = self.remote_gdb(host_program("counter"), *AWKWARD_ARGUMENTS)
        self.assertIn("exited with code 06", gdb("run"))
        gdb("disconnect")
        self.assertArgumentsArrive(gdb.transcript)
        lldb = self.lldb("--host", "node", host_program("counter"), *AWKWARD_ARGUMENTS)
        self.assertIn("exited with status = 6", lldb("continue"))
        lldb.send("quit")
        lldb.finish()
        self.assertArgumentsArrive(lldb.transcript)

    def test_a_kernel_over_a_30_ms_link(self):
        program, environment = standin()
        self.start_sshd(0.030, environment)
        gdb = self.remote_gdb(program)
        self.assertIn(LAUNCH, gdb("set sysroot", "break bitreverse", "run"))
        gdb("cuda thread 170", "next")
        self.assertEqual(gdb.value("index"), "170")
        # Once the link is deleted, sshd would never learn that the client has gone.
        gdb("kill", "disconnect")
