# An id that is out of range, in an embedding that torch.compile has turned into a Triton kernel.
import torch

embedding = torch.compile(torch.nn.Embedding(1000, 64).cuda())
ids = torch.zeros(8, 32, dtype=torch.long)
ids[3, 7] = 31337
with torch.no_grad():
    print(embedding(ids.cuda()).sum().item())
