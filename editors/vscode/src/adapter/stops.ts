// Where the program is stopped, and which thread and frame the user is looking at.

import type { DebugProtocol } from "@vscode/debugprotocol";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Gdb } from "../gdb/gdb";
import type { Place, Problem } from "../gpu/findings";
import { Gpu, type Viewpoint } from "../gpu/gpu";
import type { Sources } from "./sources";
import type { Stack } from "./stack";

type Stop = DebugProtocol.StoppedEvent["body"] & { threadId: number };

export interface StopsParts {
  gdb: Gdb;
  stack: Stack;
  sources: Sources;
  isLocal: boolean;
  announce: (stop: Stop) => void;
}

export class Stops {
  readonly #parts: StopsParts;
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  #gpu?: Gpu;
  #fault?: Problem;
  #resumes = 0;
  #isRunning = false;
  /** The program was last told to continue, and not to step. */
  #runsFreely = false;
  #takeNextStop?: (stop: Stop) => void;
  #lastInterruption: Promise<unknown> = Promise.resolve();

  constructor(parts: StopsParts) {
    this.#parts = parts;
  }

  /** There is none while the program runs. */
  get gpu(): Gpu | undefined {
    return this.#gpu;
  }

  get fault(): Problem | undefined {
    return this.#fault;
  }

  #gpuAt(viewpoint: Viewpoint): Gpu {
    const { gdb, isLocal } = this.#parts;
    return new Gpu(gdb, viewpoint, { isLocal, onFocusMoved: (thread) => this.#showThread(thread) });
  }

  #lookFrom(viewpoint: Viewpoint): void {
    this.#gpu = this.#gpuAt(viewpoint);
    this.#changed.fire();
  }

  resumed(): void {
    this.#resumes++;
    this.#isRunning = true;
    this.#gpu = this.#fault = undefined;
    this.#parts.stack.forget(true);
    this.#changed.fire();
  }

  /** gdb sends no `continued` event for a request that resumes. If that fails, the program is still where it was. */
  async resume(request: () => Promise<unknown>, isFree: boolean): Promise<unknown> {
    this.#runsFreely = isFree;
    const before = this.#gpu?.viewpoint;
    this.resumed();
    try {
      return await request();
    } catch (error) {
      if (before) void this.stopped({ reason: "pause", threadId: before.thread, allThreadsStopped: true });
      throw error;
    }
  }

  /** gdb cannot talk to the stub while the program runs, so the program is paused for the action, unseen if it can be. */
  whileStopped<Result>(action: () => Promise<Result>): Promise<Result> {
    const result = this.#lastInterruption.then(() => (this.#isRunning ? this.#interruptFor(action) : action()));
    this.#lastInterruption = result.catch(() => undefined);
    return result;
  }

  async #interruptFor<Result>(action: () => Promise<Result>): Promise<Result> {
    const { gdb } = this.#parts;
    const stop = await new Promise<Stop>((resolve, reject) => {
      this.#takeNextStop = resolve;
      gdb.request("pause").catch(reject);
    }).finally(() => (this.#takeNextStop = undefined));
    try {
      return await action();
    } finally {
      const mustGoOn = stop.reason === "pause" && this.#runsFreely;
      await (mustGoOn ? gdb.request("continue", { threadId: stop.threadId }) : this.stopped(stop));
    }
  }

  async stopped(stop: Stop): Promise<void> {
    if (this.#takeNextStop) {
      this.#takeNextStop(stop);
      return;
    }
    this.#isRunning = this.#runsFreely = false;
    const [resumes, viewpoint] = [this.#resumes, { thread: stop.threadId, level: 0 }];
    // A program with no GPU has no fault either, and the GPU view says why there is none.
    const fault = await this.#findFault(this.#gpuAt(viewpoint)).catch(() => undefined);
    if (resumes !== this.#resumes) return;
    this.#fault = fault;
    // gdb's reason for a stop that it cannot name would show as "Paused on stopped".
    const description = fault ? "GPU fault" : stop.reason === "stopped" ? "Paused" : stop.description;
    this.#parts.announce({ ...stop, description });
    this.#lookFrom(viewpoint);
  }

  /** A warp can run on from the line at fault before it stops, but not from that of a finding. */
  async #findFault(gpu: Gpu): Promise<Problem | undefined> {
    const text = await gpu.fault();
    if (typeof text !== "string") return text && this.#withFolders(text, gpu.viewpoint.thread);
    const [, start = "", line, address] = /^(.*):(\d+) \(PC (0x\w+)\)/.exec(text) ?? [];
    const file = address && (await this.#parts.gdb.call("source_file_at", address));
    if (!file || !start.endsWith(path.basename(file))) return { text, stack: [] };
    return { text, stack: [{ file: await this.#parts.sources.editorPath(file), line: Number(line) }] };
  }

  /** The stopped thread's frames have the paths of the kernel's files. */
  async #withFolders(finding: Problem, threadId: number): Promise<Problem> {
    const { stackFrames } = await this.#parts.stack.stackTrace({ threadId });
    const files = stackFrames.flatMap(({ source }) => source?.path ?? []);
    const complete = (stack: Place[] = []) =>
      stack.map(({ file, line }) => ({ file: files.find((known) => path.basename(known) === file) ?? file, line }));
    const { text, stack, other, allocated, freed, launched } = finding;
    return {
      text,
      stack: complete(stack),
      other: other && { ...other, stack: complete(other.stack) },
      allocated: complete(allocated),
      freed: complete(freed),
      launched: complete(launched),
    };
  }

  /** Follows the editor's selection, which is a frame or only a thread. */
  select(thread: number, frameId?: number): void {
    const wanted = frameId === undefined ? { thread, level: 0 } : this.#parts.stack.viewpointOf(frameId);
    const current = this.#gpu?.viewpoint;
    if (wanted && current && (wanted.thread !== current.thread || wanted.level !== current.level))
      this.#lookFrom(wanted);
  }

  async #forget(framesToo: boolean): Promise<void> {
    await this.#parts.gdb.call("forget", framesToo);
    this.#parts.stack.forget(framesToo);
  }

  /** A stop is the only event that makes an editor select a thread. */
  async #showThread(thread: number): Promise<void> {
    await this.#forget(true);
    this.#parts.announce({ reason: "goto", description: "Paused", threadId: thread, allThreadsStopped: true });
    this.#lookFrom({ thread, level: 0 });
  }

  /** Runs a command from the Debug Console, which may move the focus or change a value. */
  async runCommand(command: string): Promise<string> {
    const [{ gdb }, resumes, before] = [this.#parts, this.#resumes, this.#gpu?.viewpoint];
    if (!before) return gdb.call("execute", command);
    const { output, thread, hasMoved } = await gdb.call("execute_typed", before.thread, before.level, command);
    if (resumes !== this.#resumes) return output;
    if (hasMoved) {
      await this.#showThread(thread);
    } else {
      await this.#forget(false);
      this.#lookFrom(before);
    }
    return output;
  }
}
