// Completing a debug configuration, or making one for a file when there is no launch.json.

import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { describe } from "../messages";
import { type Configuration, readConfiguration } from "./configuration";
import { programFor, pythonFor } from "./programs";
import { findTools, type Tools } from "./tools";

export const DEBUG_TYPE = "warpstub";

/** All that a session needs in order to start. */
export type Plan = Configuration & { tools: Tools };

export function planOf(session: vscode.DebugSession): Plan {
  return session.configuration.plan as Plan;
}

/** The file travels as a URI, because the editor would expand a `${...}` in a plain path. */
export function configurationFor(file: vscode.Uri, isSaved: boolean): vscode.DebugConfiguration {
  return { type: DEBUG_TYPE, request: "launch", name: "warpstub", fileUri: file.toString(), isSaved };
}

export function activeFile(): vscode.Uri {
  const input = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
  if (input instanceof vscode.TabInputText && input.uri.scheme === "file") return input.uri;
  throw new Error("Open the CUDA source or the Python script that you want to debug, and try again.");
}

async function attributesFor(file: string, isSaved: boolean): Promise<Record<string, string> | undefined> {
  if (/\.rec(\.(gz|xz|zst))?$/.test(file)) return { replay: file };
  if (isSaved) return { core: file };
  const program = file.endsWith(".py") ? file : await programFor(file);
  return program ? { program } : undefined;
}

async function complete(given: vscode.DebugConfiguration, folder?: vscode.WorkspaceFolder) {
  const tools = await findTools();
  const file = typeof given.fileUri === "string" ? vscode.Uri.parse(given.fileUri).fsPath : undefined;
  const found = file ? await attributesFor(file, given.isSaved === true) : {};
  if (!found) return undefined;
  const workspace = folder?.uri.fsPath ?? (file ? path.dirname(file) : os.homedir());
  const configuration = readConfiguration({ ...given, ...found }, workspace, await pythonFor(workspace));
  if (!fs.statSync(configuration.folder, { throwIfNoEntry: false })?.isDirectory()) {
    throw new Error(`${configuration.folder} is not a folder. Correct "cwd" in launch.json.`);
  }
  const plan: Plan = { ...configuration, tools };
  return { ...given, name: file ? path.basename(file) : given.name, plan };
}

export const configurationProvider: vscode.DebugConfigurationProvider = {
  resolveDebugConfiguration: (_folder, given) => (given.request ? given : configurationFor(activeFile(), false)),

  async resolveDebugConfigurationWithSubstitutedVariables(folder, given) {
    try {
      return await complete(given, folder);
    } catch (error) {
      void vscode.window.showErrorMessage("warpstub cannot start.", { modal: true, detail: describe(error) });
      return undefined;
    }
  },
};
