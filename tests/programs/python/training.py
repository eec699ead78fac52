"""Real PyTorch ranks that meet over gloo:  training.py FOLDER [fault|hang|spawn]

Rank 1 never comes to the second all_reduce. It loads data until the folder has a file `go`, or goes wrong on the GPU.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def load_data(folder):
    while not (folder / "go").exists():
        time.sleep(0.05)


def exchange(value):
    total = torch.tensor([value])
    dist.all_reduce(total)
    return int(total)


def use_gpu(fate):
    from rank_kernels import await_peer, gather

    data = torch.zeros(128, dtype=torch.int32, device="cuda")
    gather[(1,)](data, 0)
    torch.cuda.synchronize()
    exchange(0)
    if fate == "hang":
        await_peer[(1,)](data)
    elif fate == "fault":
        gather[(1,)](data, 1 << 30)


def train(index, folder, mode):
    place = {"init_method": (folder / "store").as_uri(), "rank": index, "world_size": 3} if mode == "spawn" else {}
    dist.init_process_group("gloo", **place)
    rank = dist.get_rank()
    exchange(0)
    if mode in ("fault", "hang"):
        use_gpu(mode if rank == 1 else None)
    os.write(1, b"ready\n")
    (folder / f"ready.{rank}").touch()
    if rank == 1 and mode in ("fault", "hang"):
        torch.cuda.synchronize()
    elif rank == 1:
        load_data(folder)
    (folder / f"total.{rank}").write_text(str(exchange(rank)))
    dist.destroy_process_group()


if __name__ == "__main__":
    arguments = (Path(sys.argv[1]), sys.argv[-1])
    if sys.argv[-1] == "spawn":
        torch.multiprocessing.spawn(train, arguments, nprocs=3)
    else:
        train(None, *arguments)
