"""Edits the files of `--dump` and of recordings."""

import gzip
import lzma

HEADER_SIZE = 16


def without_file(path, start, folder):
    """Returns a copy in which the stored files whose names begin with `start` are not found."""
    stored = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    entries = gzip.decompress(stored[HEADER_SIZE:]).replace(start.encode(), start.upper().encode())
    (copy := folder / path.stem).write_bytes(stored[:HEADER_SIZE] + gzip.compress(entries))
    return copy
