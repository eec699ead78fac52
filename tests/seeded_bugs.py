"""The bugs that are seeded in tests/programs/checks, with what their sources say must be found."""

import sys
from dataclasses import dataclass
from pathlib import Path

from .harness import PROGRAMS, gpu_program, line_of

RELEASE = ["-O3", "-lineinfo"]


@dataclass(frozen=True)
class Bug:
    source: str
    case: str
    description: str
    # This is a regular expression. `{text}` stands for the place of the source's line that has the text.
    summary: str
    thread: int | None = None
    check: str = "bounds"

    def command(self) -> list[str | Path]:
        name, _, suffix = self.source.partition(".")
        return [cuda_program(name)] + [self.case] if suffix == "cu" else [*python_program(name), self.case]

    def expected(self) -> str:
        parts = self.summary.replace("}", "{").split("{")
        return "".join(
            f"{self.source}:{line_of(self.source, part)}" if odd % 2 else part for odd, part in enumerate(parts)
        )


def cuda_program(name, flags=("-g", *RELEASE)):
    return gpu_program(name, flags, folder="checks")


def python_program(name):
    return [sys.executable, PROGRAMS / f"checks/{name}.py"]


def in_bounds(case, description, summary, thread=None):
    return Bug("bounds.cu", case, description, summary, thread)


def in_nans(case, description, summary, thread=37):
    return Bug("nans.cu", case, description, summary, thread, "nan")


def in_races(case, description, one, other):
    either = f"{{{one}}} .* {{{other}}} |{{{other}}} .* {{{one}}} "
    return Bug("races.cu", case, description, f"({either}).*no barrier between them", check="races")


FIRST, SECOND = (f"a 400-byte allocation allocated at {{// {name}}}" for name in ("first", "second"))
MADE = "made from finite values at"
SHARED = "bytes of shared memory that the launch asked for"
BUGS = [
    in_bounds("past", "`<=` for `<`", f"4-byte store 0 bytes past {FIRST}", 36),
    in_bounds("before", "`in[i - 1]` for `i` = 0", f"4-byte load 4 bytes before {SECOND}", 0),
    in_bounds("neighbour", "an index that lands in another allocation", rf"4-byte store \d+ bytes \w+ {FIRST}", 9),
    in_bounds("atomic", "a histogram's bin, on a second stream", f"4-byte atomic 0 bytes past {FIRST}", 200),
    in_bounds("vector", "a `float4` across the end", "16-byte load that ends 8 bytes past a 392-byte", 24),
    in_bounds("stride", "a wrong stride in two dimensions", f"4-byte load 0 bytes past {SECOND}", 16),
    in_bounds("struct", "a pointer in a struct, in a loop", f"4-byte load 0 bytes past {FIRST}", 0),
    in_bounds("called", "in a function that is not inlined", f"4-byte store 0 bytes past {FIRST}", 99),
    in_bounds("table", "through a table of pointers", f"4-byte store 0 bytes past {SECOND}", 0),
    in_bounds("freed", "after `cudaFree`", "4-byte store at byte 0 of a 400-byte .* and freed at {// free}", 0),
    in_bounds("async", "past `cudaMallocAsync`", "store 0 bytes past a 400-byte stream-ordered allocation", 100),
    in_bounds("async-freed", "after `cudaFreeAsync`", "at byte 0 of a 400-byte stream-ordered .* and freed", 0),
    in_bounds("managed", "past managed memory", "store 0 bytes past a 400-byte managed allocation", 100),
    in_bounds("pinned", "past pinned memory", "store 0 bytes past a 400-byte pinned allocation", 100),
    in_bounds("whole-block", "straight into the next allocation", "store 0 bytes past a 512-byte allocation", 128),
    in_bounds("shared-past", "past shared memory", f"4-byte load 0 bytes past the 400 {SHARED}", 99),
    in_bounds("shared-before", "before shared memory", f"4-byte load 4 bytes before the 400 {SHARED}", 0),
    in_bounds("dynamic", "too little dynamic shared memory", f"4-byte store 0 bytes past the 196 {SHARED}", 49),
    in_bounds("local", "before a local array", "4-byte load 4 bytes before the 40 bytes of the thread's stack", 0),
    in_bounds("copy", "an asynchronous copy", f"4-byte load 0 bytes past {SECOND}", 99),
    in_bounds("bulk", "a bulk copy", f"bulk store with a 16-byte part 0 bytes past {FIRST}", 0),
    in_bounds("captured", "in a captured graph", f"4-byte store 0 bytes past {SECOND}", 100),
    in_bounds("node", "in a graph that is built from nodes", f"4-byte store 0 bytes past {SECOND}", 100),
    in_nans("overflow", "a square overflows", f"float inf {MADE} {{// square}} .* stored at {{// store of}}"),
    in_nans("ratio", "0 / 0", f"float NaN {MADE} {{// ratio}}"),
    in_nans("root", "the root of a negative number", f"float NaN {MADE} {{// root}}"),
    in_nans("double", "a double overflows", f"double inf {MADE} {{// double}}"),
    in_nans("half", "a float is too large for a half", f"half inf {MADE} {{// half}}"),
    in_nans("bf16", "a bf16 product overflows", f"bf16 inf {MADE} {{// bf16}}"),
    in_nans("reduced", "an overflow that another thread stores", f"float inf {MADE} {{// scaled}}", 32),
    in_nans("product", "the tensor cores overflow", "half inf from a product of matrices at {// product}", None),
    in_nans("input", "an infinity in the input, times 0", "float NaN first seen at {// zeroed}"),
    in_races("gather", "no barrier before a read", "// gather writes", "// gather reads"),
    in_races("tree", "`__syncwarp` in a block's reduction", "// tree", "// tree"),
    in_races("tiles", "no barrier before the next tile", "// tiles write", "// tiles read"),
    in_races("winner", "several warps write one word", "// winner", "// winner"),
    in_races("counts", "atomics on bins that are being cleared", "// counts clear", "// counts add"),
    in_races("named", "an early arrival at a named barrier", "// named writes", "// named reads"),
    in_races("signalled", "an early arrival at an mbarrier", "// signalled writes", "// signalled reads"),
    Bug(
        "tensors.py",
        "pool",
        "a store with no mask",
        "4-byte store 0 bytes past a 400-byte tensor allocated at {# pool allocates}",
        100,
    ),
    Bug("tensors.py", "rows", "a load with no mask", "load 0 bytes past a 3200-byte tensor", 100),
    Bug(
        "tensors.py", "before", "into the tensor before, on a second stream", "load 4 bytes before a 512-byte tensor", 0
    ),
    Bug("tensors.py", "freed", "a tensor that has been freed", "of a 512-byte tensor .* and freed at {# frees}"),
    Bug("tensors.py", "graph", "in a graph's own pool", "store 0 bytes past an 800-byte tensor", 200),
    Bug(
        "tensors.py", "softmax", "a softmax that subtracts no maximum", f"float NaN {MADE} {{# no maximum}}", 37, "nan"
    ),
    Bug("tensors.py", "weight", "an infinite weight in PyTorch's `Linear`", "float inf from a product", None, "nan"),
    Bug("tensors.py", "variance", "PyTorch's `sqrt` of -1", f"float NaN {MADE}", None, "nan"),
    Bug(
        "arrays.py",
        "first",
        "a RawKernel, on the first array",
        "store 0 bytes past a 400-byte CuPy array allocated at {# first array}",
        100,
    ),
    Bug(
        "arrays.py",
        "reused",
        "a raw index, in a block that the pool has split",
        "load 0 bytes past a 512-byte CuPy array",
    ),
    Bug("arrays.py", "stale", "an array that has been freed", "at byte 0 of a 400-byte CuPy array .* and freed", 0),
    Bug("extension.py", "tail", "no test for the last block", "load 0 bytes past an 800-byte tensor", 72),
    Bug("extension.py", "half", "halves taken for floats", "load 0 bytes past a 512-byte tensor", 0),
    Bug("extension.py", "expanded", "an expanded tensor taken as dense", "load 0 bytes past a 4-byte tensor", 1),
]
