"""The protocols that IDEs speak, as far as a stop in a kernel: gdb/MI, and the Debug Adapter Protocol of lldb-dap."""

import json
import re

from .harness import Case, Gdb, dump, find_tool, group, standin
from .test_walkthrough import LAUNCH, REVERSED, STORE


class MachineInterface(Case):
    def test_a_conditional_stop_selects_the_right_warp(self):
        program, self.environment = standin()
        port = self.warpstub("--multi", ":0").listen().port
        gdb = self.start(self.GDB, "-nx", "-q", "--interpreter=mi")

        def ask(command):
            gdb.send(command)
            return gdb.expect(r"(?m)^\^(.*)\n")[1]

        for command in (
            "-gdb-set sysroot /",
            f"-file-exec-and-symbols {program}",
            f"-target-select extended-remote :{port}",
            f"-gdb-set remote exec-file {program}",
            f'-break-insert --force-condition -c "index == 170" bitreverse.cu:{STORE}',
            "-exec-run",
        ):
            self.assertNotRegex(ask(command), "^error")
        stop = gdb.expect(r"(?m)^\*stopped,(.*)\n")[1]
        self.assertRegex(stop, rf'reason="breakpoint-hit".*func="bitreverse".*line="{STORE}"')
        thread = re.search(r'thread-id="(\d+)"', stop)[1]
        threads = ask("-thread-info")
        self.assertIn(f'current-thread-id="{thread}"', threads)
        name = f',name="{re.escape(LAUNCH)}"' if Gdb.has_xml() else ""
        self.assertRegex(threads, rf'id="{thread}",[^}}]*details="block \(0,0,0\) thread \(170,0,0\)"{name}')
        self.assertEqual(re.findall(r'func="(\w+)"', ask(f"-stack-list-frames --thread {thread}")), ["bitreverse"])
        variables = ask(f"-stack-list-variables --thread {thread} --frame 0 --simple-values")
        self.assertIn(f'name="value",type="unsigned int",value="{REVERSED[170]}"', variables)
        self.assertIn('numchild="256"', ask("-var-create shared * array"))
        self.assertIn('exp="170",numchild="0",value="170"', ask("-var-list-children --all-values shared 170 171"))

    def test_a_table_is_the_targets_output(self):
        gdb = self.warpstub("gdb", "--client", self.GDB, "--core", dump("hang"), "--", "-nx", "--interpreter=mi")
        gdb.send('-interpreter-exec console "info cuda kernels"')
        self.assertRegex(gdb.expect(r"(?s)(.*?)\^done")[1], r'(?m)^@"  Kernel .*\n@"\* 0 .*exchange<<<')


@group("lldb")
class DebugAdapter(Case):
    def receive(self, is_wanted):
        """Returns the first wanted message, which may have arrived before this call."""
        while not (found := [message for message in self.inbox if is_wanted(message)]):
            length = int(self.adapter.expect(r"Content-Length: (\d+)\r\n\r\n")[1])
            self.inbox.append(json.loads(self.adapter.expect(rf"(?s)\A.{{{length}}}")[0]))
        return found[0]

    def send(self, command, **arguments):
        self.sequence += 1
        body = json.dumps({"seq": self.sequence, "type": "request", "command": command, "arguments": arguments}) + "\n"
        self.adapter.send(f"Content-Length: {len(body)}\r\n\r\n{body[:-1]}")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        response = self.receive(lambda message: message.get("request_seq") == self.sequence)
        self.assertTrue(response["success"], response)
        return response.get("body")

    def test_a_breakpoint_stops_in_the_warp(self):
        program, self.environment = standin()
        port = self.warpstub(":0", program).listen().port
        self.adapter = self.start(find_tool("lldb-dap"))
        self.sequence, self.inbox = 0, []

        self.ask("initialize", adapterID="lldb-dap", linesStartAt1=True, columnsStartAt1=True, pathFormat="path")
        self.send("attach", program=str(program), **{"gdb-remote-port": port})
        self.receive(lambda message: message.get("event") == "initialized")
        self.ask("setBreakpoints", source={"path": "bitreverse.cu"}, breakpoints=[{"line": STORE}])
        self.ask("configurationDone")
        self.ask("threads")
        stop = self.receive(
            lambda message: message.get("event") == "stopped" and message["body"].get("reason") == "breakpoint"
        )["body"]
        names = {thread["id"]: thread["name"] for thread in self.ask("threads")["threads"]}
        self.assertIn(LAUNCH, names[stop["threadId"]])
        (frame,) = self.ask("stackTrace", threadId=stop["threadId"])["stackFrames"]
        self.assertEqual((frame["line"], frame["source"]["name"]), (STORE, "bitreverse.cu"))
        scope = self.ask("scopes", frameId=frame["id"])["scopes"][0]
        variables = self.ask("variables", variablesReference=scope["variablesReference"])["variables"]
        values = {variable["name"]: variable["value"] for variable in variables}
        self.assertEqual((values["count"], values["index"]), ("256", "0"))
