// Opening a dump or a recording with a click. It is registered as the file's editor, and its tab gives way to a session.

import * as vscode from "vscode";
import { showError } from "../messages";
import { openFile } from "./commands";
import { startsWith } from "./programs";

/** Other programs name their files `.rec` too. */
async function isDumpOrRecording({ fsPath }: vscode.Uri): Promise<boolean> {
  return fsPath.endsWith(".rec") ? startsWith(fsPath, "warpstub-rec") : /\.nvcudmp(\.(gz|xz|zst))?$/.test(fsPath);
}

/** A new window can open the file that it was given before it knows of this extension, and then takes it for text. */
export async function takeOverFirstTab(): Promise<void> {
  const tab = vscode.window.tabGroups.activeTabGroup.activeTab;
  if (!(tab?.input instanceof vscode.TabInputText && (await isDumpOrRecording(tab.input.uri)))) return;
  await vscode.window.tabGroups.close(tab);
  await openFile(tab.input.uri);
}

async function open(file: vscode.Uri, tab: vscode.WebviewPanel): Promise<void> {
  const isOurs = await isDumpOrRecording(file);
  tab.dispose();
  await (isOurs ? openFile(file) : vscode.commands.executeCommand("vscode.openWith", file, "default"));
}

export const fileOpener: vscode.CustomReadonlyEditorProvider = {
  openCustomDocument: (uri) => ({ uri, dispose: () => undefined }),
  resolveCustomEditor({ uri }, tab) {
    // The editor shows an error if a tab is closed while it is still being opened.
    setTimeout(() => void open(uri, tab).catch(showError), 200);
  },
};
