// Frames, scopes and variables on their way from gdb to the editor.

import type { DebugProtocol } from "@vscode/debugprotocol";
import type { Gdb } from "../gdb/gdb";
import type { Viewpoint } from "../gpu/gpu";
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

  constructor(gdb: Gdb, sources: Sources) {
    this.#gdb = gdb;
    this.#sources = sources;
  }

  /** Call this whenever gdb starts to number its variables, and perhaps its frames, again. */
  forget(framesToo: boolean): void {
    this.#parents.clear();
    if (framesToo) this.#frames.clear();
  }

  viewpointOf(frameId: number): Viewpoint | undefined {
    return this.#frames.get(frameId);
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
    for (const scope of scopes) {
      if (["locals", "arguments"].includes(scope.presentationHint ?? ""))
        this.#parents.set(scope.variablesReference, "scope");
    }
    return { scopes };
  }

  async variables(wanted: DebugProtocol.VariablesArguments): Promise<DebugProtocol.VariablesResponse["body"]> {
    const isBuiltIn = wanted.variablesReference >= BUILT_INS_REFERENCE;
    const parent = isBuiltIn ? "scope" : this.#parents.get(wanted.variablesReference);
    const given = isBuiltIn
      ? await this.#builtIns(wanted.variablesReference - BUILT_INS_REFERENCE)
      : (await this.#gdb.request<DebugProtocol.VariablesResponse>("variables", wanted)).variables;
    const variables = given.map((variable) => {
      const named = { ...variable, evaluateName: expressionOf(variable.name, parent) };
      if (variable.variablesReference) this.#parents.set(variable.variablesReference, named);
      return { ...named, value: variable.value || (variable.type ?? "") };
    });
    return { variables };
  }

  #builtIns(frameId: number): Promise<DebugProtocol.Variable[]> {
    const read = async (name: string) => {
      const question = { expression: name, frameId, context: "watch" };
      const { result, ...rest } = await this.#gdb.request<DebugProtocol.EvaluateResponse>("evaluate", question);
      return { ...rest, name, value: result };
    };
    return Promise.all(BUILT_INS.map(read));
  }
}
