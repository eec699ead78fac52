"""The groups of tests, and what each of them installs.

This module uses only the standard library, because tests are chosen before anything is installed.
"""

import unittest
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Marked = TypeVar("Marked", bound=Callable[..., Any])


@dataclass(frozen=True)
class Group:
    """Packages are Debian's, and a pattern that starts with ^ means its newest match."""

    purpose: str
    packages: tuple[str, ...] = ()
    # These are the names of lists in tests/requirements.
    python_lists: tuple[str, ...] = ("cuda",)
    runs_as_root: bool = False
    # These need micromamba or conda, which few machines have. So such a group runs only when it is asked for.
    conda_packages: tuple[str, ...] = ()

    def all_packages(self) -> tuple[str, ...]:
        return (*BASIC_PACKAGES, *self.packages)


BASIC_PACKAGES = ("g++", "gdb", "procps")
# A distribution's default versions may be too old: lldb-dap came with LLVM 18, and CUDA 13 needs a recent clang.
LLDB, CLANG = "^lldb-[0-9]+$", "^clang-[0-9]+$"
SSH = ("iproute2", "openssh-client", "openssh-server")
# These packages are not installed when their command is already on the PATH, wherever it came from.
COMMAND_OF_PACKAGE = {"g++": "g++", "gdb": "gdb", "procps": "pgrep", LLDB: "lldb-dap"}

MAIN, DEFAULT, GPU = "main", "gdb", "gpu"
GROUPS = {
    MAIN: Group("dumps, replay, a walkthrough on the stand-in driver, host basics, and files from the first release"),
    DEFAULT: Group("every test that names no group"),
    "layers": Group("the check of the Rust imports", python_lists=("layers",)),
    "lldb": Group("lldb and lldb-dap as clients", (LLDB,)),
    "clang": Group("kernels that clang compiled", (CLANG,)),
    "browser": Group("the HTML report in a browser", ("chromium",)),
    "rights": Group("programs that trace, and a setuid one, which is made as root", ("strace",), runs_as_root=True),
    "mpi": Group("jobs under mpirun", ("libopenmpi-dev", "openmpi-bin")),
    "remote": Group("other users, and other machines through ssh", (*SSH, "python3"), runs_as_root=True),
    "slurm": Group("jobs on a Slurm cluster", (*SSH, "munge", "slurm-wlm"), runs_as_root=True),
    "container": Group("programs in containers; they need root or user namespaces"),
    "free-threaded": Group("Python without the GIL", conda_packages=("python-freethreading=3.14",)),
    "pytorch": Group(
        "real PyTorch: ranks over gloo, tensors and autograd",
        conda_packages=("pytorch-cpu=2.13=*generic*", "python=3.12"),
    ),
    "old-pytorch": Group(
        "the tensors of an older PyTorch", conda_packages=("pytorch-cpu=2.5=*generic*", "python=3.11")
    ),
    **{
        f"python{version}": Group(f"frames and objects of Python {version}", conda_packages=(f"python={version}",))
        for version in ("3.10", "3.13", "3.14")
    },
    GPU: Group("the real driver; these are skipped where there is no GPU"),
}


def group(*names: str) -> Callable[[Marked], Marked]:
    """Puts a test, or all the tests of a class, in these groups. It is run with what all of them install."""
    if unknown := set(names) - GROUPS.keys():
        raise ValueError(f"{unknown} is not among the groups of tests/harness/groups.py")

    def mark(test: Marked) -> Marked:
        test.groups = {*getattr(test, "groups", ()), *names}  # type: ignore[attr-defined]
        return test

    return mark


def shares_gpu(test: Marked) -> Marked:
    """Lets a live test run beside others. It must not step, nor go on from a GPU breakpoint, nor measure time."""
    test.shares_gpu = True  # type: ignore[attr-defined]
    return test


def _class_and_method(test: unittest.TestCase) -> tuple[object, object]:
    return type(test), getattr(test, test.id().rpartition(".")[2])


def groups_of(test: unittest.TestCase) -> set[str]:
    return {name for owner in _class_and_method(test) for name in getattr(owner, "groups", ())} or {DEFAULT}


def may_share_gpu(test: unittest.TestCase) -> bool:
    return any(hasattr(owner, "shares_gpu") for owner in _class_and_method(test))
