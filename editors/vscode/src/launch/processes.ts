// Asking which process to attach to.

import * as fs from "node:fs/promises";
import * as vscode from "vscode";
import { withoutIcons } from "../messages";

/** Returns nothing for a process that has no CUDA driver, belongs to another user or has just ended. */
async function commandIfCuda(pid: string): Promise<string | undefined> {
  const read = (name: string) => fs.readFile(`/proc/${pid}/${name}`, "utf8").catch(() => "");
  return (await read("maps")).includes("/libcuda.so") ? (await read("cmdline")).replaceAll("\0", " ") : undefined;
}

export async function pickProcess(): Promise<string | undefined> {
  const items = [];
  for (const pid of (await fs.readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    const command = await commandIfCuda(pid);
    if (command) items.push({ label: withoutIcons(command), description: pid });
  }
  if (!items.length) {
    throw new Error('None of your processes has loaded CUDA. Start one, or give any "pid" in launch.json.');
  }
  const options = { placeHolder: "Which CUDA process?", matchOnDescription: true };
  return (await vscode.window.showQuickPick(items, options))?.description;
}
