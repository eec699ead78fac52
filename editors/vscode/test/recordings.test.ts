import assert from "node:assert/strict";
import * as path from "node:path";
import { it } from "node:test";
import { Editor, hasCells, range, sees } from "./editor";
import { BLOCKS, writeFullGpu } from "./full-gpu";
import { dataFile, lineOf, makeWorkspace, reversed, sourceFile } from "./workspace";

const editor = new Editor(
  makeWorkspace(...["bitreverse.rec", "gather.rec"].map(dataFile), ...["bitreverse.cu", "gather.cu"].map(sourceFile)),
);
const at = (text: string) => lineOf("bitreverse.cu", text);

async function runTo(program: string, text: string, condition?: string): Promise<void> {
  const [source, line] = [`${program}.cu`, lineOf(`${program}.cu`, text)];
  await editor.setBreakpoint(source, line, condition);
  await editor.open(`${program}.rec`);
  await sees(editor.focus, "thread (0,0,0)");
  await editor.press("Continue");
  await editor.isStoppedAt(source, line);
}

it("steps forwards and backwards in a recording", async () => {
  await runTo("bitreverse", "masks[0], 4", "threadIdx.x == 1");
  await editor.hasValue("value", 1);
  await editor.press("Step Over");
  await editor.isStoppedAt("bitreverse.cu", at("masks[1], 2"));
  await editor.hasValue("value", 1 << 4);
  await editor.press("Step Back");
  await editor.isStoppedAt("bitreverse.cu", at("masks[0], 4"));
  await editor.hasValue("value", 1);
  await editor.press("Step Into");
  await editor.isStoppedAt("bitreverse.cu", at("unsigned high"));
  await editor.press("Step Out");
  await editor.isStoppedAt("bitreverse.cu", at("masks[0], 4"));
  await editor.command("Remove All Breakpoints");
  await editor.press("Reverse");
  await editor.isStoppedAt("bitreverse.cu", at("int index = threadIdx.x"));
  await editor.hasValue("value", "<optimized out>");
});

it("moves the focus by a click, by the box and by a command", async () => {
  await runTo("bitreverse", "array[index] = value");
  await editor.expand("bitreverse<<<(1,1,1),(256,1,1)>>>");
  await editor.expand("Block (0,0,0)");
  await editor.expand("Warp 1");
  await (await editor.scrollTo("Lane 2")).click();
  await sees(editor.focus, "block (0,0,0), thread (34,0,0)");
  await editor.hasValue("index", 34);
  // Here gdb sees the same thread and the same frame, and must still give other values.
  await editor.gpuEntry("Lane 1").click();
  await editor.hasValue("index", 33);
  await editor.focus.click();
  await editor.answer("Which GPU thread?", "block 0 thread 170");
  await sees(editor.focus, "thread (170,0,0)");
  await editor.hasValue("index", 170);
  await editor.typeInConsole("cuda thread 171");
  await sees(editor.focus, "thread (171,0,0)");
  await editor.hasValue("index", 171);

  // The call stack lists each warp that has had the focus, and warp 0 is the first.
  const stack = editor.page.locator(".debug-call-stack");
  await sees(stack, "block (0,0,0) thread (171,0,0)");
  await stack.getByText("block (0,0,0) thread (0,0,0)").click();
  await sees(editor.focus, "thread (0,0,0)");
  await editor.page.keyboard.press("ArrowRight");
  await stack.locator('[data-index="1"] .stack-frame').click();
  await editor.hasValue("index", 0);
  await editor.goToThread("thread 171");
  await editor.hasValue("index", 171);

  await editor.goToThread("block 3 thread 170");
  await sees(editor.notifications, /block.*out of range|outside/);
  await editor.goToThread("dump [x](command:workbench.action.quit)");
  await sees(editor.notifications, '[x](command:workbench.action.quit)" is not a place');
  assert.equal(await editor.notifications.locator("a[href^=command], a[data-href]").count(), 0);
  await sees(editor.focus, "thread (171,0,0)");
});

it("shows a variable across the lanes, at each stop", async () => {
  await runTo("bitreverse", "masks[2], 1", "threadIdx.x == 0");
  await editor.press("Step Over");
  await editor.isStoppedAt("bitreverse.cu", at("array[index] = value"));
  await editor.fromMenu(editor.variable("value"), "Show Across Lanes");
  const page = await editor.pageWith("Block (0,0,0)");
  await hasCells(
    page,
    range(32).map((lane) => [reversed(lane)]),
  );
  await editor.command("warpstub: Show Across Lanes");
  await editor.answer("Which expression", "index % 3");
  await hasCells(
    page,
    range(32).map((lane) => [reversed(lane), lane % 3]),
  );
  await page.locator("tbody tr").nth(9).click();
  await editor.hasValue("value", reversed(9));
  await editor.press("Step Back");
  // The last call swaps each pair of bits.
  const unswapped = (byte: number) => ((byte & 0xaa) >> 1) | ((byte & 0x55) << 1);
  await hasCells(
    page,
    range(32).map((lane) => [unswapped(reversed(lane)), lane % 3]),
  );
});

it("does not show an inner frame's variable for an outer one", async () => {
  await runTo("bitreverse", "unsigned high", "threadIdx.x == 0");
  await editor.page
    .locator(".debug-call-stack .stack-frame", { hasText: /^bitreverse/ })
    .first()
    .click();
  await editor.hasValue("index", 0);
  await editor.fromMenu(editor.variable("index"), "Show Across Lanes");
  await editor.fromMenu(editor.variable("value"), "Show Across Lanes");
  await hasCells(
    await editor.pageWith("An inner frame has its own `value`"),
    range(32).map((lane) => [lane, ""]),
  );
});

it("shows a shared array as a table", async () => {
  await runTo("bitreverse", "unsigned *mine");
  await editor.fromMenu(editor.variable("array"), "Show as Table and Heat Map");
  const page = await editor.pageWith("Elements: 256, from 0 to 255. NaNs: 0.");
  await hasCells(
    page,
    range(16).map((row) => range(16).map((column) => reversed(16 * row + column))),
  );
  await page.getByLabel("16 ×").fill("64");
  await page.getByLabel("16 ×").press("Enter");
  await hasCells(
    page,
    range(4).map((row) => range(32).map((column) => reversed(64 * row + column))),
  );
  const box = await page.locator("canvas").boundingBox();
  assert.ok(box);
  await page.locator("canvas").click({ position: { x: (box.width * 60.5) / 64, y: (box.height * 3.5) / 4 } });
  await hasCells(page, [range(4).map((column) => reversed(64 * 3 + 60 + column))]);
});

it("follows a divergent lane to its own line", async () => {
  await runTo("gather", "if (n == 0)");
  await editor.goToThread("thread 1");
  await editor.hasValue("id", 1);
  await editor.goToThread("thread 2");
  await editor.isStoppedAt("gather.cu", lineOf("gather.cu", "if (n == 0)"));
  await editor.hasValue("n", 2);
});

it("reports the fault that a recording ends in", async () => {
  await editor.open("gather.rec");
  await sees(editor.focus, "thread (0,0,0)");
  await editor.press("Continue");
  await sees(editor.report, /Thread +block \(0,0,0\), thread \(37,0,0\)/);
  await editor.isStoppedAt("gather.cu", lineOf("gather.cu", "cells[at]"));
  await editor.hasValue("id", 37);
});

it("stays quick on a full GPU", async (test) => {
  writeFullGpu(path.join(editor.workspace, "full.rec"));
  await editor.open("full.rec");
  await sees(editor.gpuView, `${BLOCKS * 256} threads`);
  const timed = async (name: string, step: () => Promise<unknown>) => {
    const start = Date.now();
    await step();
    test.diagnostic(`${name}: ${Date.now() - start} ms`);
    assert.ok(Date.now() - start < 5000, name);
  };
  for (const [parent, child] of [
    [`bitreverse<<<(${BLOCKS},1,1),(256,1,1)>>>`, "Blocks (64,0,0) to (127,0,0)"],
    ["Blocks (64,0,0) to (127,0,0)", "Block (64,0,0)"],
    ["Block (64,0,0)", "Warp 0"],
  ] as const) {
    await timed(parent, () => editor.expand(parent).then(() => editor.gpuEntry(child).waitFor()));
  }
  const warp = await editor.scrollTo("Warp 1");
  await timed("a click", () => warp.click().then(() => sees(editor.focus, "block (64,0,0), thread (32,0,0)")));
  await editor.goToThread(`block ${BLOCKS - 1} thread 170`);
  await sees(editor.focus, `block (${BLOCKS - 1},0,0), thread (170,0,0)`);
});
