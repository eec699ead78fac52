"""Prints a digest of the bits that each of several libraries computes from fixed inputs."""

import hashlib
import os

import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel


@triton.jit
def softmax(source, target, width, SIZE: tl.constexpr):
    columns = tl.arange(0, SIZE)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(source + offsets, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(target + offsets, powers / tl.sum(powers), mask=columns < width)


def show(name, *tensors):
    data = b"".join(tensor.detach().contiguous().view(torch.uint8).cpu().numpy().tobytes() for tensor in tensors)
    print("digest", name, hashlib.sha256(data).hexdigest())


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(1)

model = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    optimizer.zero_grad()
    model(random(8, 32, 128)).square().mean().backward()
    optimizer.step()
show("training", *model.parameters())

kinds = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
show("cublas", *(random(1024, 768, dtype=kind) @ random(768, 1000, dtype=kind) for kind in kinds))

for kind in (torch.float32, torch.float16):
    images, filters = random(8, 32, 40, 40, dtype=kind), random(64, 32, 3, 3, dtype=kind)
    features = torch.nn.functional.conv2d(images, filters)
    show("cudnn", features, *torch.autograd.grad(features.sum(), (images, filters)))

with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    inputs = [random(2, 4, 512, 64, dtype=torch.float16) for _ in range(3)]
    attended = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    show("flash", attended, *torch.autograd.grad(attended.sum(), inputs))

rows = random(300, 700)
weights = torch.empty_like(rows)
softmax[(300,)](rows, weights, 700, SIZE=1024)
show("triton", weights)
