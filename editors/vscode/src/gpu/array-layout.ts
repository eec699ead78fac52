// An array as rows and columns: its summary, its heat map and a part of its table.

import type { ArrayWindow, HeatMap, Tile } from "../pages/contents";
import type { NumberArray } from "./npy";

const MOST_TILES = 128;
export const TABLE_SIZE = 32;

/** An array with one axis is folded into a square whose side is a power of two. */
export function naturalColumns({ shape, count }: NumberArray): number {
  if (shape.length > 1) return shape.at(-1) ?? 1;
  return count <= 16 ? count : 2 ** Math.ceil(Math.log2(count) / 2);
}

export function summarise(array: NumberArray): string {
  let [nans, infinities, firstNan, least, most] = [0, 0, -1, -1, -1];
  let [leastValue, mostValue] = [Infinity, -Infinity];
  for (let index = 0; index < array.count; index++) {
    const value = array.at(index);
    if (Number.isNaN(value)) {
      if (nans++ === 0) firstNan = index;
    } else if (!Number.isFinite(value)) {
      infinities++;
    } else {
      if (value < leastValue) [least, leastValue] = [index, value];
      if (value > mostValue) [most, mostValue] = [index, value];
    }
  }
  const range = least < 0 ? "" : `, from ${array.textAt(least)} to ${array.textAt(most)}`;
  const first = nans ? `, the first at element ${firstNan}` : "";
  return `Elements: ${array.count}${range}. NaNs: ${nans}${first}. Infinities: ${infinities}.`;
}

export function heatMap(array: NumberArray, columns: number): HeatMap {
  const rows = Math.ceil(array.count / columns);
  const [tileRows, tileColumns] = [Math.ceil(rows / MOST_TILES), Math.ceil(columns / MOST_TILES)];
  const tile = (top: number, left: number): Tile => {
    let [sum, count, isInfinite] = [0, 0, false];
    for (let row = top; row < top + tileRows; row++) {
      const end = Math.min(row * columns + Math.min(left + tileColumns, columns), array.count);
      for (let index = row * columns + left; index < end; index++) {
        const value = array.at(index);
        if (Number.isNaN(value)) return "nan";
        isInfinite ||= !Number.isFinite(value);
        // Dividing first keeps a sum of large doubles finite.
        sum += value / (tileRows * tileColumns);
        count++;
      }
    }
    return isInfinite ? "infinite" : count ? sum * ((tileRows * tileColumns) / count) : null;
  };
  const tiles = Array.from({ length: Math.ceil(rows / tileRows) }, (_, down) =>
    Array.from({ length: Math.ceil(columns / tileColumns) }, (_, across) =>
      tile(down * tileRows, across * tileColumns),
    ),
  );
  const means = tiles.flat().filter((mean) => typeof mean === "number");
  const [least, most] = means.length ? [Math.min(...means), Math.max(...means)] : [0, 0];
  return { tileRows, tileColumns, tiles, least, most };
}

export function tableCells(array: NumberArray, { columns, firstRow, firstColumn }: ArrayWindow): string[][] {
  const length = Math.min(TABLE_SIZE, Math.ceil(array.count / columns) - firstRow);
  return Array.from({ length }, (_, down) => {
    const start = (firstRow + down) * columns + firstColumn;
    const width = Math.min(TABLE_SIZE, columns - firstColumn, array.count - start);
    return Array.from({ length: width }, (_, across) => array.textAt(start + across));
  });
}
