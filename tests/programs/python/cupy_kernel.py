"""A CuPy RawKernel with debug information."""

import sys

import cupy

SOURCE = """extern "C" __global__ void triple(int *numbers, long long stride) {
  int id = threadIdx.x;
  int tripled = numbers[id * stride] * 3;
  numbers[id] = tripled;
}
"""
numbers = cupy.arange(64, dtype=cupy.int32)
cupy.RawKernel(SOURCE, "triple", options=("-G",))((1,), (64,), (numbers, cupy.int64(1 << 30 if sys.argv[1:] else 1)))
print("total", int(numbers.get().sum()))
