// A tab beside the editor that shows one of the pages.

import * as vscode from "vscode";
import { showError } from "../messages";
import type { Update } from "../pages/contents";

export class Panel<Content> {
  readonly #panel: vscode.WebviewPanel;
  #update: Update<Content> = { notice: "Reading…" };
  #isClosed = false;

  constructor(root: vscode.Uri, page: string, title: string, act: (action: never) => unknown, onClose: () => void) {
    const place = { viewColumn: vscode.ViewColumn.Two, preserveFocus: true };
    this.#panel = vscode.window.createWebviewPanel(`warpstub.${page}`, title, place, {
      enableScripts: true,
      localResourceRoots: [root],
    });
    const { webview } = this.#panel;
    const address = (file: string) => webview.asWebviewUri(vscode.Uri.joinPath(root, file)).toString();
    webview.html = `<!DOCTYPE html>
      <meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; style-src ${webview.cspSource}; script-src ${webview.cspSource}">
      <link rel="stylesheet" href="${address("media/page.css")}">
      <script type="module" src="${address(`out/src/pages/${page}.mjs`)}"></script>`;
    webview.onDidReceiveMessage((message: unknown) => {
      if (message === "ready") this.show(this.#update);
      else Promise.resolve(act(message as never)).catch(showError);
    });
    this.#panel.onDidDispose(() => {
      this.#isClosed = true;
      onClose();
    });
  }

  show(update: Update<Content>): void {
    this.#update = update;
    if (!this.#isClosed) void this.#panel.webview.postMessage(update);
  }

  reveal(): void {
    this.#panel.reveal(undefined, true);
  }
}
