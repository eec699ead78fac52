// The GPU of the debug session that the user is looking at.

import * as vscode from "vscode";
import type { Stops } from "../adapter/stops";
import type { Problem } from "../gpu/findings";
import type { Gpu } from "../gpu/gpu";
import { describe } from "../messages";
import type { Update } from "../pages/contents";

const NOT_STOPPED = "No program is stopped under warpstub.";

export class ActiveGpu {
  readonly #sessions = new Map<string, Stops>();
  readonly #changed = new vscode.EventEmitter<undefined>();
  readonly onDidChange = this.#changed.event;
  #last?: Gpu;
  readonly #listeners = vscode.Disposable.from(
    vscode.debug.onDidChangeActiveDebugSession(() => this.#notice()),
    vscode.debug.onDidChangeActiveStackItem((item) => {
      const frameId = item instanceof vscode.DebugStackFrame ? item.frameId : undefined;
      if (item) this.#sessions.get(item.session.id)?.select(item.threadId, frameId);
    }),
    vscode.debug.onDidTerminateDebugSession((session) => {
      this.#sessions.delete(session.id);
      this.#notice();
    }),
  );

  dispose(): void {
    this.#listeners.dispose();
  }

  add(session: vscode.DebugSession, stops: Stops): void {
    this.#sessions.set(session.id, stops);
    stops.onDidChange(() => this.#notice());
  }

  #notice(): void {
    if (this.gpu === this.#last) return;
    this.#last = this.gpu;
    this.#changed.fire(undefined);
  }

  get #stops(): Stops | undefined {
    return this.#sessions.get(vscode.debug.activeDebugSession?.id ?? "");
  }

  get gpu(): Gpu | undefined {
    return this.#stops?.gpu;
  }

  get fault(): Problem | undefined {
    return this.#stops?.fault;
  }

  require(): Gpu {
    if (!this.gpu) throw new Error(`${NOT_STOPPED} Start or pause one first.`);
    return this.gpu;
  }

  /** Reads what a page is to show. Returns nothing if the program or the focus has moved meanwhile. */
  async read<Content>(reader: (gpu: Gpu) => Promise<Content>): Promise<Update<Content> | undefined> {
    const { gpu } = this;
    if (!gpu) return { notice: NOT_STOPPED };
    const update = await reader(gpu).then(
      (content) => ({ content }),
      (error: unknown) => ({ notice: describe(error) }),
    );
    return gpu === this.gpu ? update : undefined;
  }
}
