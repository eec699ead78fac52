"""The one vocabulary of the tests: build a program, start a stub, drive a client."""

from .build import DATA, PROGRAMS, ROOT, WARPSTUB, dump, gpu_program, has_gpu, host_program, line_of, standin
from .case import Case, needs_gpu
from .clients import Gdb, Process, Stub, Wire

__all__ = [
    "DATA",
    "PROGRAMS",
    "ROOT",
    "WARPSTUB",
    "Case",
    "Gdb",
    "Process",
    "Stub",
    "Wire",
    "dump",
    "gpu_program",
    "has_gpu",
    "host_program",
    "line_of",
    "needs_gpu",
    "standin",
]
