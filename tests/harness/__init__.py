"""What the tests use to build a program, start a stub and drive a client."""

from .build import (
    DATA,
    IS_ARM,
    PROGRAMS,
    ROOT,
    WARPSTUB,
    clang_program,
    conda_program,
    dump,
    find_tool,
    gpu_program,
    has_gpu,
    host_program,
    jit_program,
    line_of,
    mpi_program,
    standin,
)
from .case import Case, needs_gpu
from .clients import Gdb, Lldb, Process, Stub, Wire
from .groups import group, shares_gpu

__all__ = [
    "DATA",
    "IS_ARM",
    "PROGRAMS",
    "ROOT",
    "WARPSTUB",
    "Case",
    "Gdb",
    "Lldb",
    "Process",
    "Stub",
    "Wire",
    "clang_program",
    "conda_program",
    "dump",
    "find_tool",
    "gpu_program",
    "group",
    "has_gpu",
    "host_program",
    "jit_program",
    "line_of",
    "mpi_program",
    "needs_gpu",
    "shares_gpu",
    "standin",
]
