// Finding out which expression the user wants to see.

import type { DebugProtocol } from "@vscode/debugprotocol";
import * as vscode from "vscode";

/** The variable on which the user opened the menu of the Variables view, if that is where the command came from. */
export function clickedVariable(argument: unknown): DebugProtocol.Variable | undefined {
  const variable = (argument as { variable?: DebugProtocol.Variable } | undefined)?.variable;
  return variable?.evaluateName ? variable : undefined;
}

export async function askForExpression(prompt: string, value?: string): Promise<string | undefined> {
  const editor = vscode.window.activeTextEditor;
  const selected = editor?.selection.isSingleLine ? editor.document.getText(editor.selection) : "";
  return (await vscode.window.showInputBox({ prompt, value: value ?? selected }))?.trim();
}
