import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { it } from "node:test";
import { Editor, eventually, hasCells, range, sees } from "./editor";
import { dataFile, lineOf, makeWorkspace, sourceFile } from "./workspace";

const PROGRAMS = ["matrix", "spaces", "stencil", "hang"];
const editor = new Editor(
  makeWorkspace(...PROGRAMS.flatMap((name) => [dataFile(`${name}.nvcudmp.xz`), sourceFile(`${name}.cu`)])),
);

async function showArray(expression: string): Promise<void> {
  await editor.command("warpstub: Show as Table and Heat Map");
  await editor.answer("Which array?", expression);
}

it("opens the line at fault with the report beside it", async () => {
  const line = lineOf("stencil.cu", "cells[at] = value");
  await editor.fromMenu(await editor.inExplorer("stencil.nvcudmp.xz"), "Open Dump or Recording");
  await sees(editor.report, /Exception +Warp Illegal Address\s+Kernel +stencil<<<\(2,1,1\),\(64,1,1\)>>>/);
  await sees(editor.activeTabs, /^stencil\.cu.*\nGPU report/s);
  // The warp has run on to another line, and the cursor must be at the fault all the same.
  await sees(editor.page.locator(".statusbar"), `Ln ${line},`);
  await editor.command("Problems: Focus on Problems View");
  await sees(editor.page.locator(".markers-panel"), new RegExp(`Warp Illegal Address in store.*Ln ${line},`, "s"));

  await editor.goToThread("block 1 thread 37");
  await editor.hasValue("total", 136 + 2 * 137 + 138);
  await editor.press("Step Over");
  await sees(editor.notifications, "A core dump cannot be run");
  assert.equal(await editor.page.getByRole("button", { name: "Step Back" }).count(), 0);
  await editor.stop();
  await sees(editor.page.locator(".markers-panel"), "No problems");
});

it("shows what can be read of a dump that holds no memory", async () => {
  fs.copyFileSync(dataFile("stencil-light.nvcudmp.xz"), path.join(editor.workspace, "light.nvcudmp.xz"));
  await editor.open("light.nvcudmp.xz");
  await sees(editor.report, "stencil<<<");
  await editor.goToThread("block 1 thread 37");
  await editor.hasValue("x", 37);
  await editor.hasValue("bias", "<Cannot access memory.*");
});

it("shows a matrix in its own shape, and the built-in variables", async () => {
  await editor.open("matrix.nvcudmp.xz");
  await sees(editor.report, "multiply<<<(2,2,1),(8,8,1)>>>");
  await sees(editor.focus, "block (1,1,0), thread (3,5,0)");
  await editor.page.locator(".debug-variables").getByText("Locals").click();
  await editor.page.locator(".debug-variables").getByText("Built-ins").click();
  await editor.variable("threadIdx").click();
  await editor.hasValue("y", 5);
  await editor.fromMenu(editor.variable("y"), "Show Across Lanes");
  await hasCells(
    await editor.pageWith("threadIdx.y"),
    range(32).map((lane) => [4 + Math.floor(lane / 8)]),
  );
  await editor.page.locator(".debug-variables").getByText("Locals").click();
  await showArray("left_tile");
  await hasCells(
    await editor.pageWith("of shape 8 × 8"),
    range(8).map((row) => range(8).map((column) => 16 * (8 + row) + 8 + column)),
  );
  await showArray("*left.cells@16@4");
  await hasCells(
    await editor.pageWith("of shape 4 × 16"),
    range(4).map((row) => range(16).map((column) => 16 * row + column)),
  );
});

it("marks NaNs", async () => {
  await editor.open("spaces.nvcudmp.xz");
  await sees(editor.report, "spaces<<<");
  // Thread 5 has {100, 105, -5}. As halves, both parts of -5 are NaNs, and the others are multiples of 2^-24.
  await showArray("*(__half *) history@6");
  const page = await editor.pageWith("NaNs: 2, the first at element 4.");
  const cells = await page.locator("td").allInnerTexts();
  assert.deepEqual(
    cells.map((cell) => Math.fround(Number(cell)) * 2 ** 24),
    [100, 0, 105, 0, NaN, NaN],
  );
  assert.deepEqual(await page.locator("td.nan").allInnerTexts(), ["NaN", "NaN"]);
  const pixels = await page
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement) => Array.from(canvas.getContext("2d")?.getImageData(0, 0, 6, 1).data ?? []));
  assert.deepEqual(
    range(6).filter((index) => pixels[4 * index] === 255),
    [4, 5],
  );

  await showArray("level");
  await editor.pageWith("is not an array of numbers");
});

it("lists the blocks that are left in a hang, and reports on them when asked", async () => {
  await editor.open("hang.nvcudmp.xz");
  await editor.expand("exchange<<<(2,1,1),(128,1,1)>>>");
  await editor.expand("Block (1,0,0)");
  await sees(editor.gpuView, `from thread (64,0,0), hang.cu:${lineOf("hang.cu", "while (!*flag) {}")}`);
  assert.equal(await editor.gpuEntry("Block (0,0,0)").count(), 0);
  assert.equal(await editor.report.count(), 0);
  await editor.command("warpstub: Show Report");
  await sees(editor.report, "at a barrier");
});

it("keeps a program's text and a file's name as text", async () => {
  // These are as long as the names that they replace in the dump.
  const [kernel, file] = ["<b>x</b>", "<i>a.cu"];
  const dump = execFileSync("xz", ["-dc", dataFile("hang.nvcudmp.xz")], { maxBuffer: 1 << 28, encoding: "latin1" });
  const name = "${command:workbench.action.quit} $(x) 'a'.nvcudmp";
  fs.writeFileSync(
    path.join(editor.workspace, name),
    dump.replaceAll("exchange", kernel).replaceAll("hang.cu", file),
    "latin1",
  );
  await editor.open(name);
  await sees(editor.gpuView, kernel);
  await editor.command("warpstub: Show Report");
  await sees(editor.report, kernel);
  await editor.command("warpstub: Show Across Lanes");
  await editor.answer("Which expression", '<img src="x">');
  const page = await editor.pageWith(`${file}:`);
  await sees(page.locator(".problem"), '<img src="x">');
  assert.equal(await page.locator("i, img").count(), 0);
});

it("says why a file cannot be opened", async () => {
  editor.write("broken.nvcudmp", "This is not a dump.");
  await editor.open("broken.nvcudmp");
  await sees(editor.dialog, /broken\.nvcudmp.*not/s);
  await editor.page.keyboard.press("Escape");
  editor.write("other.rec", "Another program's file");
  await editor.open("other.rec");
  await sees(editor.page.locator(".editor-instance .view-lines"), "Another program's file");
});

it("gives the remedy for a missing warpstub and for an unfit gdb", async () => {
  const fakeGdb = (name: string, version: string) => {
    editor.write(name, `#!/bin/sh\n[ "$1" = --version ] && echo 'GNU gdb ${version}'\n`);
    fs.chmodSync(path.join(editor.workspace, name), 0o755);
    return { "warpstub.gdbPath": path.join(editor.workspace, name) };
  };
  for (const [settings, message] of [
    [{ "warpstub.path": "/missing/warpstub" }, /\/missing\/warpstub was not found.*"warpstub\.path"/],
    [fakeGdb("old-gdb", "(Debian 13.1-3) 13.1"), /version 13, which is too old.*Install gdb 16.*"warpstub\.gdbPath"/],
    [fakeGdb("bare-gdb", "(GDB) 16.3"), /has no Python.*Install gdb 16/],
  ] as const) {
    editor.write(".vscode/settings.json", settings);
    // The editor takes a moment to notice new settings.
    await eventually(async () => {
      await editor.stop();
      await editor.open("hang.nvcudmp.xz");
      const text = await editor.dialog.innerText({ timeout: 5000 });
      await editor.page.keyboard.press("Escape");
      assert.match(text, message);
    });
  }
});
