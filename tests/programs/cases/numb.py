# A Numba kernel in which thread 77 loads far out of bounds.
import numpy

# NumPy 2.5 has dropped this name, which Numba still asks for.
numpy.row_stack = numpy.vstack

from numba import cuda  # noqa: E402


@cuda.jit(debug=True, opt=False)
def take(x, idx, out, scale):
    i = cuda.grid(1)
    j = idx[i]
    v = x[j]
    out[i] = v * scale


idx = numpy.arange(256, dtype=numpy.int64)
idx[77] = 1 << 29
x = cuda.to_device(numpy.arange(300, dtype=numpy.float32))
out = cuda.device_array(256, numpy.float32)
take[2, 128](x, cuda.to_device(idx), out, 2)
print(out.copy_to_host().sum())
