// Frames, scopes and variables on their way from gdb to the editor.

import type { DebugProtocol } from "@vscode/debugprotocol";
import type { Gdb } from "../gdb/gdb";
import type { Viewpoint } from "../gpu/gpu";
import { describe } from "../messages";
import type { Sources } from "./sources";

const BUILT_INS = ["threadIdx", "blockIdx", "blockDim", "gridDim"];
/** A frame's built-ins have this reference plus the frame's id. gdb counts its own from 1. */
const BUILT_INS_REFERENCE = 1 << 30;

/** gdb names no expression for a variable. It is left out where the names do not settle it, as behind a pointer. */
function expressionOf(name: string, parent: DebugProtocol.Variable | "scope" | undefined): string | undefined {
  const isIdentifier = /^[a-z_]\w*$/i.test(name);
  if (parent === "scope") return isIdentifier ? name : undefined;
  if (!parent?.evaluateName || parent.value) return undefined;
  return isIdentifier
    ? `${parent.evaluateName}.${name}`
    : /^\d+$/.test(name)
      ? `${parent.evaluateName}[${name}]`
      : undefined;
}

export class Stack {
  readonly #gdb: Gdb;
  readonly #sources: Sources;
  readonly #frames = new Map<number, Viewpoint & { isOnGpu: boolean }>();
  readonly #parents = new Map<number, DebugProtocol.Variable | "scope">();
  readonly #scopes = new Map<number, { frameId: number; hasArguments: boolean }>();

  constructor(gdb: Gdb, sources: Sources) {
    this.#gdb = gdb;
    this.#sources = sources;
  }

  /** Call this whenever gdb starts to number its variables, and perhaps its frames, again. */
  forget(framesToo: boolean): void {
    this.#parents.clear();
    this.#scopes.clear();
    if (framesToo) this.#frames.clear();
  }

  viewpointOf(frameId: number): Viewpoint | undefined {
    return this.#frames.get(frameId);
  }

  /** All the warps of a launch have one name, so each is shown by its place, which gdb gives only at a stop. */
  async threads(): Promise<DebugProtocol.ThreadsResponse["body"]> {
    const { threads } = await this.#gdb.request<DebugProtocol.ThreadsResponse>("threads");
    const places = await this.#gdb.call("warp_places").catch(() => undefined);
    const named = threads.map(({ id, name }) => ({ id, name: places?.[id] ?? name }));
    return { threads: named.sort((one, other) => one.id - other.id) };
  }

  async stackTrace(wanted: DebugProtocol.StackTraceArguments): Promise<DebugProtocol.StackTraceResponse["body"]> {
    const trace = await this.#gdb.request<DebugProtocol.StackTraceResponse>("stackTrace", wanted);
    for (const [index, { id, moduleId }] of trace.stackFrames.entries()) {
      // The stub hands gdb the symbols of GPU code in memory.
      const isOnGpu = String(moduleId).startsWith("<in-memory");
      this.#frames.set(id, { thread: wanted.threadId, level: (wanted.startFrame ?? 0) + index, isOnGpu });
    }
    for (const frame of trace.stackFrames) frame.source = await this.#sources.forEditor(frame.source);
    return trace;
  }

  /** On the GPU, gdb's registers are the host's, and it fails to read its globals because the built-ins need a frame. */
  async scopes(wanted: DebugProtocol.ScopesArguments): Promise<DebugProtocol.ScopesResponse["body"]> {
    let { scopes } = await this.#gdb.request<DebugProtocol.ScopesResponse>("scopes", wanted);
    // The editor opens the first scope only.
    scopes.sort(
      (one, other) => Number(other.presentationHint === "locals") - Number(one.presentationHint === "locals"),
    );
    if (this.#frames.get(wanted.frameId)?.isOnGpu) {
      const builtIns = {
        name: "Built-ins",
        variablesReference: BUILT_INS_REFERENCE + wanted.frameId,
        expensive: false,
      };
      scopes = [
        ...scopes.filter((scope) => !["registers", "globals"].includes(scope.presentationHint ?? "")),
        builtIns,
      ];
    }
    for (const { variablesReference, presentationHint } of scopes) {
      if (presentationHint !== "locals" && presentationHint !== "arguments") continue;
      this.#parents.set(variablesReference, "scope");
      this.#scopes.set(variablesReference, { frameId: wanted.frameId, hasArguments: presentationHint === "arguments" });
    }
    return { scopes };
  }

  async variables(wanted: DebugProtocol.VariablesArguments): Promise<DebugProtocol.VariablesResponse["body"]> {
    const isBuiltIn = wanted.variablesReference >= BUILT_INS_REFERENCE;
    const parent = isBuiltIn ? "scope" : this.#parents.get(wanted.variablesReference);
    const given = isBuiltIn
      ? await this.#evaluateEach(BUILT_INS, wanted.variablesReference - BUILT_INS_REFERENCE)
      : await this.#readVariables(wanted);
    const variables = given.map((variable) => {
      const named = { ...variable, evaluateName: expressionOf(variable.name, parent) };
      if (variable.variablesReference) this.#parents.set(variable.variablesReference, named);
      return { ...named, value: variable.value || (variable.type ?? "") };
    });
    return { variables };
  }

  /** gdb fails a whole scope if one variable cannot be read, as happens in a dump that holds no memory. */
  async #readVariables(wanted: DebugProtocol.VariablesArguments): Promise<DebugProtocol.Variable[]> {
    try {
      return (await this.#gdb.request<DebugProtocol.VariablesResponse>("variables", wanted)).variables;
    } catch (error) {
      const scope = this.#scopes.get(wanted.variablesReference);
      const frame = scope && this.#frames.get(scope.frameId);
      if (!frame) throw error;
      const names = await this.#gdb.call("names_in_scope", frame.thread, frame.level, scope.hasArguments);
      return this.#evaluateEach(names, scope.frameId);
    }
  }

  #evaluateEach(names: string[], frameId: number): Promise<DebugProtocol.Variable[]> {
    const read = (name: string) =>
      this.#gdb
        .request<DebugProtocol.EvaluateResponse>("evaluate", { expression: name, frameId, context: "watch" })
        .then(
          ({ result, ...rest }) => ({ ...rest, name, value: result }),
          (error: unknown) => ({ name, value: `<${describe(error)}>`, variablesReference: 0 }),
        );
    return Promise.all(names.map(read));
  }
}
