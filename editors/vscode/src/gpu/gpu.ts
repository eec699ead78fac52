// The GPU at one stop, as seen from one frame of one thread.

import { randomUUID } from "node:crypto";
import * as fs from "node:fs/promises";
import * as os from "node:os";
import * as path from "node:path";
import type { Gdb } from "../gdb/gdb";
import { type Problem, readStop } from "./findings";
import { type NumberArray, parseNpy } from "./npy";
import { type LaneRow, parseTable, type Tables, type WarpRow } from "./tables";

const MOST_ELEMENTS = 1 << 24;
const AXIS = "(kernel|grid|cluster|block|thread|device|sm|warp|lane)";
const PLACE = new RegExp(String.raw`^(${AXIS} ?(-?\d+|\( ?\d+( ?, ?\d+){0,2} ?\)) ?)+$`);

export interface Viewpoint {
  thread: number;
  /** The frame's distance from the innermost one. */
  level: number;
}

export interface Focus {
  warp: WarpRow;
  lane: LaneRow;
}

export interface GpuOptions {
  /** Whether the stub and the editor share their files. */
  isLocal: boolean;
  onFocusMoved: (thread: number) => Promise<void>;
}

/** Reads the rows of `cuda print`, such as `* 0-3,7  1.5`. */
function valuesByLane(table: string): Map<number, string> {
  const values = new Map<number, string>();
  for (const [, lanes = "", value = ""] of table.matchAll(/^[* ] ([\d,-]+) +(.*)$/gm)) {
    for (const range of lanes.split(",")) {
      const [first = 0, last = first] = range.split("-").map(Number);
      for (let lane = first; lane <= last; lane++) values.set(lane, value);
    }
  }
  return values;
}

export class Gpu {
  readonly #gdb: Gdb;
  readonly #options: GpuOptions;
  readonly viewpoint: Viewpoint;
  #followed?: Promise<unknown>;
  #focus?: Promise<Focus | undefined>;

  constructor(gdb: Gdb, viewpoint: Viewpoint, options: GpuOptions) {
    this.#gdb = gdb;
    this.viewpoint = viewpoint;
    this.#options = options;
  }

  /** The stub learns which thread is selected only from one of the helper's commands. This one changes nothing. */
  async #follow(): Promise<void> {
    await (this.#followed ??= this.#gdb.call("execute_in", this.viewpoint.thread, "show cuda device"));
  }

  /** The helper's own commands would take quotes and `$` out of an expression. */
  async #monitor(command: string): Promise<string> {
    await this.#follow();
    return (await this.#gdb.call("execute_in", this.viewpoint.thread, `monitor ${command}`)).output;
  }

  async table<Name extends keyof Tables>(name: Name, coordinates: string): Promise<Tables[Name][]> {
    await this.#follow();
    return parseTable<Name>(await this.#gdb.call("read_table", `${name},${coordinates}`));
  }

  focus(): Promise<Focus | undefined> {
    return (this.#focus ??= this.#readFocus());
  }

  async #readFocus(): Promise<Focus | undefined> {
    if (!(await this.table("kernels", "all")).some((kernel) => kernel.focus)) return undefined;
    const slot = "device current sm current warp current";
    const [[warp], [lane]] = [await this.table("warps", slot), await this.table("lanes", `${slot} lane current`)];
    return warp && lane && { warp, lane };
  }

  async moveFocus(text: string): Promise<void> {
    const place = text
      .trim()
      .replace(/\s+/g, " ")
      .replace(/^cuda /, "")
      .replace(/, ?(?=[a-z])/g, " ");
    if (!PLACE.test(place)) throw new Error(`"${text}" is not a place. Write one as in: block (1,2) thread 170`);
    const { thread } = await this.#gdb.call("execute_in", this.viewpoint.thread, `cuda ${place}`);
    await this.#options.onFocusMoved(thread);
  }

  /** warpstub takes a name from the innermost GPU frame that has it, which may not be the frame that is selected. */
  async #checkNames(expression: string): Promise<void> {
    const { thread, level } = this.viewpoint;
    const isWarp = thread in (await this.#gdb.call("warp_places"));
    const others = await this.#gdb.call("locals_inside", thread, isWarp ? level : level + 1);
    const name = expression.match(/(?<![\w.$]|->)[a-z_]\w*/gi)?.find((name) => others.includes(name));
    if (!name) return;
    throw new Error(
      isWarp
        ? `An inner frame has its own \`${name}\`, which hides this frame's. Select that frame, or step out of it.`
        : `\`${name}\` is a variable of the host. Select a GPU thread, or give an address in device memory.`,
    );
  }

  async inLanes(expression: string): Promise<Map<number, string>> {
    await this.#checkNames(expression);
    return valuesByLane(await this.#monitor(`cuda print ${expression}`));
  }

  async array(expression: string): Promise<NumberArray> {
    await this.#checkNames(expression);
    // `cuda save` takes no name with a space.
    const folder = await fs.mkdtemp(path.join(/\s/.test(os.tmpdir()) ? "/tmp" : os.tmpdir(), "warpstub-array-"));
    const file = path.join(folder, "array.npy");
    try {
      await (this.#options.isLocal ? this.#save(expression, file) : this.#fetch(expression, file));
      return parseNpy(await fs.readFile(file));
    } finally {
      await fs.rm(folder, { recursive: true });
    }
  }

  async #save(expression: string, file: string): Promise<void> {
    const count = Number(/Wrote (\d+)/.exec(await this.#monitor(`cuda save ${file} ${expression}`))?.[1]);
    if (count > MOST_ELEMENTS) {
      throw new Error(
        `This view shows up to ${MOST_ELEMENTS} elements, not ${count}. Ask for fewer, or use \`cuda stats\` in the Debug Console.`,
      );
    }
  }

  async #fetch(expression: string, file: string): Promise<void> {
    const remote = `/tmp/warpstub-${randomUUID()}.npy`;
    try {
      await this.#save(expression, remote);
      await this.#gdb.call("execute", `remote get ${remote} ${file}`);
    } finally {
      // There is no file if saving failed, and that is the error to show.
      await this.#gdb.call("execute", `remote delete ${remote}`).catch(() => undefined);
    }
  }

  /** What has caused this stop: the lines about a fault, or the finding of a check. */
  async fault(): Promise<string | Problem | undefined> {
    const status = await this.#monitor("cuda status");
    return /^CUDA Exception: (.*?)\n(\[Switching focus|$)/s.exec(status)?.[1] ?? readStop(status);
  }

  report(): Promise<string> {
    return this.#monitor("cuda explain");
  }
}
