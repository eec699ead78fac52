"""A PyTorch extension whose kernels take their tensors to be longer, or other than they are."""

import sys

import torch
from torch.utils.cpp_extension import load_inline

KERNELS = """
__global__ void scale(float *cells, long count) { cells[blockIdx.x * 128 + threadIdx.x] *= 2; }
void launch(float *cells, long count) { scale<<<(count + 127) / 128, 128>>>(cells, count); }
"""
BINDING = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
void launch(float *cells, long count);
void scale(at::Tensor cells) { launch((float *)cells.data_ptr(), cells.numel()); }
TORCH_LIBRARY(seeded, library) { library.def("scale(Tensor(a!) cells) -> ()", scale); }
"""
load_inline(
    "seeded", BINDING, KERNELS, extra_cuda_cflags=["-lineinfo"], is_python_module=False, no_implicit_headers=True
)
CASES = {
    "tail": lambda: torch.ones(200, device="cuda"),
    "half": lambda: torch.ones(256, device="cuda", dtype=torch.half),
    "expanded": lambda: torch.ones(1, device="cuda").expand(128),
    "clean": lambda: torch.ones(256, device="cuda"),
}
cells, neighbour = CASES[sys.argv[1]](), torch.zeros(1000, device="cuda")
torch.ops.seeded.scale(cells)  # calls the extension
print("result", cells.sum().item())
