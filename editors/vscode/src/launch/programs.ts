// Finding the program that goes with a source file.

import * as fs from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import { showWarning, withoutIcons } from "../messages";

const NOT_BUILT = "**/{.git,.venv,venv,node_modules,site-packages,CMakeFiles}/**";
const MOST_FILES = 50_000;

export async function startsWith(file: string, signature: string): Promise<boolean> {
  const handle = await fs.open(file).catch(() => undefined);
  try {
    return (
      (await handle?.read(Buffer.alloc(signature.length), 0, signature.length, 0))?.buffer.toString() === signature
    );
  } finally {
    await handle?.close();
  }
}

async function isProgram(file: string): Promise<boolean> {
  const status = await fs.stat(file).catch(() => undefined);
  return !!status?.isFile() && !!(status.mode & 0o100) && startsWith(file, "\x7fELF");
}

async function programsInWorkspace(): Promise<string[]> {
  const files = (await vscode.workspace.findFiles("**", NOT_BUILT, MOST_FILES)).map((file) => file.fsPath);
  const programs = [];
  for (const file of files.filter((file) => ["", ".out", ".exe", ".bin", ".x"].includes(path.extname(file)))) {
    if (await isProgram(file)) programs.push(file);
  }
  return programs.sort();
}

async function choose(source: string): Promise<string | undefined> {
  const { dir, name, base } = path.parse(source);
  if (await isProgram(path.join(dir, name))) return path.join(dir, name);
  const programs = await programsInWorkspace();
  const namesakes = programs.filter((program) => path.parse(program).name === name);
  if (namesakes.length === 1) return namesakes[0];
  if (!programs.length) {
    throw new Error(`There is no program in the workspace. Build one first, as in: nvcc -g -G ${base} -o ${name}`);
  }
  const items = programs.map((program) => ({ label: withoutIcons(vscode.workspace.asRelativePath(program)), program }));
  return (await vscode.window.showQuickPick(items, { placeHolder: `Which program is built from ${base}?` }))?.program;
}

/** Returns nothing if the user was asked and chose none. */
export async function programFor(source: string): Promise<string | undefined> {
  const program = await choose(source);
  if (program && (await fs.stat(program)).mtimeMs < (await fs.stat(source)).mtimeMs) {
    const names = `${path.basename(program)} is older than ${path.basename(source)}`;
    showWarning(`${names}, so its lines may not match. Build it again.`);
  }
  return program;
}

/** The interpreter of the workspace's virtual environment, if it has one. */
export async function pythonFor(workspace: string): Promise<string> {
  for (const environment of [".venv", "venv"]) {
    const python = path.join(workspace, environment, "bin", "python");
    if (await isProgram(python)) return python;
  }
  return "python3";
}
