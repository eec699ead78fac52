// A gdb process, as a client of its debug adapter sees it.

import type { DebugProtocol } from "@vscode/debugprotocol";
import { type ChildProcess, spawn } from "node:child_process";
import type { Duplex } from "node:stream";
import { StreamMessageReader, StreamMessageWriter } from "vscode-jsonrpc/node";

const EXIT_MILLISECONDS = 5000;
const KEPT_ERROR_TEXT = 2000;

export interface Listener {
  event(event: DebugProtocol.Event): void;
  /** What the program and the stub print. */
  output(text: string, category: "stdout" | "stderr"): void;
  ended(): void;
}

/** The functions of `gdb/editor.py`. */
interface Script {
  is_connected(): boolean;
  load_helper(script: string): null;
  preview_kernels(): null;
  selected_thread(): number | null;
  execute(command: string): string;
  execute_in(thread: number, command: string): { output: string; thread: number };
  execute_typed(thread: number, level: number, command: string): { output: string; thread: number; hasMoved: boolean };
  read_table(annex: string): string;
  warp_places(): Partial<Record<number, string>>;
  locals_inside(thread: number, level: number): string[];
  names_in_scope(thread: number, level: number, areArguments: boolean): string[];
  source_file_at(address: string): string | null;
  forget(framesToo: boolean): null;
  adapt_to_warps(): null;
}

export class Gdb {
  readonly #process: ChildProcess;
  readonly #channel: Duplex;
  readonly #writer: StreamMessageWriter;
  readonly #waiting = new Map<number, (response: DebugProtocol.Response) => void>();
  /** This gives the reason once the process has ended. */
  readonly #ending: Promise<string>;
  #sequence = 0;

  constructor([program = "", ...words]: string[], gdbPath: string, cwd: string, listener: Listener) {
    const env = { ...process.env, WARPSTUB_EDITOR_GDB: gdbPath };
    this.#process = spawn(program, words, { cwd, env, detached: true, stdio: ["ignore", "pipe", "pipe", "pipe"] });
    this.#channel = this.#process.stdio[3] as Duplex;
    // DAP frames its messages as the language server protocol does.
    this.#writer = new StreamMessageWriter(this.#channel);
    new StreamMessageReader(this.#channel).listen((message) => this.#receive(message as never, listener));

    let errorText = "";
    this.#process.stdout?.setEncoding("utf8").on("data", (text: string) => listener.output(text, "stdout"));
    this.#process.stderr?.setEncoding("utf8").on("data", (text: string) => {
      errorText = (errorText + text).slice(-KEPT_ERROR_TEXT);
      listener.output(text, "stderr");
    });
    this.#ending = new Promise((resolve) => {
      const explain = () => resolve(errorText.trim() || "gdb has ended.");
      this.#process.on("error", (error) => resolve(error.message)).on("close", explain);
      // A child of the program can keep the streams open for long after gdb has gone.
      this.#process.on("exit", () => setTimeout(explain, 200));
    });
    void this.#ending.then((message) => {
      for (const answer of this.#waiting.values()) answer({ success: false, message } as DebugProtocol.Response);
      listener.ended();
    });
  }

  #receive(message: DebugProtocol.ProtocolMessage, listener: Listener): void {
    if (message.type === "event") return listener.event(message as DebugProtocol.Event);
    const response = message as DebugProtocol.Response;
    this.#waiting.get(response.request_seq)?.(response);
    this.#waiting.delete(response.request_seq);
  }

  async request<Response extends DebugProtocol.Response>(
    command: string,
    parameters: object = {},
  ): Promise<Response["body"]> {
    const request: DebugProtocol.Request = { seq: ++this.#sequence, type: "request", command, arguments: parameters };
    const answer = new Promise<DebugProtocol.Response>((resolve) => this.#waiting.set(request.seq, resolve));
    await this.#writer.write(request as never).catch(async () => {
      this.#waiting.delete(request.seq);
      throw new Error(await this.#ending);
    });
    const response = await answer;
    if (!response.success) throw new Error(response.message);
    return response.body as Response["body"];
  }

  async call<Name extends keyof Script>(
    name: Name,
    ...values: Parameters<Script[Name]>
  ): Promise<ReturnType<Script[Name]>> {
    const expression = `python warpstub_editor("${Buffer.from(JSON.stringify([name, ...values])).toString("hex")}")`;
    const { result } = await this.request<DebugProtocol.EvaluateResponse>("evaluate", { expression, context: "repl" });
    const reply = JSON.parse(result.trimEnd().split("\n").at(-1) ?? "") as {
      value: ReturnType<Script[Name]>;
      error?: string;
    };
    if (reply.error !== undefined) throw new Error(reply.error);
    return reply.value;
  }

  /** Asks gdb to quit, and kills it if it has not after this long. The stub then lets the program go. */
  async close(milliseconds = EXIT_MILLISECONDS): Promise<void> {
    if (milliseconds) this.#channel.end();
    const timer = setTimeout(() => this.#kill(), milliseconds);
    await this.#ending;
    clearTimeout(timer);
  }

  /** gdb may be a child of warpstub's launcher, so this is for their process group. */
  #kill(): void {
    const { pid, exitCode, signalCode } = this.#process;
    if (pid && exitCode === null && signalCode === null) process.kill(-pid, "SIGKILL");
  }
}
