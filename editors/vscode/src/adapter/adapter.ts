// The debug adapter. It passes requests on to gdb's own, and adds what that lacks for a GPU.

import type { DebugProtocol } from "@vscode/debugprotocol";
import * as vscode from "vscode";
import { Gdb } from "../gdb/gdb";
import { commandLine, preparation } from "../launch/command-line";
import { isLocal } from "../launch/configuration";
import type { Plan } from "../launch/provider";
import { outputOf } from "../launch/tools";
import { describe, showError } from "../messages";
import { Sources } from "./sources";
import { Stack } from "./stack";
import { Stops } from "./stops";

const LEAVE_MILLISECONDS = 5000;

export class Adapter implements vscode.DebugAdapter {
  readonly #plan: Plan;
  readonly #gdb: Gdb;
  readonly #sources: Sources;
  readonly #stack: Stack;
  readonly stops: Stops;
  readonly #messages = new vscode.EventEmitter<vscode.DebugProtocolMessage>();
  readonly onDidSendMessage = this.#messages.event;
  #sequence = 0;
  /** What gdb printed while it started, until the editor is ready for events. */
  #earlyOutput?: string = "";
  #stage: "starting" | "configuring" | "debugging" = "starting";

  constructor(plan: Plan, scripts: string) {
    this.#plan = plan;
    this.#gdb = new Gdb(commandLine(plan, scripts), plan.tools.gdb, plan.folder, {
      event: (event) => this.#onEvent(event),
      output: (text, category) => this.#print(text, category),
      ended: () => this.#stage !== "starting" && this.#tell("terminated"),
    });
    this.#sources = new Sources(this.#gdb, plan.subject, (text) => this.#print(text, "console"));
    this.#stack = new Stack(this.#gdb, this.#sources);
    this.stops = new Stops({
      gdb: this.#gdb,
      stack: this.#stack,
      sources: this.#sources,
      isLocal: isLocal(plan.subject),
      announce: (stop) => this.#tell("stopped", stop),
    });
  }

  dispose(): void {
    void this.#gdb.close();
  }

  handleMessage(message: vscode.DebugProtocolMessage): void {
    const {
      seq,
      command,
      arguments: parameters = {},
    } = message as { seq: number; command: string; arguments?: object };
    const respond = (outcome: object) => this.#send({ type: "response", request_seq: seq, command, ...outcome });
    (this.#handlers[command]?.(parameters as never) ?? this.#gdb.request(command, parameters)).then(
      (body: unknown) => respond({ success: true, body }),
      (error: unknown) => respond({ success: false, message: describe(error) }),
    );
  }

  #send(message: object): void {
    this.#messages.fire({ ...message, seq: ++this.#sequence });
  }

  #tell(event: string, body?: unknown): void {
    this.#send({ type: "event", event, body });
  }

  #print(output: string, category: string): void {
    if (this.#earlyOutput === undefined) this.#tell("output", { category, output });
    else this.#earlyOutput += output;
  }

  #onEvent({ event, body }: DebugProtocol.Event): void {
    if (event === "output") return this.#print((body as DebugProtocol.OutputEvent["body"]).output, "console");
    // gdb connects, and so reports a stop, before the editor has asked for anything.
    if (this.#stage === "starting" || (this.#stage === "configuring" && event !== "breakpoint")) return;
    if (event === "stopped") return void this.stops.stopped(body as never);
    if (event === "continued") this.stops.resumed();
    // The editor knows a breakpoint's file, and gdb may have another path for it.
    if (event === "breakpoint") delete (body as DebugProtocol.BreakpointEvent["body"]).breakpoint.source;
    this.#tell(event, body);
  }

  /** The requests that are not simply passed on. */
  readonly #handlers: Partial<Record<string, (parameters: never) => Promise<unknown>>> = {
    initialize: (given: DebugProtocol.InitializeRequestArguments) => this.#initialize(given),
    launch: () => this.#prepare(),
    attach: () => this.#prepare(),
    configurationDone: () => this.#begin(),
    setBreakpoints: (given: DebugProtocol.SetBreakpointsArguments) =>
      this.stops.whileStopped(() => this.#setBreakpoints(given)),
    setFunctionBreakpoints: (given: object) =>
      this.stops.whileStopped(() => this.#gdb.request("setFunctionBreakpoints", given)),
    threads: () => this.#stack.threads(),
    stackTrace: (given: DebugProtocol.StackTraceArguments) => this.#stack.stackTrace(given),
    scopes: (given: DebugProtocol.ScopesArguments) => this.#stack.scopes(given),
    variables: (given: DebugProtocol.VariablesArguments) => this.#stack.variables(given),
    evaluate: (given: DebugProtocol.EvaluateArguments) => this.#evaluate(given),
    continue: (given: object) => this.#resume(() => this.#gdb.request("continue", given), true),
    next: (given: object) => this.#resume(() => this.#gdb.request("next", given)),
    stepIn: (given: object) => this.#resume(() => this.#gdb.request("stepIn", given)),
    stepOut: (given: object) => this.#resume(() => this.#gdb.request("stepOut", given)),
    stepBack: (given: DebugProtocol.StepBackArguments) => this.#reverse("reverse-next", given),
    reverseContinue: (given: DebugProtocol.StepBackArguments) => this.#reverse("reverse-continue", given),
    disconnect: (given: DebugProtocol.DisconnectArguments) => this.#disconnect(given),
  };

  async #initialize(parameters: DebugProtocol.InitializeRequestArguments): Promise<DebugProtocol.Capabilities> {
    // Asked for addresses, gdb 16 fails a whole scope if one pointer in it is optimised out.
    const wanted = { ...parameters, supportsMemoryReferences: false };
    const capabilities = await this.#gdb.request<DebugProtocol.InitializeResponse>("initialize", wanted);
    return {
      ...capabilities,
      supportsStepBack: this.#plan.subject.kind === "recording",
      // Requests are numbered anew on their way to gdb, so it could not tell which one to cancel.
      supportsCancelRequest: false,
      supportsTerminateRequest: false,
      // gdb gives no count of frames, so the editor would offer to load more when there are none.
      supportsDelayedStackTraceLoading: false,
      // gdb's filters are mostly for Ada.
      exceptionBreakpointFilters: [],
    };
  }

  async #prepare(): Promise<void> {
    const { subject, tools, gdbCommands } = this.#plan;
    if (subject.kind === "stub") await this.#gdb.call("load_helper", await outputOf(tools.warpstub, "gdbinit"));
    for (const command of preparation(this.#plan)) {
      await this.#gdb.call("execute", command).catch((error: unknown) => {
        throw new Error(
          subject.kind === "stub" ? `${describe(error)} Check that warpstub listens there.` : describe(error),
        );
      });
    }
    if (!(await this.#gdb.call("is_connected")))
      throw new Error(`gdb could not reach warpstub.\n${this.#earlyOutput ?? ""}`);
    if (subject.kind === "stub" && (await this.#gdb.call("selected_thread")) === null) {
      throw new Error(
        `The stub at ${subject.address} has no program. Start it with one, as in: warpstub :2345 ./program`,
      );
    }
    await this.#gdb.call("adapt_to_warps");
    for (const command of gdbCommands) this.#print(await this.#gdb.call("execute", command), "console");
    await this.#gdb.call("preview_kernels");

    this.#tell("output", { category: "console", output: this.#earlyOutput });
    this.#earlyOutput = undefined;
    this.#stage = "configuring";
    this.#tell("initialized");
  }

  async #begin(): Promise<void> {
    this.#stage = "debugging";
    if (this.#plan.subject.kind === "program") {
      // gdb's `launch` request would drop the arguments that warpstub has set.
      await this.stops.resume(() => this.#gdb.call("execute", "run &"), true);
      return;
    }
    const threadId = await this.#gdb.call("selected_thread");
    if (threadId !== null)
      setImmediate(() => void this.stops.stopped({ reason: "entry", threadId, allThreadsStopped: true }));
  }

  async #setBreakpoints(
    wanted: DebugProtocol.SetBreakpointsArguments,
  ): Promise<DebugProtocol.SetBreakpointsResponse["body"]> {
    const source = await this.#sources.forGdb(wanted.source);
    const { breakpoints } = await this.#gdb.request<DebugProtocol.SetBreakpointsResponse>("setBreakpoints", {
      ...wanted,
      source,
    });
    return { breakpoints: breakpoints.map((breakpoint) => ({ ...breakpoint, source: undefined })) };
  }

  async #evaluate(question: DebugProtocol.EvaluateArguments): Promise<DebugProtocol.EvaluateResponse["body"]> {
    if (question.context !== "repl") return this.#gdb.request<DebugProtocol.EvaluateResponse>("evaluate", question);
    return { result: (await this.stops.runCommand(question.expression)).trimEnd(), variablesReference: 0 };
  }

  async #resume(start: () => Promise<unknown>, isFree = false): Promise<unknown> {
    try {
      if (this.#plan.subject.kind === "dump") throw new Error("A core dump cannot be run or stepped. A recording can.");
      return await this.stops.resume(start, isFree);
    } catch (error) {
      // The editor does not show why a step has failed.
      showError(error);
      throw error;
    }
  }

  async #reverse(command: string, { threadId }: DebugProtocol.StepBackArguments): Promise<void> {
    await this.#resume(() => this.#gdb.call("execute_in", threadId, `${command} &`));
  }

  async #disconnect({ terminateDebuggee }: DebugProtocol.DisconnectArguments): Promise<void> {
    // gdb ends a program that a stub has started when it quits. If the connection just closes, the stub keeps it.
    if (this.#plan.subject.kind === "stub" && !terminateDebuggee) return this.#gdb.close(0);
    const leave = this.#gdb.request("disconnect", { terminateDebuggee }).catch(() => undefined);
    await Promise.race([leave, new Promise((resolve) => setTimeout(resolve, LEAVE_MILLISECONDS))]);
    await this.#gdb.close();
  }
}
