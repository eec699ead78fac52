"""Starts two workers as torch/multiprocessing/spawn.py does, and ends them at a line of input."""

import multiprocessing
import os
import time


def work(index):
    os.write(1, f"worker {index} is {os.getpid()}\n".encode())
    time.sleep(60)


def _wrap(fn, i, args):
    fn(i, *args)


if __name__ == "__main__":
    for index in range(2):
        multiprocessing.get_context("spawn").Process(target=_wrap, args=(work, index, ()), daemon=True).start()
    input()
