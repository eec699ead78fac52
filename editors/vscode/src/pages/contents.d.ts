// What the extension and its pages tell each other.

export interface LanesContent {
  heading: string;
  expressions: string[];
  /** Why an expression has no value in any lane. */
  problems: string[];
  lanes: { lane: number; thread: string; line: string; hasFocus: boolean; isActive: boolean; values: string[] }[];
}

export type LanesAction = { focusLane: number } | { removeColumn: number };

/** A square of elements: the mean of those that are finite, unless one is not. */
export type Tile = number | "nan" | "infinite" | null;

export interface HeatMap {
  /** How many elements a tile covers, downwards and across. */
  tileRows: number;
  tileColumns: number;
  tiles: Tile[][];
  least: number;
  most: number;
}

/** The part of an array that the table shows. */
export interface ArrayWindow {
  columns: number;
  firstRow: number;
  firstColumn: number;
}

export interface ArrayContent extends ArrayWindow {
  heading: string;
  summary: string;
  heatMap: HeatMap;
  cells: string[][];
  rows: number;
}

export type ArrayAction = Partial<ArrayWindow>;

/** A page shows its content, or a notice while there is none. */
export type Update<Content> = { content: Content } | { notice: string };
