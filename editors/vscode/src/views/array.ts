// An array as a table and a heat map. It is read again at each stop.

import type * as vscode from "vscode";
import type { ActiveGpu } from "./active-gpu";
import { heatMap, naturalColumns, summarise, tableCells } from "../gpu/array-layout";
import type { NumberArray } from "../gpu/npy";
import type { ArrayAction, ArrayContent } from "../pages/contents";
import { askForExpression, clickedVariable } from "./expressions";
import { Panel } from "./panel";

function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(Math.trunc(value) || 0, most));
}

function layOut(expression: string, array: NumberArray, wanted: ArrayAction): ArrayContent {
  const columns = clamp(wanted.columns ?? naturalColumns(array), 1, array.count);
  const rows = Math.ceil(array.count / columns);
  const window = {
    columns,
    firstRow: clamp(wanted.firstRow ?? 0, 0, rows - 1),
    firstColumn: clamp(wanted.firstColumn ?? 0, 0, columns - 1),
  };
  const heading = `${expression}, of shape ${array.shape.join(" × ")}`;
  return {
    ...window,
    rows,
    heading,
    summary: summarise(array),
    heatMap: heatMap(array, columns),
    cells: tableCells(array, window),
  };
}

async function chooseArray(argument: unknown): Promise<string | undefined> {
  const variable = clickedVariable(argument);
  if (variable?.type?.endsWith("]")) return variable.evaluateName;
  const prompt = "Which array? For a pointer give the counts, innermost first, as in *(float *) arg0@COLUMNS@ROWS";
  return askForExpression(prompt, variable?.evaluateName && `*${variable.evaluateName}@256`);
}

export async function showArray(active: ActiveGpu, root: vscode.Uri, argument: unknown): Promise<void> {
  active.require();
  const expression = await chooseArray(argument);
  if (!expression) return;
  let array: NumberArray | undefined;
  let wanted: ArrayAction = {};
  const draw = (action: ArrayAction) => {
    wanted = { ...wanted, ...action };
    if (array) panel.show({ content: layOut(expression, array, wanted) });
  };
  const refresh = async () => {
    const update = await active.read((gpu) => gpu.array(expression));
    if (!update) return;
    array = "content" in update ? update.content : undefined;
    if ("notice" in update) panel.show(update);
    else draw({});
  };
  const watcher = active.onDidChange(refresh);
  const panel = new Panel<ArrayContent>(root, "array", expression, draw, () => void watcher.dispose());
  await refresh();
}
