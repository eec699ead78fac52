// The entry point, which joins the parts and registers them with the editor.

import * as vscode from "vscode";
import { Adapter } from "./adapter/adapter";
import { attach, connect, debugFile, openFile } from "./launch/commands";
import { fileOpener, takeOverFirstTab } from "./launch/file-opener";
import { pickProcess } from "./launch/processes";
import { configurationProvider, DEBUG_TYPE, planOf } from "./launch/provider";
import { showError } from "./messages";
import { ActiveGpu } from "./views/active-gpu";
import { showArray } from "./views/array";
import { Checks } from "./views/checks";
import { goToThread, showFocusInStatusBar } from "./views/focus";
import { GpuTree } from "./views/gpu-tree";
import { LanesView } from "./views/lanes";
import { ReportView } from "./views/report";

export function activate(context: vscode.ExtensionContext): void {
  const active = new ActiveGpu();
  const [lanes, report] = [new LanesView(active, context.extensionUri), new ReportView(active)];
  const checks = new Checks();
  const commands: Record<string, (argument: never) => Promise<unknown>> = {
    debugFile,
    openFile,
    attach,
    connect,
    pickProcess,
    checkFile: (file) => checks.run(file),
    openFindings: (file) => checks.open(file),
    clearFindings: () => Promise.resolve(checks.clear()),
    goToThread: (place) => goToThread(active, place),
    showLanes: (variable) => lanes.add(variable),
    showArray: (variable) => showArray(active, context.extensionUri, variable),
    showReport: () => report.show(),
  };
  const createDebugAdapterDescriptor = (session: vscode.DebugSession) => {
    const adapter = new Adapter(planOf(session), context.asAbsolutePath("gdb"));
    active.add(session, adapter.stops);
    // The editor starts an extension's view collapsed, and does not show the sidebar for a dump at all.
    const firstStop = adapter.stops.onDidChange(() => {
      if (!adapter.stops.gpu) return;
      firstStop.dispose();
      void vscode.commands.executeCommand("warpstub.gpu.focus", { preserveFocus: true });
    });
    return new vscode.DebugAdapterInlineImplementation(adapter);
  };
  context.subscriptions.push(
    active,
    report,
    checks,
    showFocusInStatusBar(active),
    vscode.window.registerTreeDataProvider("warpstub.gpu", new GpuTree(active)),
    vscode.debug.registerDebugConfigurationProvider(DEBUG_TYPE, configurationProvider),
    vscode.debug.registerDebugAdapterDescriptorFactory(DEBUG_TYPE, { createDebugAdapterDescriptor }),
    vscode.window.registerCustomEditorProvider("warpstub.file", fileOpener),
    ...Object.entries(commands).map(([name, run]) =>
      vscode.commands.registerCommand(`warpstub.${name}`, (argument: unknown) =>
        run(argument as never).catch(showError),
      ),
    ),
  );
  takeOverFirstTab().catch(showError);
}
