"""A kernel with one statement of each kind. `data/make-triton-sample` compiles it."""

import triton
import triton.language as tl


@triton.jit
def halve(x):
    return x * 0.5


@triton.jit
def values(source, halves, unit, count, scale, SIZE: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, SIZE)
    source += row * SIZE
    loaded = tl.load(source + columns)
    alias = loaded
    largest = tl.max(alias, 0)
    shifted = loaded - largest
    shifted = tl.exp(shifted)
    carried = shifted
    for _ in range(count):
        carried = carried * scale
    tl.store(halves + columns * unit, halve(carried).to(tl.float16))
