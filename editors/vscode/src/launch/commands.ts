// The commands that start a session.

import * as vscode from "vscode";
import { checkAddress } from "./configuration";
import { pickProcess } from "./processes";
import { activeFile, configurationFor, DEBUG_TYPE } from "./provider";

async function start(configuration: vscode.DebugConfiguration, file?: vscode.Uri): Promise<void> {
  const folder = (file && vscode.workspace.getWorkspaceFolder(file)) ?? vscode.workspace.workspaceFolders?.[0];
  await vscode.debug.startDebugging(folder, configuration);
}

export async function debugFile(file = activeFile()): Promise<void> {
  await start(configurationFor(file, false), file);
}

export async function openFile(given?: vscode.Uri): Promise<void> {
  const file = given ?? (await vscode.window.showOpenDialog({ title: "Open a GPU core dump or a recording" }))?.[0];
  if (file) await start(configurationFor(file, true), file);
}

export async function attach(): Promise<void> {
  const pid = await pickProcess();
  if (pid) await start({ type: DEBUG_TYPE, request: "attach", name: `Process ${pid}`, pid });
}

export async function connect(): Promise<void> {
  const prompt = "Where does the stub listen? Start it with: warpstub :2345 ./program";
  const target = await vscode.window.showInputBox({ prompt, value: "localhost:2345", validateInput: checkAddress });
  if (target) await start({ type: DEBUG_TYPE, request: "attach", name: target, target });
}
