// What a session is to debug, read from a configuration in launch.json.

import * as path from "node:path";

export const CHECKS = {
  bounds: "accesses outside their allocation, and use after free",
  nan: "the first NaN or infinity that is stored",
  races: "races on shared memory",
};

export type Subject =
  | {
      kind: "program";
      command: string[];
      checks: string[];
      environment: Record<string, string>;
      host?: string;
      remoteFolder?: string;
    }
  | { kind: "process"; pid: number; host?: string }
  | { kind: "dump" | "recording"; file: string; host?: string }
  | { kind: "stub"; address: string };

export interface Configuration {
  subject: Subject;
  /** Where gdb runs, and the program too unless it is on another machine. */
  folder: string;
  gdbCommands: string[];
}

type Attributes = Record<string, unknown>;

/** gdb would run an address that starts with `|` as a command. */
export function checkAddress(address: string): string | undefined {
  const isValid = /^([\w.-]*|\[[\da-f:.]+\]):\d{1,5}$/i.test(address);
  return isValid ? undefined : "Give the stub's address as HOST:PORT, such as localhost:2345.";
}

function text(attributes: Attributes, name: string): string | undefined {
  const value = attributes[name];
  if (value === undefined || (typeof value === "string" && value)) return value;
  throw new Error(`"${name}" in launch.json must be a string that is not empty.`);
}

function texts(attributes: Attributes, name: string): string[] {
  const value = attributes[name] ?? [];
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value;
  throw new Error(`"${name}" in launch.json must be a list of strings.`);
}

function environment({ env = {} }: Attributes): Record<string, string> {
  const isVariable = ([name, value]: [string, unknown]) => /^[^\s=]+$/.test(name) && typeof value === "string";
  if (env && typeof env === "object" && !Array.isArray(env) && Object.entries(env).every(isVariable)) {
    return env as Record<string, string>;
  }
  throw new Error('"env" in launch.json must map names to strings, as in {"CUDA_VISIBLE_DEVICES": "1"}.');
}

function checks(attributes: Attributes): string[] {
  const names = texts(attributes, "check");
  if (names.every((name) => Object.hasOwn(CHECKS, name))) return names;
  throw new Error(`"check" in launch.json can list only "${Object.keys(CHECKS).join('", "')}".`);
}

function subject(attributes: Attributes, folder: string, defaultPython: string): Subject {
  const choices = attributes.request === "attach" ? ["pid", "target"] : ["program", "core", "replay"];
  const [choice, ...others] = choices.filter((name) => attributes[name] !== undefined);
  if (!choice || others.length) {
    throw new Error(`This configuration needs exactly one of "${choices.join('", "')}". Correct it in launch.json.`);
  }
  const host = text(attributes, "host");
  if (choice === "pid") {
    if (/^[1-9]\d*$/.test(String(attributes.pid))) return { kind: "process", pid: Number(attributes.pid), host };
    throw new Error('"pid" in launch.json must be a process id, or ${command:pickGpuProcess}.');
  }
  const name = text(attributes, choice) ?? "";
  if (choice === "target") {
    const problem = checkAddress(name);
    if (problem) throw new Error(problem);
    return { kind: "stub", address: name };
  }
  if (choice !== "program") {
    return { kind: choice === "core" ? "dump" : "recording", file: host ? name : path.resolve(folder, name), host };
  }
  const interpreter = name.endsWith(".py") ? [text(attributes, "python") ?? (host ? "python3" : defaultPython)] : [];
  const command = [...interpreter, name, ...texts(attributes, "args")];
  const remoteFolder = host && text(attributes, "cwd");
  return {
    kind: "program",
    command,
    checks: checks(attributes),
    environment: environment(attributes),
    host,
    remoteFolder,
  };
}

export function readConfiguration(attributes: Attributes, workspace: string, defaultPython: string): Configuration {
  const folder = attributes.host ? workspace : path.resolve(workspace, text(attributes, "cwd") ?? ".");
  return { subject: subject(attributes, folder, defaultPython), folder, gdbCommands: texts(attributes, "gdbCommands") };
}

/** Whether the stub and the editor share their files. */
export function isLocal(subject: Subject): boolean {
  return subject.kind !== "stub" && !subject.host;
}
