"""Correct programs of several kinds. Each prints a digest of the bits that it computes."""

import hashlib
import os
import sys

import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel


def train(model, loss_of):
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimiser.zero_grad()
        loss_of().backward()
        optimiser.step()
    return list(model.parameters())


def resnet():
    import torchvision

    model, images = torchvision.models.resnet50().cuda(), torch.randn(8, 3, 224, 224, device="cuda")
    return train(model, lambda: model(images).square().mean())


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = torch.nn.Embedding(1000, 128), torch.nn.LayerNorm(128)
        self.heads, self.scores = torch.nn.Linear(128, 384), torch.nn.Linear(128, 1000)

    def forward(self, tokens):
        heads = self.heads(self.norm(self.words(tokens))).unflatten(-1, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        attended = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.scores(torch.nn.functional.gelu(attended.transpose(1, 2).flatten(2)))


def transformer():
    model, tokens = Block().cuda().bfloat16(), torch.randint(1000, (4, 200), device="cuda")
    compiled = torch.compile(model)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return train(model, lambda: torch.nn.functional.cross_entropy(compiled(tokens).flatten(0, 1), tokens.flatten()))


@triton.jit
def matmul(left, right, out, size, TILE: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, TILE):
        inner = start + tl.arange(0, TILE)
        one = tl.load(left + rows[:, None] * size + inner, (rows[:, None] < size) & (inner < size), 0)
        other = tl.load(right + inner[:, None] * size + columns, (inner[:, None] < size) & (columns < size), 0)
        total += tl.dot(one, other)
    tl.store(out + rows[:, None] * size + columns, total, (rows[:, None] < size) & (columns < size))


def product():
    left, right, out = (torch.randn(400, 400, device="cuda", dtype=torch.half) for _ in range(3))
    matmul[(7, 7)](left, right, out, 400, TILE=64)
    return [out]


os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(1)
tensors = globals()[sys.argv[1]]()
data = b"".join(tensor.detach().contiguous().view(torch.uint8).cpu().numpy().tobytes() for tensor in tensors)
print("digest", sys.argv[1], hashlib.sha256(data).hexdigest())
