"""Each case has one bug in a CuPy kernel that raises no fault. The case `clean` has none."""

import hashlib
import sys

import cupy

SOURCE = """extern "C" __global__ void fill(float *cells, int count) {
  if (threadIdx.x <= count) cells[threadIdx.x] = 1;
}"""


def first():
    cells = cupy.zeros(100, cupy.float32)  # first array
    cupy.RawKernel(SOURCE, "fill")((1,), (128,), (cells, 100))  # first launch
    return cells


def reused():
    cupy.zeros(1024, cupy.float32)
    cells, index = cupy.zeros(128, cupy.float32), cupy.arange(1, 129)
    return cupy.ElementwiseKernel("raw T cells, I index", "T out", "out = cells[index + 0]", "take")(cells, index)


def stale():
    cells = cupy.zeros(100, cupy.float32)
    address = cupy.uint64(cells.data.ptr)
    del cells
    cupy.RawKernel(SOURCE, "fill")((1,), (1,), (address, 0))
    return cupy.zeros(1)


def clean():
    values = cupy.random.RandomState(1).rand(300, 300, dtype=cupy.float32)
    results = [cupy.sort(values @ values.T, axis=1), cupy.fft.fft(values), values.cumsum(0), values[values > 0.5][::-1]]
    print("digest cupy", hashlib.sha256(b"".join(result.get().tobytes() for result in results)).hexdigest())
    return values


print("result", globals()[sys.argv[1]]().sum().item())
