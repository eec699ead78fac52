# A Triton kernel that calls a function of its own and some of Triton's. With an argument, its load is out of bounds.
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def fetch(source, offsets):
    return tl.load(source + offsets)


@triton.jit
def normalise(source, target, stride, SIZE: tl.constexpr):
    columns = tl.arange(0, SIZE)
    values = fetch(source, columns.to(tl.int64) * stride)
    largest = tl.max(values, 0)
    powers = tl.exp(values - largest)
    total = tl.sum(powers, 0)
    tl.store(target + columns, powers / total)


source = torch.arange(64, dtype=torch.float32).cuda()
target = torch.empty_like(source)
normalise[(1,)](source, target, 1 << 30 if sys.argv[1:] else 1, SIZE=64, num_warps=2)
print("total", round(target.cpu().sum().item()))
