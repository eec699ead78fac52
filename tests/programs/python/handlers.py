"""A program that deals with a GPU error. The argument picks the library whose kernel has the fault."""

import sys
import time


def index_in_torch():
    import torch

    return torch.ones(5, device="cuda")[torch.tensor([8], device="cuda")].tolist()


def store_in_cupy():
    import cupy

    source = 'extern "C" __global__ void put(int *cells, long long far) { cells[(threadIdx.x == 9) * far] = 1; }'
    cells = cupy.zeros(32, dtype=cupy.int32)
    cupy.RawKernel(source, "put")((1,), (32,), (cells, cupy.int64(1 << 34)))
    # The sum loads another module while the fault is on its way.
    return int(cells.sum())


def store_in_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def put(cells, far):
        tl.store(cells + tl.program_id(0).to(tl.int64) * far + tl.arange(0, 32), 1)

    cells = torch.zeros(32, device="cuda")
    put[(2,)](cells, 1 << 34)
    return cells.tolist()


try:
    print("result", {"torch": index_in_torch, "cupy": store_in_cupy, "triton": store_in_triton}[sys.argv[1]]())
except Exception as error:
    print("handled", str(error).splitlines()[0], flush=True)
    if "linger" in sys.argv:
        time.sleep(600)
finally:
    print("cleaned up", flush=True)
