"""An embedding as TorchInductor writes it. With other sizes of its block, a thread tests one id or several at once."""

import triton
import triton.language as tl


@triton.jit
def embedding(ids, table, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    # With as many rows as one block has, the compiler tests only whether the block is the first.
    has_row, has_column = rows < ROWS * COLUMNS, columns < 64
    word = tl.load(ids + rows, has_row, eviction_policy="evict_last")
    word = tl.where(word < 0, word + tl.full([1, 1], 1000, tl.int32), word)
    tl.device_assert(((word >= 0) & (word < 1000)) | ~has_row, "index out of bounds")
    weights = tl.load(table + (columns + 64 * word), has_column & has_row)
    tl.store(out + (columns + 64 * rows), weights, has_column & has_row)
