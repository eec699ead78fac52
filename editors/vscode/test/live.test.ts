// These tests run on the stand-in driver, which plays a trace and executes no GPU code.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { afterEach, it } from "node:test";
import { Background } from "./browser";
import { Editor, eventually, hasCells, range, sees } from "./editor";
import { buildOnStandIn, lineOf, makeWorkspace, reversed, sourceFile, WARPSTUB } from "./workspace";

const workspace = makeWorkspace(sourceFile("bitreverse.cu"));
const [program, mocks] = [path.join(workspace, "bitreverse"), path.join(workspace, "../mocks")];
const driver = buildOnStandIn(workspace);
fs.mkdirSync(mocks);
// This takes the place of `ssh -T -- HOST COMMAND`, and runs the command here.
fs.writeFileSync(path.join(mocks, "ssh"), '#!/bin/sh\necho "ssh to $3" >&2\nexec sh -c "$4"\n', { mode: 0o755 });
const editor = new Editor(workspace, { ...driver, PATH: `${mocks}:${process.env.PATH ?? ""}` });

const AFTER_REVERSAL = lineOf("bitreverse.cu", "unsigned *mine");
const printed = (count: number) => new RegExp(`reversed: ${range(count).map(reversed).join(" ")}$`, "m");
const started: Background[] = [];
afterEach(async () => {
  for (const process of started.splice(0)) await process.stop();
});

function start(command: string, words: string[], environment: Record<string, string> = {}): Background {
  const process = new Background(command, words, { ...driver, ...environment });
  started.push(process);
  return process;
}

async function launch(name: string, attributes: object): Promise<void> {
  editor.write(".vscode/launch.json", {
    configurations: [{ name, type: "warpstub", request: "launch", ...attributes }],
  });
  await editor.command("View: Show Run and Debug");
  await sees(editor.page.locator(".start-debug-action-item"), name);
  await editor.page.keyboard.press("F5");
}

function isRunning(): boolean {
  const executableOf = (pid: string) => {
    try {
      return fs.readlinkSync(`/proc/${pid}/exe`);
    } catch {
      return undefined;
    }
  };
  return fs.readdirSync("/proc").some((pid) => executableOf(pid) === program);
}

it("debugs a CUDA program on F5, with no launch.json", async () => {
  await editor.setBreakpoint("bitreverse.cu", lineOf("bitreverse.cu", "cudaMalloc"));
  await editor.setBreakpoint("bitreverse.cu", AFTER_REVERSAL, "threadIdx.x == 170");
  await editor.page.keyboard.press("F5");
  await editor.hasValue("shown", 12);
  await sees(editor.gpuView, "No kernel is running.");
  await editor.fromMenu(editor.variable("numbers"), "Show as Table and Heat Map");
  await editor.pageWith("`numbers` is a variable of the host.");
  await editor.press("Continue");
  await editor.isStoppedAt("bitreverse.cu", AFTER_REVERSAL);
  await sees(editor.focus, "thread (170,0,0)");
  await editor.hasValue("index", 170);
  await editor.typeInConsole("set var index = 7");
  await editor.hasValue("index", 7);
  await editor.press("Step Over");
  await editor.isStoppedAt("bitreverse.cu", AFTER_REVERSAL + 1);
  await editor.command("Remove All Breakpoints");
  await editor.press("Continue");
  await editor.command("Debug Console: Focus on Debug Console View");
  await sees(editor.console, printed(12));
  await editor.stopButton.waitFor({ state: "detached" });
});

it("debugs a Python script on F5, takes a breakpoint while it runs, and ends it", async () => {
  const script = [
    "import os, sys, time",
    'print("from", sys.prefix, flush=True)',
    'while not os.path.exists("go"): time.sleep(0.1)',
    'os.execv("bitreverse", ["bitreverse"])',
  ];
  execFileSync("python3", ["-m", "venv", "--without-pip", path.join(workspace, ".venv")]);
  editor.write("job.py", script.join("\n"));
  await editor.openSource("job.py");
  await editor.page.keyboard.press("F5");
  await editor.command("Debug Console: Focus on Debug Console View");
  await sees(editor.console, `from ${workspace}/.venv`);
  await editor.setBreakpoint("bitreverse.cu", AFTER_REVERSAL);
  await sees(editor.console, "pending");
  editor.write("go", "");
  await editor.isStoppedAt("bitreverse.cu", AFTER_REVERSAL);
  await editor.typeInConsole("print array[1]");
  await sees(editor.console, `= ${reversed(1)}`);
  assert.ok(isRunning());
  await editor.stop();
  await eventually(() => assert.ok(!isRunning()));
});

it("asks which program a source belongs to", async () => {
  editor.write("kernels.cu", "// This has no program of its own name.\n");
  await editor.setBreakpoint("bitreverse.cu", AFTER_REVERSAL);
  await editor.fromMenu(await editor.inExplorer("kernels.cu"), "Debug with warpstub");
  await editor.choose("bitreverse");
  await sees(editor.notifications, "bitreverse is older than kernels.cu");
  await editor.isStoppedAt("bitreverse.cu", AFTER_REVERSAL);
});

it("attaches to a hung program, and leaves it running", async () => {
  const hung = start(program, [], { CUDA_STANDIN_FATE: "hang" });
  await hung.expect(/launched/);
  await editor.command("warpstub: Attach to Process");
  await editor.choose(String(hung.process.pid));
  await sees(editor.gpuView, "256 threads");
  await editor.goToThread("thread 170");
  await sees(editor.focus, "thread (170,0,0)");
  await editor.press("Continue");
  await sees(editor.gpuView, "The program is running.");
  await editor.press("Pause");
  await sees(editor.gpuView, "256 threads");
  await editor.press("Continue");
  await sees(editor.gpuView, "The program is running.");
  await editor.stop();
  await eventually(() =>
    assert.match(fs.readFileSync(`/proc/${String(hung.process.pid)}/status`, "utf8"), /State:\sS.*TracerPid:\s0\n/s),
  );
});

it("connects to a stub that is already running", async () => {
  const stub = start(WARPSTUB, [":0", program]);
  const port = (await stub.expect(/(?<=Listening on port )\d+/)).trim();
  await editor.setBreakpoint("bitreverse.cu", AFTER_REVERSAL);
  await editor.command("warpstub: Connect to Remote Stub");
  await editor.answer("Where does the stub listen?", "| touch file:1");
  await sees(editor.page.locator(".quick-input-message"), "HOST:PORT");
  await editor.answer("HOST:PORT", `localhost:${port}`);
  await editor.press("Continue");
  await editor.isStoppedAt("bitreverse.cu", AFTER_REVERSAL);
  await editor.command("warpstub: Show as Table and Heat Map");
  await editor.answer("Which array?", "array[0]@4");
  await hasCells(await editor.pageWith("Elements: 4"), [range(4).map(reversed)]);
  await editor.stop();
  assert.ok(isRunning());

  await stub.stop();
  await editor.command("warpstub: Connect to Remote Stub");
  await editor.answer("Where does the stub listen?", `localhost:${port}`);
  await sees(editor.dialog, "Check that warpstub listens there.");
});

it("runs a configuration through ssh, with its arguments", async () => {
  await launch("On a node", { program, host: "node.invalid", args: ["3", "--", "a b"] });
  await editor.command("Debug Console: Focus on Debug Console View");
  await sees(editor.console, printed(3));
  await sees(editor.console, "ssh to node");
});

it("runs a script with the interpreter, the folder and the commands that a configuration names", async () => {
  fs.mkdirSync(path.join(workspace, "run here"));
  editor.write("where.py", "import os, sys\nprint(os.getcwd(), sys.argv[1:], os.environ['GREETING'], sep=';')\n");
  const python = path.join(mocks, "python");
  fs.writeFileSync(python, '#!/bin/sh\necho "the chosen interpreter"\nexec python3 "$@"\n', { mode: 0o755 });
  const how = {
    python,
    cwd: "run here",
    args: ["$HOME", "a b"],
    env: { GREETING: "good day" },
    gdbCommands: ["print 6 * 7"],
  };
  await launch("Script", { program: "${workspaceFolder}/where.py", ...how });
  await editor.command("Debug Console: Focus on Debug Console View");
  await sees(editor.console, `${workspace}/run here;['$HOME', 'a b'];good day`);
  await sees(editor.console, /= 42.*the chosen interpreter/s);
});

it("stops at a fault with no breakpoint set", async () => {
  await launch("Faulting", { program: "${workspaceFolder}/bitreverse", env: { CUDA_STANDIN_FATE: "fault" } });
  await sees(editor.report, /GPU fault.*bitreverse<<</s);
  // The stand-in's warp 5 is the one that faults.
  await sees(editor.focus, `thread (${5 * 32},0,0)`);
});

it("names a mistake in launch.json", async () => {
  await launch("Mistaken", { program, args: "3" });
  await sees(editor.dialog, '"args" in launch.json must be a list of strings.');
  await editor.page.keyboard.press("Escape");
  await launch("Missing", { program: "./absent" });
  await sees(editor.dialog, "absent");
});
