// The steps that a user takes in the editor, and what they see.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";
import { after, afterEach, before } from "node:test";
import type { Browser, Frame, Locator, Page } from "playwright-core";
import { Background, startBrowser } from "./browser";
import { ROOT } from "./workspace";

const PATIENCE = 20_000;

/** Repeats a check until it holds, since the editor draws its answers a moment after each step. */
export async function eventually<Result>(check: () => Promise<Result> | Result): Promise<Result> {
  for (const deadline = Date.now() + PATIENCE; ; await new Promise((resolve) => setTimeout(resolve, 100))) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export async function sees(place: Locator, expected: string | RegExp): Promise<void> {
  await eventually(async () => {
    const text = (await place.allInnerTexts()).join("\n").replaceAll("\u00a0", " ").replaceAll("\u200b", "");
    assert.ok(
      typeof expected === "string" ? text.includes(expected) : expected.test(text),
      `${String(expected)} is not in: ${text}`,
    );
  });
}

export class Editor {
  page!: Page;
  readonly workspace: string;
  #browser?: Browser;
  #server?: Background;

  /** The editor runs for the tests of the calling file, and is put back in order after each. */
  constructor(workspace: string, environment: Record<string, string> = {}) {
    this.workspace = workspace;
    before(() => this.#start(environment));
    afterEach((test) => this.#reset(test.name));
    after(async () => {
      await this.#browser?.close();
      await this.#server?.stop();
      fs.rmSync(path.dirname(workspace), { recursive: true, maxRetries: 5 });
    });
  }

  async #start(environment: Record<string, string>): Promise<void> {
    const [PASSWORD, state] = [randomUUID(), path.join(this.workspace, "../state")];
    this.#server = new Background(path.join(ROOT, "scripts/vscode-server"), [state, this.workspace], {
      ...environment,
      PASSWORD,
    });
    const address = await this.#server.expect(/http:\/\/127\.0\.0\.1:\d+/);
    this.#browser = await startBrowser();
    this.page = await this.#browser.newPage({ viewport: { width: 1500, height: 1200 } });
    this.page.setDefaultTimeout(PATIENCE);
    await this.page.goto(address);
    await this.page.locator("input[name=password]").fill(PASSWORD);
    await this.page.keyboard.press("Enter");
    await this.page
      .locator(".explorer-folders-view .monaco-list-row")
      .first()
      .waitFor({ timeout: 4 * PATIENCE });
  }

  async #reset(testName: string): Promise<void> {
    const logs = process.env.WARPSTUB_TEST_LOGS;
    if (logs) await this.page.screenshot({ path: path.join(logs, `${testName.replace(/\W+/g, "-")}.png`) });
    await this.page.keyboard.press("Escape");
    await this.stop();
    for (const name of [
      "Remove All Breakpoints",
      "View: Close All Editor Groups",
      "Notifications: Clear All Notifications",
    ]) {
      await this.command(name);
    }
  }

  async stop(): Promise<void> {
    await eventually(async () => {
      if (await this.stopButton.count()) await this.stopButton.click({ timeout: 2000 });
      await this.stopButton.waitFor({ state: "detached", timeout: 10_000 });
    });
  }

  write(name: string, contents: string | object): void {
    fs.writeFileSync(
      path.join(this.workspace, name),
      typeof contents === "string" ? contents : JSON.stringify(contents),
    );
  }

  /** Types into the box at the top of the window, once it shows this text. */
  async answer(question: string, text: string): Promise<void> {
    await sees(this.page.locator(".quick-input-widget:visible"), question);
    await this.page.locator(".quick-input-box input").fill(text);
    await this.page.keyboard.press("Enter");
  }

  async choose(text: string): Promise<void> {
    await this.page.locator(".quick-input-list .monaco-list-row:visible", { hasText: text }).first().click();
  }

  async command(name: string): Promise<void> {
    await eventually(async () => {
      await this.page.keyboard.press("F1");
      await this.page.locator(".quick-input-box input").fill(`>${name}`, { timeout: 2000 });
      await this.page
        .locator(".quick-input-list .monaco-list-row:visible", { hasText: name })
        .first()
        .click({ timeout: 3000 });
    });
  }

  async inExplorer(name: string): Promise<Locator> {
    await this.command("File: Focus on Files Explorer");
    return this.page.locator(".explorer-folders-view").getByRole("treeitem", { name, exact: true });
  }

  async open(name: string): Promise<void> {
    await (await this.inExplorer(name)).click();
  }

  async openSource(name: string): Promise<void> {
    await eventually(async () => {
      await this.open(name);
      await this.activeTabs.filter({ hasText: name }).waitFor({ timeout: 3000 });
    });
  }

  async fromMenu(target: Locator, entry: string): Promise<void> {
    await eventually(async () => {
      await this.page.keyboard.press("Escape");
      await target.click({ button: "right", timeout: 5000 });
      // The menu ignores a click that comes at once.
      await this.page.getByRole("menuitem", { name: entry }).click({ delay: 300, timeout: 3000 });
    });
  }

  async setBreakpoint(file: string, line: number, condition?: string): Promise<void> {
    await this.openSource(file);
    const number = this.page.locator(".editor-instance .line-numbers").getByText(String(line), { exact: true });
    await this.fromMenu(number, condition ? "Add Conditional Breakpoint" : "Add Breakpoint");
    if (condition) {
      await this.page.locator(".breakpoint-widget .monaco-editor.focused").waitFor();
      await this.page.keyboard.insertText(condition);
      await this.page.keyboard.press("Enter");
    }
    await this.page.locator(".glyph-margin-widgets [class*=codicon-debug-breakpoint]").first().waitFor();
  }

  async press(button: string): Promise<void> {
    await this.page
      .getByRole("button", { name: new RegExp(`^${button}( \\(|$)`) })
      .first()
      .click();
  }

  async typeInConsole(command: string): Promise<void> {
    await this.command("Debug Console: Focus on Debug Console View");
    await this.page.locator(".repl-input-wrapper .monaco-editor").click();
    await this.page.keyboard.insertText(command);
    await this.page.keyboard.press("Enter");
  }

  async goToThread(place: string): Promise<void> {
    await this.command("warpstub: Go to GPU Thread");
    await this.answer("Which GPU thread?", place);
  }

  async isStoppedAt(file: string, line: number): Promise<void> {
    const source = this.page.locator(`.editor-instance .monaco-editor[data-uri$="${path.join(this.workspace, file)}"]`);
    const [highlight, number] = [
      source.locator(".debug-top-stack-frame-line"),
      source.locator(".line-numbers").getByText(String(line), { exact: true }),
    ];
    const top = async (place: Locator) => (await place.first().boundingBox({ timeout: 1000 }))?.y;
    await eventually(async () =>
      assert.equal(await top(highlight), await top(number), `not stopped at ${file}:${line}`),
    );
  }

  async hasValue(name: string, value: string | number): Promise<void> {
    await sees(this.variable(name), new RegExp(`^${name} ?[=:]\\s*${value}$`));
  }

  variable(name: string): Locator {
    return this.page
      .locator(".debug-variables .monaco-list-row")
      .filter({ has: this.page.locator(".name", { hasText: new RegExp(`^${name} ?[=:]?\\s*$`) }) });
  }

  get gpuView(): Locator {
    return this.page.locator(".pane", { has: this.page.locator(".pane-header h3", { hasText: /^GPU$/ }) });
  }

  gpuEntry(label: string): Locator {
    return this.gpuView.locator(".monaco-list-row", { has: this.page.getByText(label, { exact: true }) });
  }

  /** The GPU view draws only the rows that fit. */
  async scrollTo(label: string): Promise<Locator> {
    await eventually(async () => {
      await this.gpuEntry(label)
        .waitFor({ timeout: 2000 })
        .catch(async (error: unknown) => {
          await this.gpuView.hover();
          await this.page.mouse.wheel(0, 100);
          throw error;
        });
    });
    return this.gpuEntry(label);
  }

  async expand(label: string): Promise<void> {
    await (await this.scrollTo(label)).locator(".monaco-tl-twistie").click();
  }

  get stopButton(): Locator {
    return this.page.getByRole("button", { name: /^(Stop|Disconnect) \(/ }).first();
  }

  get focus(): Locator {
    return this.page.locator('.statusbar-item[id$="warpstub.focus"]');
  }

  get activeTabs(): Locator {
    return this.page.locator(".tab.active");
  }

  get notifications(): Locator {
    return this.page.locator(".notifications-toasts");
  }

  get dialog(): Locator {
    return this.page.locator(".monaco-dialog-box");
  }

  get console(): Locator {
    return this.page.locator(".repl");
  }

  get report(): Locator {
    return this.page.locator('.monaco-editor[data-uri^="warpstub:"] .view-lines');
  }

  /** The extension's page that is open and shows this text. */
  pageWith(text: string): Promise<Frame> {
    return eventually(async () => {
      for (const frame of this.page.frames().filter((frame) => frame !== this.page.mainFrame())) {
        if ((await frame.locator("body").allInnerTexts()).join().includes(text)) return frame;
      }
      throw new Error(`No page shows ${text}`);
    });
  }
}

/** Waits until the values in a page's table are these, row by row. */
export async function hasCells(page: Frame, expected: (string | number)[][]): Promise<void> {
  const read = (rows: Element[]) =>
    rows.map((row) => Array.from(row.querySelectorAll("td"), (cell) => cell.textContent));
  await eventually(async () =>
    assert.deepEqual(
      await page.locator("tbody tr").evaluateAll(read),
      expected.map((row) => row.map(String)),
    ),
  );
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}
