// Finding the lines of a problem among this machine's files.

import * as fs from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import { standInFor } from "../adapter/sources";
import type { Place, Problem } from "../gpu/findings";

const isInLibrary = (file: string) => /\/(site|dist)-packages\//.test(file);

async function open(file: string): Promise<vscode.TextDocument | undefined> {
  const isHere = path.isAbsolute(file) && (await fs.stat(file).catch(() => undefined))?.isFile();
  // A library's `utils.py` is not the workspace's.
  const found = isHere ? file : isInLibrary(file) ? undefined : await standInFor(file);
  return found ? Promise.resolve(vscode.workspace.openTextDocument(found)).catch(() => undefined) : undefined;
}

/** It remembers files, so make one for each list of problems. */
export class Locator {
  readonly #documents = new Map<string, Promise<vscode.TextDocument | undefined>>();

  async #lineAt({ file, line }: Place): Promise<vscode.Location | undefined> {
    const opening = this.#documents.get(file) ?? open(file);
    this.#documents.set(file, opening);
    const document = await opening;
    if (!document || line < 1 || line > document.lineCount) return undefined;
    const { range, firstNonWhitespaceCharacterIndex: character } = document.lineAt(line - 1);
    return new vscode.Location(document.uri, range.with({ start: range.start.with({ character }) }));
  }

  /** The innermost line that is the workspace's own, or else the innermost that can be shown. */
  async #lineIn(stack: Place[] = []): Promise<vscode.Location | undefined> {
    let innermost;
    for (const place of stack) {
      const found = await this.#lineAt(place);
      if (found && vscode.workspace.getWorkspaceFolder(found.uri) && !isInLibrary(found.uri.path)) return found;
      innermost ??= found;
    }
    return innermost;
  }

  /** A problem goes to its line in the kernel, or else to its launch. It has no `uri` if neither can be shown. */
  async locate(problem: Problem): Promise<{ uri?: vscode.Uri; diagnostic: vscode.Diagnostic }> {
    const [own, launch] = [await this.#lineIn(problem.stack), await this.#lineIn(problem.launched)];
    const related: [string, vscode.Location | undefined][] = [
      [problem.other?.label ?? "", await this.#lineIn(problem.other?.stack)],
      ["Allocated here", await this.#lineIn(problem.allocated)],
      ["Freed here", await this.#lineIn(problem.freed)],
      ["Launched here", own && launch],
    ];
    const [innermost] = problem.stack;
    const lack = innermost ? `${innermost.file}:${innermost.line} was not found` : "The kernel has no line information";
    const text = own ? problem.text : `${problem.text}\n${lack}${launch ? ", so this is its launch" : ""}.`;
    const { uri, range = new vscode.Range(0, 0, 0, 0) } = own ?? launch ?? {};
    const diagnostic = new vscode.Diagnostic(range, text);
    diagnostic.source = "warpstub";
    diagnostic.relatedInformation = related.flatMap(([label, location]) =>
      location ? [new vscode.DiagnosticRelatedInformation(location, label)] : [],
    );
    return { uri, diagnostic };
  }
}
