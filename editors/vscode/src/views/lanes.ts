// Expressions across the lanes of the warp in focus. They are read again at each stop.

import type * as vscode from "vscode";
import type { ActiveGpu } from "./active-gpu";
import type { Gpu } from "../gpu/gpu";
import { formatLine, formatTriple, slotOf } from "../gpu/tables";
import { describe } from "../messages";
import type { LanesAction, LanesContent } from "../pages/contents";
import { askForExpression, clickedVariable } from "./expressions";
import { Panel } from "./panel";

async function read(gpu: Gpu, expressions: string[]): Promise<LanesContent> {
  const focus = await gpu.focus();
  if (!focus) throw new Error("No GPU thread is in focus. Choose one in the GPU view.");
  const problems: string[] = [];
  const columns: (Map<number, string> | undefined)[] = [];
  for (const expression of expressions) {
    columns.push(
      await gpu.inLanes(expression).catch((error: unknown) => void problems.push(`${expression}: ${describe(error)}`)),
    );
  }
  const lanes = (await gpu.table("lanes", slotOf(focus.warp))).map((row) => ({
    lane: row.lane,
    thread: formatTriple(row.threadidx),
    line: formatLine(row),
    hasFocus: row.focus,
    isActive: row.state === "active",
    values: columns.map((column) => column?.get(row.lane) ?? ""),
  }));
  return {
    heading: `Block ${formatTriple(focus.warp.blockidx)}, warp ${focus.warp.warp}`,
    expressions,
    problems,
    lanes,
  };
}

export class LanesView {
  readonly #active: ActiveGpu;
  readonly #root: vscode.Uri;
  #panel?: Panel<LanesContent>;
  #expressions: string[] = [];

  constructor(active: ActiveGpu, root: vscode.Uri) {
    this.#active = active;
    this.#root = root;
  }

  async add(argument: unknown): Promise<void> {
    this.#active.require();
    const expression =
      clickedVariable(argument)?.evaluateName ?? (await askForExpression("Which expression, in every lane?"));
    if (!expression) return;
    this.#expressions = [...new Set([...this.#expressions, expression])];
    (this.#panel ??= this.#open()).reveal();
    await this.#refresh();
  }

  #open(): Panel<LanesContent> {
    const watcher = this.#active.onDidChange(() => this.#refresh());
    const onClose = () => {
      watcher.dispose();
      this.#panel = undefined;
      this.#expressions = [];
    };
    return new Panel(this.#root, "lanes", "Lanes", (action: LanesAction) => this.#act(action), onClose);
  }

  async #act(action: LanesAction): Promise<void> {
    if ("focusLane" in action) return this.#active.require().moveFocus(`lane ${action.focusLane}`);
    this.#expressions = this.#expressions.filter((_, column) => column !== action.removeColumn);
    await this.#refresh();
  }

  async #refresh(): Promise<void> {
    const expressions = this.#expressions;
    const update = await this.#active.read((gpu) => read(gpu, expressions));
    if (update && expressions === this.#expressions) this.#panel?.show(update);
  }
}
