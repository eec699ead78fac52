"""A framework's start-up and a short training run, timed by phase:  train.py [STEPS LAUNCHES]

If WATCH_SCRIPT names a file, it writes a gdb command there that watches one word of its input, and stops.
It changes that word last.
"""

import os
import signal
import sys
import time
from pathlib import Path

STEPS, LAUNCHES = (int(word) for word in sys.argv[1:] or ("30", "20000"))

start = time.time()
import torch  # noqa: E402
import torchvision  # noqa: E402


def mark(phase: str) -> None:
    global start
    if phase != "import":
        torch.cuda.synchronize()
    print(f"PHASE {phase} {time.time() - start:.3f}", flush=True)
    start = time.time()


def step() -> None:
    optimiser.zero_grad()
    network(batch).sum().backward()
    optimiser.step()


mark("import")
counter = torch.zeros(8, device="cuda")
mark("context")
network = torchvision.models.resnet50().cuda()
optimiser = torch.optim.AdamW(network.parameters())
batch = torch.randn(32, 3, 224, 224, device="cuda")
if script := os.environ.get("WATCH_SCRIPT"):
    Path(script).write_text(f"watch -location *(float *) {batch[7, 1, 100].data_ptr()}\n")
    signal.raise_signal(signal.SIGTRAP)
step()
mark("first-step")
for _ in range(STEPS):
    step()
mark(f"{STEPS}-steps")
print(f"PHASE GPU-megabytes {torch.cuda.max_memory_reserved() / 1e6:.0f}")
for _ in range(LAUNCHES):
    counter.add_(1)
mark(f"{LAUNCHES // 1000}k-launches")
if script:
    batch.add_(1).cpu()
