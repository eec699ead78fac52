// The GPU view. Each level is read only when it is opened, so a full GPU costs no more than a small launch.

import * as vscode from "vscode";
import type { ActiveGpu } from "./active-gpu";
import type { Gpu } from "../gpu/gpu";
import { blocksIn, compareTriples, formatLine, formatTriple, slotOf } from "../gpu/tables";
import type { KernelRow, LaneRow, Triple, WarpRow } from "../gpu/tables";
import { describe } from "../messages";

const BLOCKS_IN_GROUP = 64;

interface Entry {
  /** This stays the same from stop to stop, so that what is open stays open. */
  id: string;
  label: string;
  description?: string;
  /** The coordinates that a click moves the focus to. */
  place?: string;
  hasFocus?: boolean;
  children?: () => Promise<Entry[]> | Entry[];
}

function laneEntry(row: LaneRow, parent: string): Entry {
  const state = row.state === "active" ? "" : row.state;
  return {
    id: `${parent} lane ${row.lane}`,
    label: `Lane ${row.lane}`,
    description: [`thread ${formatTriple(row.threadidx)}`, formatLine(row), state].filter(Boolean).join(", "),
    place: `${slotOf(row)} lane ${row.lane}`,
    hasFocus: row.focus,
  };
}

function warpEntry(gpu: Gpu, row: WarpRow, block: string): Entry {
  const id = `${block} ${slotOf(row)}`;
  return {
    id,
    label: `Warp ${row.warp}`,
    description: [`from thread ${formatTriple(row.first_threadidx)}`, formatLine(row), `SM ${row.sm}`]
      .filter(Boolean)
      .join(", "),
    place: `${block} thread ${formatTriple(row.first_threadidx)}`,
    hasFocus: row.focus,
    children: async () => (await gpu.table("lanes", slotOf(row))).map((lane) => laneEntry(lane, id)),
  };
}

function blockEntry(gpu: Gpu, kernel: number, block: Triple, hasFocus: boolean): Entry {
  const place = `kernel ${kernel} block ${formatTriple(block)}`;
  const children = async () => {
    const warps = await gpu.table("warps", place);
    warps.sort((one, other) => compareTriples(one.first_threadidx, other.first_threadidx));
    return warps.map((warp) => warpEntry(gpu, warp, place));
  };
  return { id: place, label: `Block ${formatTriple(block)}`, place, hasFocus, children };
}

async function blockEntries(gpu: Gpu, { kernel, griddim, focus }: KernelRow): Promise<Entry[]> {
  const blocks = (await gpu.table("blocks", `kernel ${kernel}`)).flatMap((run) => blocksIn(run, griddim));
  const focused = focus ? (await gpu.focus())?.warp.blockidx : undefined;
  const entries = blocks.map((block) => blockEntry(gpu, kernel, block, !!focused && !compareTriples(block, focused)));
  if (blocks.length <= BLOCKS_IN_GROUP) return entries;
  return Array.from({ length: Math.ceil(blocks.length / BLOCKS_IN_GROUP) }, (_, group) => {
    const [start, end] = [group * BLOCKS_IN_GROUP, Math.min((group + 1) * BLOCKS_IN_GROUP, blocks.length)];
    const ends = blocks.filter((_, index) => index === start || index === end - 1).map(formatTriple);
    const members = entries.slice(start, end);
    return {
      id: `kernel ${kernel} group ${group}`,
      label: `Blocks ${ends.join(" to ")}`,
      description: `${members.length} resident`,
      hasFocus: members.some((member) => member.hasFocus),
      children: () => members,
    };
  });
}

async function kernelEntries(gpu: Gpu): Promise<Entry[]> {
  const entries = (await gpu.table("kernels", "all")).map((row) => ({
    id: `kernel ${row.kernel}`,
    label: row.invocation,
    description: `kernel ${row.kernel}, device ${row.device}, ${row.resident_threads} threads`,
    place: `kernel ${row.kernel}`,
    hasFocus: row.focus,
    children: () => blockEntries(gpu, row),
  }));
  return entries.length ? entries : [{ id: "none", label: "No kernel is running." }];
}

export class GpuTree implements vscode.TreeDataProvider<Entry> {
  readonly #active: ActiveGpu;
  readonly onDidChangeTreeData: vscode.Event<undefined>;

  constructor(active: ActiveGpu) {
    this.#active = active;
    this.onDidChangeTreeData = active.onDidChange;
  }

  getTreeItem({ id, label, description, place, hasFocus, children }: Entry): vscode.TreeItem {
    const { Collapsed, None } = vscode.TreeItemCollapsibleState;
    return Object.assign(new vscode.TreeItem(label, children ? Collapsed : None), {
      id,
      description,
      iconPath: new vscode.ThemeIcon(hasFocus ? "debug-stackframe" : "blank"),
      accessibilityInformation: { label: [label, description, hasFocus && "in focus"].filter(Boolean).join(", ") },
      command:
        place && !hasFocus
          ? { command: "warpstub.goToThread", title: "Move the focus here", arguments: [place] }
          : undefined,
    });
  }

  async getChildren(parent?: Entry): Promise<Entry[]> {
    const { gpu } = this.#active;
    if (!gpu) return parent ? [] : [{ id: "running", label: "The program is running." }];
    try {
      return await (parent ? (parent.children?.() ?? []) : kernelEntries(gpu));
    } catch (error) {
      return [{ id: `${parent?.id ?? ""} problem`, label: describe(error) }];
    }
  }
}
