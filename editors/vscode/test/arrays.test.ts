// No dump holds an array that is large enough for these, so they need no editor.

import assert from "node:assert/strict";
import { it } from "node:test";
import { heatMap, naturalColumns, summarise } from "../src/gpu/array-layout";
import { parseNpy } from "../src/gpu/npy";

function npy(type: string, shape: number[], data: ArrayBufferView): Buffer {
  const header = `{'descr': '<${type}', 'fortran_order': False, 'shape': (${shape.join(",")},)}\n`;
  const start = Buffer.from(`\x93NUMPY\x01\x00${String.fromCharCode(header.length)}\x00${header}`, "latin1");
  return Buffer.concat([start, Buffer.from(data.buffer)]);
}

it("keeps one NaN among a million elements in sight", () => {
  const values = new Float32Array(1024 * 1024).fill(0.1);
  [values[700 * 1024 + 300], values[5]] = [NaN, -Infinity];
  const array = parseNpy(npy("f4", [values.length], values));
  assert.equal(
    summarise(array),
    `Elements: 1048576, from 0.1 to 0.1. NaNs: 1, the first at element ${700 * 1024 + 300}. Infinities: 1.`,
  );
  const { tiles, tileRows, tileColumns } = heatMap(array, naturalColumns(array));
  const marks = tiles.flatMap((row, down) =>
    row.flatMap((tile, across) => (typeof tile === "string" ? [[tile, down, across]] : [])),
  );
  assert.deepEqual(marks, [
    ["infinite", 0, 0],
    ["nan", Math.floor(700 / tileRows), Math.floor(300 / tileColumns)],
  ]);
});

it("prints every digit of a long integer", () => {
  assert.equal(parseNpy(npy("i8", [1], BigInt64Array.of(2n ** 62n + 1n))).textAt(0), "4611686018427387905");
});

it("refuses an array that is cut short", () => {
  assert.throws(() => parseNpy(npy("f4", [3], Float32Array.of(1, 2))), /cannot read/);
});
