"""The Triton kernels of training.py."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["stride"])
def gather(data, stride):
    offsets = tl.arange(0, 64)
    values = tl.load(data + stride + offsets)
    tl.store(data + 64 + offsets, values)


@triton.jit
def await_peer(flag):
    while tl.load(flag, volatile=True) == 0:
        pass
