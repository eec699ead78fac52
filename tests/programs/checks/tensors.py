"""Each case has one bug in a Triton kernel, or in what it is given, that raises no fault."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def fill(cells, SIZE: tl.constexpr):
    tl.store(cells + tl.arange(0, SIZE), 7.0)  # no mask


@triton.jit
def row_sums(source, target, width, SIZE: tl.constexpr):
    row = tl.load(source + tl.program_id(0) * width + tl.arange(0, SIZE))  # whole block
    tl.store(target + tl.program_id(0), tl.sum(row))


@triton.jit
def shifted(source, target, count, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)
    tl.store(target + index, tl.load(source + index - 1, mask=index < count), mask=index < count)  # one before


@triton.jit
def naive_softmax(source, target, SIZE: tl.constexpr):
    powers = tl.exp(tl.load(source + tl.arange(0, SIZE)))  # no maximum
    tl.store(target + tl.arange(0, SIZE), powers / tl.sum(powers))


class Stale:
    """It looks like a tensor to Triton, and keeps only the address."""

    def __init__(self, tensor):
        self.dtype, self.address = tensor.dtype, tensor.data_ptr()

    def data_ptr(self):
        return self.address


def pool():
    cells, victim = torch.zeros(100, device="cuda"), torch.ones(100, device="cuda")  # pool allocates
    fill[(1,)](cells, SIZE=256, num_warps=8)  # pool launches
    return victim


def rows():
    source, sums = torch.ones(8, 100, device="cuda"), torch.empty(8, device="cuda")
    row_sums[(8,)](source, sums, 100, SIZE=128)
    return sums


def before():
    with torch.cuda.stream(torch.cuda.Stream()):
        target, source = torch.empty(128, device="cuda"), torch.ones(128, device="cuda")
        shifted[(1,)](source, target, 128, SIZE=128)
    return target


def freed():
    kept, dropped = torch.ones(128, device="cuda"), torch.ones(128, device="cuda")
    stale = Stale(dropped)
    del dropped  # frees
    fill[(1,)](stale, SIZE=128)
    return kept


def graph():
    cells, captured = torch.zeros(256, device="cuda"), torch.cuda.CUDAGraph()
    fill[(1,)](cells, SIZE=256, num_warps=8)
    with torch.cuda.graph(captured):
        short = cells[:200] + 1
        fill[(1,)](short, SIZE=256, num_warps=8)  # graph captures
    captured.replay()
    return short


def softmax():
    source = torch.ones(128, device="cuda")
    source[37] = 100
    target = torch.empty_like(source)
    naive_softmax[(1,)](source, target, SIZE=128)
    return target


def weight():
    layer, batch = torch.nn.Linear(64, 128).cuda(), torch.ones(256, 64, device="cuda")
    layer.weight.data[5, 5] = float("inf")
    return layer(batch)  # reads the weight


def backward():
    torch.autograd.set_detect_anomaly(True, check_nan=False)
    zeros = torch.zeros(100, device="cuda", requires_grad=True)
    roots = zeros.sqrt()  # root of zero
    roots.sum().backward()
    return zeros.grad


def variance():
    return torch.full((100,), -1.0, device="cuda").sqrt()  # negative variance


print("result", globals()[sys.argv[1]]().sum().item())
