// Opening a dump or a recording with a click. It is registered as the file's editor, and its tab gives way to a session.

import * as vscode from "vscode";
import { showError } from "../messages";
import { openFile } from "./commands";
import { startsWith } from "./programs";

async function open(file: vscode.Uri, tab: vscode.WebviewPanel): Promise<void> {
  // Other programs name their files `.rec` too.
  const isOurs = !file.path.endsWith(".rec") || (await startsWith(file.fsPath, "warpstub-rec"));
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
