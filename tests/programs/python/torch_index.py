"""An index out of range, which PyTorch reports by a device assert."""

import torch


def look_up(table, indices):
    return table[indices].sum().item()


print(look_up(torch.ones(10, device="cuda"), torch.tensor([1, 2, 12], device="cuda")))
