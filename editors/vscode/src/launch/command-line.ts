// The command that starts gdb's debug adapter, and what gdb must do before the session begins.

import * as path from "node:path";
import type { Plan } from "./provider";

/** `scripts` is the extension's folder `gdb`. */
export function commandLine({ subject, tools }: Plan, scripts: string): string[] {
  const gdb = path.join(scripts, "on-channel");
  const options = ["--interpreter=dap", "-x", path.join(scripts, "editor.py")];
  if (subject.kind === "stub") return [gdb, "-q", ...options];
  const launcher = [tools.warpstub, "gdb", `--client=${gdb}`, ...(subject.host ? [`--host=${subject.host}`] : [])];
  switch (subject.kind) {
    case "program":
      if (subject.checks.length) launcher.push(`--check=${subject.checks.join()}`);
      // In this form a `--` among the arguments stays the program's.
      return [...launcher, ...options, "--args", ...subject.command];
    case "process":
      return [...launcher, `--pid=${subject.pid}`, "--", ...options];
    case "dump":
      return [...launcher, `--core=${subject.file}`, "--", ...options];
    case "recording":
      return [...launcher, `--replay=${subject.file}`, "--", ...options];
  }
}

export function preparation({ subject }: Plan): string[] {
  if (subject.kind === "stub") return ["set tcp auto-retry off", `target extended-remote ${subject.address}`];
  if (subject.kind !== "program") return [];
  return [
    ...Object.entries(subject.environment).map(([name, value]) => `set environment ${name}=${value}`),
    ...(subject.remoteFolder ? [`set cwd ${subject.remoteFolder}`] : []),
  ];
}
