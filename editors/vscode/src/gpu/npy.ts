// Reading the arrays that `cuda save` writes, which are in version 1.0 of NumPy's format.

export interface NumberArray {
  /** The number of elements along each axis, outermost first. */
  shape: number[];
  count: number;
  at(index: number): number;
  /** Unlike `at`, this is exact for integers of 64 bits. */
  textAt(index: number): string;
}

function half(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

const READERS: Record<string, (data: Buffer, offset: number) => number | bigint> = {
  b1: (data, offset) => data.readUInt8(offset),
  u1: (data, offset) => data.readUInt8(offset),
  u2: (data, offset) => data.readUInt16LE(offset),
  u4: (data, offset) => data.readUInt32LE(offset),
  u8: (data, offset) => data.readBigUInt64LE(offset),
  i1: (data, offset) => data.readInt8(offset),
  i2: (data, offset) => data.readInt16LE(offset),
  i4: (data, offset) => data.readInt32LE(offset),
  i8: (data, offset) => data.readBigInt64LE(offset),
  f2: (data, offset) => half(data.readUInt16LE(offset)),
  f4: (data, offset) => data.readFloatLE(offset),
  f8: (data, offset) => data.readDoubleLE(offset),
};

/** The fewest digits that give this float back, so that 0.1f does not show as 0.10000000149011612. */
function shortest(value: number): number {
  for (let digits = 1; digits < 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return rounded;
  }
  return Number(value.toPrecision(9));
}

export function parseNpy(file: Buffer): NumberArray {
  const start = file.length >= 10 ? 10 + file.readUInt16LE(8) : 0;
  const [, type = "", axes = ""] =
    /'descr': '<(\w\d)'.*'shape': \(([\d,]+)\)/.exec(file.toString("latin1", 0, start)) ?? [];
  const shape = axes.split(",").filter(Boolean).map(Number);
  const [read, size, count] = [READERS[type], Number(type[1]), shape.reduce((product, axis) => product * axis, 1)];
  if (!read || file.length !== start + count * size) {
    throw new Error("warpstub wrote an array that this extension cannot read. Update the extension.");
  }
  const element = (index: number) => read(file, start + index * size);
  const textAt = (index: number) => {
    const value = element(index);
    if (Object.is(value, -0)) return "-0";
    return String(type === "f2" || type === "f4" ? shortest(Number(value)) : value);
  };
  return { shape, count, at: (index) => Number(element(index)), textAt };
}
