// Finding warpstub and a gdb that is fit for the extension.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { describe } from "../messages";

export interface Tools {
  warpstub: string;
  gdb: string;
}

const OLDEST_GDB = 16;
const GET_GDB =
  `Install gdb ${OLDEST_GDB} or later with Python, for example with \`conda install -c conda-forge gdb\`, ` +
  'and put it on the PATH or in the setting "warpstub.gdbPath".';
const GET_WARPSTUB = 'Install it as its README says, and put it on the PATH or in the setting "warpstub.path".';

export async function outputOf(program: string, ...words: string[]): Promise<string> {
  return (await promisify(execFile)(program, words, { timeout: 60_000 })).stdout;
}

async function versionOf(program: string, remedy: string): Promise<string> {
  try {
    return await outputOf(program, "--version");
  } catch (error) {
    const isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
    const cause = isMissing ? `${program} was not found` : `${program} does not run (${describe(error).trim()})`;
    throw new Error(`${cause}. ${remedy}`, { cause: error });
  }
}

async function checkGdb(gdb: string): Promise<void> {
  const version = Number(/^GNU gdb (?:\(.*\) )?\D*(\d+)/.exec(await versionOf(gdb, GET_GDB))?.[1]);
  if (!version) throw new Error(`${gdb} is not gdb. ${GET_GDB}`);
  if (version < OLDEST_GDB)
    throw new Error(`${gdb} is version ${version}, which is too old for the editor. ${GET_GDB}`);
  await outputOf(gdb, "-nx", "-batch", "-ex", "python pass").catch(() => {
    throw new Error(`${gdb} has no Python, which its Debug Adapter Protocol needs. ${GET_GDB}`);
  });
}

const setting = (name: string) => vscode.workspace.getConfiguration("warpstub").get<string>(name, "");

export async function findWarpstub(): Promise<string> {
  const warpstub = setting("path") || "warpstub";
  if (!(await versionOf(warpstub, GET_WARPSTUB)).includes("warpstub")) {
    throw new Error(`${warpstub} is not warpstub. ${GET_WARPSTUB}`);
  }
  return warpstub;
}

export async function findTools(): Promise<Tools> {
  const [warpstub, gdb] = [await findWarpstub(), setting("gdbPath") || "gdb"];
  await checkGdb(gdb);
  return { warpstub, gdb };
}
