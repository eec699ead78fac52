// Makes a stop with every warp slot of an H100 in use, by repeating the block of bitreverse.rec.
// docs/recording.md describes the format.

import * as fs from "node:fs";
import { gunzipSync, gzipSync } from "node:zlib";
import { dataFile } from "./workspace";

const [LAUNCH, WARP, ROUND, STATUS, END] = [3, 4, 5, 6, 10];
const HEADER_SIZE = 16;
const [WARPS_IN_BLOCK, BLOCKS_IN_SM, SMS] = [8, 8, 132];
export const BLOCKS = BLOCKS_IN_SM * SMS;

function encode(number: number): number[] {
  return number < 128 ? [number] : [(number & 127) | 128, ...encode(number >> 7)];
}

/** Replaces some of an entry's leading numbers, by their places. The tag is at place 0. */
function edited(entry: Buffer, changes: Record<number, number>): Buffer {
  const [bytes, last] = [[] as number[], Math.max(...Object.keys(changes).map(Number))];
  let start = 0;
  for (let place = 0; place <= last; place++) {
    const end = entry.findIndex((byte, index) => index >= start && byte < 128) + 1;
    const change = changes[place];
    bytes.push(...(change === undefined ? entry.subarray(start, end) : encode(change)));
    start = end;
  }
  return Buffer.concat([Buffer.from(bytes), entry.subarray(start)]);
}

function firstState(stream: Buffer): Buffer[] {
  const entries = [];
  for (let at = 0; stream[at + 4] !== ROUND; at += 4 + stream.readUInt32LE(at)) {
    entries.push(stream.subarray(at + 4, at + 4 + stream.readUInt32LE(at)));
  }
  return entries;
}

export function writeFullGpu(file: string): void {
  const recording = fs.readFileSync(dataFile("bitreverse.rec"));
  const original = firstState(gunzipSync(recording.subarray(HEADER_SIZE)));
  const [warps, statuses] = [
    original.filter((entry) => entry[0] === WARP),
    original.filter((entry) => entry[0] === STATUS),
  ];
  const setting = original.filter((entry) => (entry[0] ?? END) <= LAUNCH);
  const entries = setting.map((entry) => (entry[0] === LAUNCH ? edited(entry, { 4: BLOCKS }) : entry));
  for (let block = 0; block < BLOCKS; block++) {
    const [sm, firstSlot] = [Math.floor(block / BLOCKS_IN_SM), (block % BLOCKS_IN_SM) * WARPS_IN_BLOCK];
    entries.push(...warps.map((warp, rank) => edited(warp, { 3: block, 7: sm, 8: firstSlot + rank })));
    entries.push(...statuses.map((status) => edited(status, { 1: block * WARPS_IN_BLOCK + (status[1] ?? 0) })));
  }
  const framed = [...entries, Buffer.from([END])].flatMap((entry) => [
    Buffer.from(Uint32Array.of(entry.length).buffer),
    entry,
  ]);
  fs.writeFileSync(file, Buffer.concat([recording.subarray(0, HEADER_SIZE), gzipSync(Buffer.concat(framed))]));
}
