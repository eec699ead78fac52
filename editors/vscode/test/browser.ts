// Starting Chromium, and the servers that it talks to.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { type Browser, chromium } from "playwright-core";

export function startBrowser(): Promise<Browser> {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
}

export class Background {
  readonly process: ChildProcess;
  output = "";

  constructor(program: string, words: string[], environment: Record<string, string> = {}) {
    this.process = spawn(program, words, {
      env: { ...process.env, ...environment },
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    for (const stream of [this.process.stdout, this.process.stderr]) {
      stream?.setEncoding("utf8").on("data", (text: string) => (this.output += text));
    }
  }

  get isAlive(): boolean {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  /** Waits for output that matches, and returns the match. */
  async expect(pattern: RegExp): Promise<string> {
    for (const deadline = Date.now() + 300_000; ; await new Promise((resolve) => setTimeout(resolve, 100))) {
      const found = pattern.exec(this.output);
      if (found) return found[0];
      if (!this.isAlive || Date.now() > deadline) throw new Error(`No ${String(pattern)} in: ${this.output}`);
    }
  }

  async stop(): Promise<void> {
    if (!this.isAlive || !this.process.pid) return;
    process.kill(-this.process.pid, "SIGTERM");
    await once(this.process, "exit");
  }
}
