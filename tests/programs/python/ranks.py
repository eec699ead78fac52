"""Under torchrun: every rank uses the GPU and waits, but rank 1 waits somewhere else."""

import os
import time

import torch


def exchange():
    time.sleep(60)


def load_data():
    time.sleep(60)


torch.ones(4, device="cuda").sum().item()
print("ready", flush=True)
(load_data if os.environ["RANK"] == "1" else exchange)()
