# Triton compiles its kernels long after CUDA has started. Each launch waits for a line of input.
import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, SIZE: tl.constexpr):
    offsets = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    values = tl.load(source + offsets)
    tl.store(target + offsets, 2 * values)


@triton.jit
def clear(target, SIZE: tl.constexpr):
    tl.store(target + tl.arange(0, SIZE), 0.0)


source = torch.arange(1280, dtype=torch.float32).cuda()
target = torch.zeros_like(source)
print("started", flush=True)
for blocks in (1, 10):
    input()
    double[(blocks,)](source, target, SIZE=128)
    is_right = torch.equal(target[: 128 * blocks].cpu(), 2 * source[: 128 * blocks].cpu())
    print(f"{blocks} blocks: {'right' if is_right else 'wrong'}", flush=True)
input()
clear[(1,)](target, SIZE=128)
print(f"cleared: {not target.cpu()[:128].any()}", flush=True)
