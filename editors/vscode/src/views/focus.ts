// The focus in the status bar, and the box that moves it.

import * as vscode from "vscode";
import type { ActiveGpu } from "./active-gpu";
import { formatTriple } from "../gpu/tables";

export function showFocusInStatusBar(active: ActiveGpu): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("warpstub.focus", vscode.StatusBarAlignment.Left);
  Object.assign(item, { name: "GPU focus", command: "warpstub.goToThread", tooltip: "Go to a GPU thread" });
  const refresh = async (): Promise<void> => {
    const { gpu } = active;
    // The GPU view says why, if the focus cannot be read.
    const focus = await gpu?.focus().catch(() => undefined);
    if (gpu !== active.gpu) return;
    if (!focus) {
      item.hide();
      return;
    }
    const { warp, lane } = focus;
    item.text = `$(target) kernel ${warp.kernel}, block ${formatTriple(warp.blockidx)}, thread ${formatTriple(lane.threadidx)}`;
    item.show();
  };
  return vscode.Disposable.from(item, active.onDidChange(refresh));
}

/** A button in a view's title passes the selected entry, so only a string counts as a place. */
export async function goToThread(active: ActiveGpu, given: unknown): Promise<void> {
  active.require();
  const prompt = "Which GPU thread? The axes are kernel, grid, cluster, block, thread, device, sm, warp and lane.";
  const place =
    typeof given === "string" ? given : await vscode.window.showInputBox({ prompt, placeHolder: "block 3 thread 170" });
  if (place) await active.require().moveFocus(place);
}
