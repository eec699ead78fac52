// Messages for the user. They can hold a program's text, which must not become a link or an icon.

import * as vscode from "vscode";

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A notification turns `[text](command:name)` into a link that runs the command. */
export function withoutLinks(text: string): string {
  return text.replaceAll("](", "]\u200b(");
}

/** A list of choices turns `$(name)` into an icon. */
export function withoutIcons(text: string): string {
  return text.replaceAll("$(", "$\u200b(");
}

export function showError(error: unknown): void {
  void vscode.window.showErrorMessage(withoutLinks(describe(error)));
}

export function showWarning(text: string): void {
  void vscode.window.showWarningMessage(withoutLinks(text));
}
