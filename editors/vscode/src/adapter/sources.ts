// Matching the paths in debug information with the workspace's files.
// A dump often comes from another machine, and a recording has its own copies of its sources.

import type { DebugProtocol } from "@vscode/debugprotocol";
import * as fs from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Gdb } from "../gdb/gdb";
import { isLocal, type Subject } from "../launch/configuration";

const contentsOf = (file: string) => fs.readFile(file).catch(() => undefined);

async function namesakesOf(file: string): Promise<string[]> {
  const name = path.basename(file);
  const found = await vscode.workspace.findFiles(`**/${name.replace(/[^\w.-]/g, "?")}`, "**/{.git,node_modules}/**");
  return found.map((uri) => uri.fsPath).filter((candidate) => path.basename(candidate) === name);
}

/** The one candidate that shares the most folders with the end of the path. A tie is not guessed at. */
function closest(file: string, candidates: string[]): string | undefined {
  const parts = file.split("/");
  for (let start = 0; start < parts.length; start++) {
    const matches = candidates.filter((candidate) => candidate.endsWith(`/${parts.slice(start).join("/")}`));
    if (matches.length) return matches.length === 1 ? matches[0] : undefined;
  }
  return undefined;
}

/** The workspace's file that stands in for one that is not on this machine. */
export async function standInFor(file: string): Promise<string | undefined> {
  return closest(file, await namesakesOf(file));
}

export class Sources {
  readonly #gdb: Gdb;
  readonly #subject: Subject;
  readonly #tell: (text: string) => void;
  readonly #forEditor = new Map<string, Promise<string>>();
  /** gdb replaces a file's breakpoints by its path, so a file must keep the one that it was first given. */
  readonly #forGdb = new Map<string, Promise<string>>();

  constructor(gdb: Gdb, subject: Subject, tell: (text: string) => void) {
    this.#gdb = gdb;
    this.#subject = subject;
    this.#tell = tell;
  }

  editorPath(file: string): Promise<string> {
    const found = this.#forEditor.get(file) ?? this.#findInWorkspace(file);
    this.#forEditor.set(file, found);
    return found;
  }

  async #findInWorkspace(file: string): Promise<string> {
    const contents = path.isAbsolute(file) ? await contentsOf(file) : undefined;
    if (!contents) {
      const standIn = await standInFor(file);
      if (standIn) this.#tell(`${file} is not on this machine, so ${standIn} is shown in its place.\n`);
      return standIn ?? file;
    }
    if (this.#subject.kind !== "recording" && this.#subject.kind !== "dump") return file;
    const twins = [];
    for (const candidate of await namesakesOf(file)) {
      if ((await contentsOf(candidate))?.equals(contents)) twins.push(candidate);
    }
    return twins.includes(file) ? file : (twins.sort()[0] ?? file);
  }

  async forEditor(source?: DebugProtocol.Source): Promise<DebugProtocol.Source | undefined> {
    const given = source?.path ?? source?.name;
    const found = given && (await this.editorPath(given));
    return found && found !== given ? { name: path.basename(found), path: found } : source;
  }

  async forGdb(source: DebugProtocol.Source): Promise<DebugProtocol.Source> {
    if (!source.path || (this.#subject.kind === "program" && isLocal(this.#subject))) return source;
    const found = this.#forGdb.get(source.path) ?? this.#findInProgram(source.path);
    this.#forGdb.set(source.path, found);
    return { path: await found };
  }

  async #findInProgram(file: string): Promise<string> {
    const { sources } = await this.#gdb.request<DebugProtocol.LoadedSourcesResponse>("loadedSources");
    for (const known of sources.map((source) => source.path ?? source.name ?? "")) {
      if (path.basename(known) === path.basename(file) && (await this.editorPath(known)) === file) return known;
    }
    return file;
  }
}
