"""Calls a library's `main` from deep within Python's own library, and holds the given texts as strings meanwhile."""

import copy
import ctypes
import sys
from pathlib import Path

texts = [Path(path).read_text() for path in sys.argv[2:]]


class Model:
    def __deepcopy__(self, memo: object) -> None:
        ctypes.CDLL(sys.argv[1]).main(1, None)


def step(depth: int) -> object:
    return step(depth - 1) if depth else copy.deepcopy([[[[Model()]]]])


def train() -> None:
    step(20)


train()
