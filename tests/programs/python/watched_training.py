"""Trains a small network, prints a digest of its weights, and then overwrites one word:  watched_training.py [FILE]

With a file, it first writes a gdb command there that watches the word, and stops.
"""

import hashlib
import os
import signal
import sys
from pathlib import Path

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch  # noqa: E402
from torch import nn  # noqa: E402

torch.manual_seed(1)
torch.use_deterministic_algorithms(True)
victims = torch.zeros(8, dtype=torch.int32, device="cuda")
if sys.argv[1:]:
    Path(sys.argv[1]).write_text(f"watch -location *(int *) {victims[5:].data_ptr()}\n")
    signal.raise_signal(signal.SIGTRAP)

layers = [nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Flatten(2)]
network = nn.Sequential(*layers, nn.TransformerEncoderLayer(784, 7, batch_first=True), nn.Linear(784, 10)).cuda()
optimiser = torch.optim.AdamW(network.parameters())
for step in range(6):
    with torch.autocast("cuda", torch.bfloat16, enabled=step % 2 == 1):
        loss = network(torch.randn(16, 3, 32, 32, device="cuda")).float().square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
weights = b"".join(own.detach().cpu().numpy().tobytes() for own in network.parameters())
print("digest", hashlib.sha256(weights).hexdigest(), flush=True)
victims[:7].add_(7)
torch.cuda.synchronize()
