"""A Numba kernel with debug information."""

import sys

import numpy

# NumPy 2.5 has dropped this name, which Numba still asks for.
numpy.row_stack = numpy.vstack

from numba import cuda  # noqa: E402


@cuda.jit(debug=True, opt=False)
def shift(numbers, amount, address):
    index = cuda.threadIdx.x
    shifted = numbers[index] + amount
    numbers[index] = shifted
    if address:
        cuda.atomic.add(numbers, address, 1)


numbers = cuda.to_device(numpy.arange(64, dtype=numpy.int64))
shift[1, 64](numbers, 5, 1 << 30 if sys.argv[1:] else 0)
print("total", int(numbers.copy_to_host().sum()))
