// Running `warpstub check` or opening its report, and listing the findings as problems.

import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs/promises";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { type Outcome, readReport } from "../gpu/findings";
import { CHECKS } from "../launch/configuration";
import { programFor, pythonFor } from "../launch/programs";
import { activeFile } from "../launch/provider";
import { findWarpstub } from "../launch/tools";
import { showWarning, withoutLinks } from "../messages";
import { Locator } from "./problems";

const KEPT_ERROR_TEXT = 500;

export class Checks {
  readonly #problems = vscode.languages.createDiagnosticCollection("warpstub check");
  readonly #output = vscode.window.createOutputChannel("warpstub check");
  #running?: AbortController;

  dispose(): void {
    this.#running?.abort();
    this.#problems.dispose();
    this.#output.dispose();
  }

  clear(): void {
    this.#problems.clear();
  }

  async open(given?: vscode.Uri): Promise<void> {
    const options = { title: "Open a report of warpstub check", filters: { JSON: ["json"] } };
    const file = given ?? (await vscode.window.showOpenDialog(options))?.[0];
    if (file) await this.#show(readReport(await fs.readFile(file.fsPath, "utf8"), path.basename(file.fsPath)), file);
  }

  async run(file = activeFile()): Promise<void> {
    const [warpstub, source] = [await findWarpstub(), file.fsPath];
    const folder = vscode.workspace.getWorkspaceFolder(file)?.uri.fsPath ?? path.dirname(source);
    const program = source.endsWith(".py") ? await pythonFor(folder) : await programFor(source);
    if (!program) return;
    const items = Object.entries(CHECKS).map(([label, description]) => ({
      label,
      description,
      picked: label === "bounds",
    }));
    const chosen = await vscode.window.showQuickPick(items, { title: "Check for what?", canPickMany: true });
    if (!chosen?.length) return;
    await vscode.workspace.saveAll(false);
    this.clear();

    const temporary = await fs.mkdtemp(path.join(os.tmpdir(), "warpstub-check-"));
    try {
      const report = path.join(temporary, "report.json");
      const options = [...chosen.map(({ label }) => `--${label}`), "--keep-going", "--json", "-o", report];
      const command = source.endsWith(".py") ? [program, source] : [program];
      const ending = await this.#execute(warpstub, ["check", ...options, "--", ...command], folder);
      if (!ending) return;
      const json = await fs.readFile(report, "utf8").catch(() => "");
      if (!json) throw new Error(`The check has written no report. ${ending.errorText}`);
      const outcome = readReport(json, "The report");
      if (
        ending.hasFailed &&
        !outcome.problems.length &&
        !outcome.coverage.some((line) => line.startsWith("Problem"))
      ) {
        outcome.coverage.push("The program has failed; see its output.");
        outcome.isComplete = false;
      }
      await this.#show(outcome, file);
    } finally {
      await fs.rm(temporary, { recursive: true });
    }
  }

  /** Returns nothing if the user has cancelled it, or has started another. */
  async #execute(warpstub: string, words: string[], cwd: string) {
    this.#running?.abort();
    const running = (this.#running = new AbortController());
    this.#output.clear();
    this.#output.show(true);
    const child = spawn(warpstub, words, { cwd, stdio: ["ignore", "pipe", "pipe"] });
    running.signal.addEventListener("abort", () => child.kill());
    let errorText = "";
    child.stderr.on("data", (text: string) => (errorText = (errorText + text).slice(-KEPT_ERROR_TEXT)));
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => this.#output.append(text));
    }
    const progress = { location: vscode.ProgressLocation.Notification, title: "Checking", cancellable: true };
    await vscode.window.withProgress(progress, (_, cancellation) => {
      cancellation.onCancellationRequested(() => running.abort());
      return once(child, "exit");
    });
    return running.signal.aborted ? undefined : { hasFailed: child.exitCode !== 0, errorText };
  }

  /** A problem with no line at all goes to the top of `origin`. */
  async #show({ problems, coverage, isComplete }: Outcome, origin: vscode.Uri): Promise<void> {
    const locator = new Locator();
    const entries: [vscode.Uri, vscode.Diagnostic[]][] = [];
    for (const problem of problems) {
      const { uri = origin, diagnostic } = await locator.locate(problem);
      entries.push([uri, [diagnostic]]);
    }
    this.clear();
    this.#problems.set(entries);
    if (problems.length) await vscode.commands.executeCommand("workbench.panel.markers.view.focus");
    const text = [`${problems.length || "No"} finding${problems.length === 1 ? "" : "s"}.`, ...coverage].join(" ");
    if (isComplete) void vscode.window.showInformationMessage(withoutLinks(text));
    else showWarning(text);
  }
}
