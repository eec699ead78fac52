"""A framework's start-up and a short training run, timed by phase."""

import time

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
step()
mark("first-step")
for _ in range(30):
    step()
mark("30-steps")
for _ in range(20000):
    counter.add_(1)
mark("20k-launches")
