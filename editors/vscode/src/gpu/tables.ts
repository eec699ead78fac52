// The rows of warpstub's tables, as version 1 of `qXfer:cuda:read` has them.

export type Triple = [number, number, number];

export interface SourceLine {
  filename: string | null;
  line: number | null;
}

export interface KernelRow {
  kernel: number;
  device: number;
  griddim: Triple;
  blockdim: Triple;
  resident_threads: number;
  invocation: string;
  focus: boolean;
}

/** A run of neighbouring blocks. */
export interface BlockRow {
  blockidx: Triple;
  to_blockidx: Triple;
  focus: boolean;
}

export interface WarpRow extends SourceLine {
  device: number;
  sm: number;
  warp: number;
  kernel: number;
  blockidx: Triple;
  first_threadidx: Triple;
  focus: boolean;
}

export interface LaneRow extends SourceLine {
  device: number;
  sm: number;
  warp: number;
  lane: number;
  state: string;
  threadidx: Triple;
  focus: boolean;
}

export interface Tables {
  kernels: KernelRow;
  blocks: BlockRow;
  warps: WarpRow;
  lanes: LaneRow;
}

const VERSION = 1;

export function parseTable<Name extends keyof Tables>(json: string): Tables[Name][] {
  const { version, rows } = JSON.parse(json) as { version: number; rows: Tables[Name][] };
  if (version === VERSION) return rows;
  throw new Error(`warpstub's tables have version ${version}, and this extension reads ${VERSION}. Update it.`);
}

export function formatTriple(triple: Triple): string {
  return `(${triple.join(",")})`;
}

export function formatLine({ filename, line }: SourceLine): string {
  return filename && line ? `${filename.slice(filename.lastIndexOf("/") + 1)}:${line}` : "";
}

/** A warp's coordinates in the hardware, as commands take them. */
export function slotOf({ device, sm, warp }: WarpRow | LaneRow): string {
  return `device ${device} sm ${sm} warp ${warp}`;
}

export function compareTriples(one: Triple, other: Triple): number {
  return one[2] - other[2] || one[1] - other[1] || one[0] - other[0];
}

export function blocksIn(run: BlockRow, [width, height]: Triple): Triple[] {
  const after = ([x, y, z]: Triple): Triple =>
    x + 1 < width ? [x + 1, y, z] : y + 1 < height ? [0, y + 1, z] : [0, 0, z + 1];
  const blocks = [];
  for (let block = run.blockidx; compareTriples(block, run.to_blockidx) <= 0; block = after(block)) blocks.push(block);
  return blocks;
}
