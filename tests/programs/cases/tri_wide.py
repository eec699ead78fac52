# A Triton kernel in which each of 128 threads holds four elements.
import torch
import triton
import triton.language as tl


@triton.jit
def square(source, halves, shift, SIZE: tl.constexpr):
    columns = tl.arange(0, SIZE)
    loaded = tl.load(source + columns)
    squares = loaded * loaded
    tl.store(source + columns, squares)
    tl.store(halves + columns, (loaded + shift).to(tl.float16))


source = torch.arange(512, dtype=torch.float32).cuda()
halves = torch.full((512,), 1.5, dtype=torch.float16).cuda()
square[(1,)](source, halves, 0.25, SIZE=512, num_warps=4)
print("last", int(source.cpu()[-1]))
