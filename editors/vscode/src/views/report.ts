// The report on a stop, as a plain document. At a fault it opens beside the line, which is also listed as a problem.

import * as vscode from "vscode";
import type { Problem } from "../gpu/findings";
import { showError } from "../messages";
import type { ActiveGpu } from "./active-gpu";
import { Locator } from "./problems";

const REPORT = vscode.Uri.from({ scheme: "warpstub", path: "GPU report" });
/** The editor opens the stopped frame's line by itself, soon after it has selected that frame. */
const SETTLE_MILLISECONDS = 500;

export class ReportView implements vscode.TextDocumentContentProvider {
  readonly #active: ActiveGpu;
  readonly #changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.#changed.event;
  readonly #problems = vscode.languages.createDiagnosticCollection("warpstub");
  readonly #registrations: vscode.Disposable;
  #shown?: Problem;

  constructor(active: ActiveGpu) {
    this.#active = active;
    this.#registrations = vscode.Disposable.from(
      this.#problems,
      vscode.workspace.registerTextDocumentContentProvider(REPORT.scheme, this),
      active.onDidChange(() => this.#follow().catch(showError)),
    );
  }

  dispose(): void {
    this.#registrations.dispose();
  }

  async provideTextDocumentContent(): Promise<string> {
    const update = await this.#active.read((gpu) => gpu.report());
    if (!update) return this.provideTextDocumentContent();
    return "content" in update ? update.content : update.notice;
  }

  async show(): Promise<void> {
    this.#active.require();
    this.#changed.fire(REPORT);
    await vscode.window.showTextDocument(REPORT, {
      viewColumn: vscode.ViewColumn.Two,
      preserveFocus: true,
      preview: false,
    });
  }

  async #follow(): Promise<void> {
    // The editor keeps a document for minutes after its tab is closed, and a report on a full GPU takes time.
    const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    if (tabs.some(({ input }) => input instanceof vscode.TabInputText && input.uri.scheme === REPORT.scheme)) {
      this.#changed.fire(REPORT);
    }
    const { fault } = this.#active;
    if (fault === this.#shown) return;
    this.#shown = fault;
    this.#problems.clear();
    if (!fault) return;
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MILLISECONDS));
    if (fault === this.#shown) await this.#showLine(fault);
    if (fault === this.#shown) await this.show();
  }

  async #showLine(fault: Problem): Promise<void> {
    const { uri, diagnostic } = await new Locator().locate(fault);
    if (!uri || fault !== this.#shown) return;
    this.#problems.set(uri, [diagnostic]);
    const { start } = diagnostic.range;
    await vscode.window.showTextDocument(uri, {
      viewColumn: vscode.ViewColumn.One,
      selection: new vscode.Range(start, start),
    });
  }
}
