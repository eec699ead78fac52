"""A Triton kernel under PyTorch. With an argument, its second program loads far out of bounds."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, stride, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    program = tl.program_id(0).to(tl.int64)
    values = tl.load(source + program * stride + offsets)
    tl.store(target + program * SIZE + offsets, values * 2)


source = torch.arange(256, device="cuda", dtype=torch.float32)
target = torch.zeros_like(source)
double[(2,)](source, target, 1 << 30 if sys.argv[1:] else 128, SIZE=128)
print("total", int(target.sum()))
