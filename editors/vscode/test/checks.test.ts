// The checks run on a stand-in driver, which executes no GPU code. The dump is from an H100.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { afterEach, it } from "node:test";
import { Editor, eventually, sees } from "./editor";
import { dataFile, lineOf, makeWorkspace, ROOT, sourceFile, WARPSTUB } from "./workspace";

const workspace = makeWorkspace(...["bounds.cu", "through_driver.c", "through_driver.py"].map(sourceFile));
const build = (command: string, ...words: string[]) =>
  execFileSync(command, words, { cwd: workspace, encoding: "utf8" });
build("gcc", "-shared", "-fPIC", path.join(ROOT, "tests/standin/hookable.c"), "-o", "libcuda.so.1");
build("nvcc", "-cubin", "-arch=sm_90", "-lineinfo", "bounds.cu", "-o", "lines.cubin");
build("nvcc", "-cubin", "-arch=sm_90", "bounds.cu", "-o", "bare.cubin");
const driver = {
  LD_LIBRARY_PATH: workspace,
  STANDIN_STORE: /\.text\._Z4fillPfi:.*?\/\*(\w+)\*\/\s+STG/s.exec(build("nvdisasm", "-c", "lines.cubin"))?.[1] ?? "",
};
const editor = new Editor(workspace, driver);
const STORE = lineOf("bounds.cu", "// fill");
const hostLine = (text: string) => lineOf("through_driver.c", `// ${text}`);
const problems = () => editor.page.locator(".markers-panel");
afterEach(() => editor.command("warpstub: Clear Findings"));

/** Builds the program of bounds.cu, with its arguments fixed. */
function buildProgram(cubin: string, mistake: string): void {
  const call = `return __real_main(3, (char *[]){"", "${cubin}", "${mistake}"});`;
  editor.write("start.c", `int __real_main(int, char **); int __wrap_main() { ${call} }`);
  build("gcc", "-g", "-w", "through_driver.c", "start.c", "-Wl,--wrap=main", "-L.", "-l:libcuda.so.1", "-o", "bounds");
}

async function check(file: string): Promise<void> {
  await editor.command("Notifications: Clear All Notifications");
  await editor.fromMenu(await editor.inExplorer(file), "Check with warpstub");
  await sees(editor.page.locator(".quick-input-widget:visible"), "races on shared memory");
  await editor.page.keyboard.press("Enter");
}

async function openFindings(file: string): Promise<void> {
  await editor.command("Notifications: Clear All Notifications");
  await editor.fromMenu(await editor.inExplorer(file), "Open Findings of a Check");
}

function savedReport(): string {
  buildProgram("lines.cubin", "past");
  const words = ["check", "--keep-going", "--json", "./bounds"];
  return spawnSync(WARPSTUB, words, { cwd: workspace, env: { ...process.env, ...driver }, encoding: "utf8" }).stdout;
}

async function hasRelated(file: string, line: number, label: string): Promise<void> {
  await sees(problems(), new RegExp(String.raw`${file}\s*\[Ln ${line}, Col \d+\]\s*:\s*${label}`));
}

it("checks a program, lists a finding with its related lines, and drops it once it is fixed", async () => {
  buildProgram("lines.cubin", "freed");
  await check("bounds.cu");
  await sees(problems(), new RegExp(String.raw`bounds\.cu.*Use after free in fill: 4-byte store.*Ln ${STORE},`, "s"));
  await sees(editor.notifications, "1 finding. Checked 1 of 1 kernels for bounds.");
  await hasRelated("through_driver.c", hostLine("allocates"), "Allocated here");
  await hasRelated("through_driver.c", hostLine("frees"), "Freed here");
  await hasRelated("through_driver.c", hostLine("launches"), "Launched here");
  await problems().getByText("Freed here").click();
  await sees(editor.activeTabs, "through_driver.c");
  await sees(editor.page.locator(".statusbar"), `Ln ${hostLine("frees")},`);

  buildProgram("lines.cubin", "fixed");
  await check("bounds.cu");
  await sees(editor.notifications, "No findings. Checked 1 of 1 kernels for bounds.");
  await sees(editor.page.locator(".output-view"), "2 parameters");
  await editor.command("Problems: Focus on Problems View");
  await sees(problems(), "No problems");
});

it("checks a script, and puts a finding with no line in its kernel at the launch", async () => {
  editor.write("job.py", 'import sys\nsys.argv.append("bare.cubin")\nimport through_driver\n');
  await check("job.py");
  const launch = lineOf("through_driver.py", "cuLaunchKernel");
  await sees(
    problems(),
    new RegExp(String.raw`^through_driver\.py.*Access out of bounds in fill.*Ln ${launch},`, "ms"),
  );
  await sees(problems(), "The kernel has no line information, so this is its launch.");
  await hasRelated("through_driver.py", lineOf("through_driver.py", "# allocates"), "Allocated here");
});

it("does not take a check of a failing script for a clean one, and ends one that is cancelled", async () => {
  editor.write("job.py", 'raise SystemExit("no data")\n');
  await check("job.py");
  await sees(editor.notifications, /Checked 0 of 0 kernels.*The program has failed/);
  await sees(editor.page.locator(".output-view"), "no data");

  editor.write("job.py", 'import os, time\nprint("process", os.getpid(), "waits", flush=True)\ntime.sleep(100)\n');
  await check("job.py");
  await sees(editor.page.locator(".output-view"), /process \d+ waits/);
  const [, pid] = /process\s(\d+)/.exec(await editor.page.locator(".output-view").innerText()) ?? [];
  assert.ok(fs.existsSync(`/proc/${pid}`));
  await editor.press("Cancel");
  await eventually(() => assert.ok(!fs.existsSync(`/proc/${pid}`)));
});

it("opens the findings of a report from another machine, and keeps its text as text", async () => {
  const text = "<b>[a](command:b)$(bug)";
  const report = savedReport()
    .replaceAll(workspace, "/elsewhere")
    .replace(/"kernel": ?"fill"/, `"kernel":"${text}"`);
  editor.write("saved.json", report);
  await openFindings("saved.json");
  await sees(problems(), `Access out of bounds in ${text}: 4-byte store 0 bytes past a 512-byte allocation`);
  await sees(problems(), new RegExp(String.raw`bounds\.cu.*Ln ${STORE},.*thread \(128,0,0\)`, "s"));
  await hasRelated("through_driver.c", hostLine("launches"), "Launched here");

  editor.write("saved.json", report.replace(/\w+(\.cu?")/g, "absent$1"));
  await openFindings("saved.json");
  await sees(problems(), new RegExp(String.raw`saved\.json.*/elsewhere/absent\.cu:${STORE} was not found`, "s"));
  await editor.command("warpstub: Clear Findings");
  await sees(problems(), "No problems");
});

it("lists a fault that has come before any finding", async () => {
  const words = ["report", "--json", "--core", dataFile("stencil.nvcudmp.xz")];
  const { processes } = JSON.parse(spawnSync(WARPSTUB, words, { encoding: "utf8" }).stdout) as { processes: unknown };
  editor.write("faulted.json", { ...(JSON.parse(savedReport()) as object), processes, findings: [] });
  await openFindings("faulted.json");
  await sees(problems(), "Warp Illegal Address");
});

it("lists the finding at which a dump has stopped", async () => {
  fs.copyFileSync(sourceFile("tensors.py"), path.join(workspace, "tensors.py"));
  fs.copyFileSync(dataFile("overrun.dump"), path.join(workspace, "overrun.rec"));
  await editor.open("overrun.rec");
  await sees(editor.report, "0 bytes past a 400-byte tensor");
  await editor.command("Problems: Focus on Problems View");
  const store = lineOf("tensors.py", "# no mask");
  await sees(problems(), new RegExp(String.raw`Access out of bounds in fill: 4-byte store.*Ln ${store},`, "s"));
  await hasRelated("tensors.py", lineOf("tensors.py", "# pool allocates"), "Allocated here");
  await hasRelated("tensors.py", lineOf("tensors.py", "# pool launches"), "Launched here");
  await editor.stop();
});

it("says why a file has no findings to open", async () => {
  const report = JSON.parse(savedReport()) as object;
  for (const [contents, message] of [
    ["{", "is not JSON"],
    ["null", "is not from warpstub"],
    [{ version: 1, name: "other" }, "is not from warpstub"],
    [{ ...report, version: 2 }, "has version 2"],
    [{ ...report, findings: [{ kind: "race" }] }, "is damaged"],
    [{ ...report, findings: undefined, checked: undefined }, "is a report of a run with no checks"],
  ] as const) {
    editor.write("bad.json", contents);
    await openFindings("bad.json");
    await sees(editor.notifications, `bad.json ${message}`);
  }
});

it("debugs with the checks that launch.json lists", async () => {
  editor.write("job.py", 'import os\nprint(open(f"/proc/{os.getppid()}/cmdline").read().replace("\\0", "\\n"))\n');
  const launch = async (name: string, check: string[]) => {
    const configuration = { name, type: "warpstub", request: "launch", program: "job.py", check };
    editor.write(".vscode/launch.json", { configurations: [configuration] });
    await editor.command("View: Show Run and Debug");
    await sees(editor.page.locator(".start-debug-action-item"), name);
    await editor.page.keyboard.press("F5");
  };
  await launch("Checked", ["bounds", "nan"]);
  await editor.command("Debug Console: Focus on Debug Console View");
  await sees(editor.console, "--check=bounds,nan");
  await editor.stop();
  await launch("Misspelt", ["nans"]);
  await sees(editor.dialog, '"check" in launch.json can list only "bounds", "nan", "races".');
});
