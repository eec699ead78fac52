"""Has CuPy's pools report each block to the library. It runs in the checked program, which provides `note_address`."""

import ctypes
import sys
import threading
from typing import Any


def watch(cupy: Any, note: Any) -> None:
    class Hook(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = "warpstub"

        def malloc_postprocess(self, size: int, mem_size: int, mem_ptr: int, **_: int) -> None:
            if mem_ptr:
                note(mem_ptr, size, mem_size)

        def free_preprocess(self, mem_ptr: int, **_: int) -> None:
            note(mem_ptr, 0, 0)

    allocator, thread = cupy.cuda.get_allocator(), threading.local()

    def watch_this_thread() -> None:
        # CuPy keeps its hooks for each thread.
        if not hasattr(thread, "hook"):
            thread.hook = Hook().__enter__()

    def allocate(size: int) -> Any:
        watch_this_thread()
        return allocator(size)

    watch_this_thread()
    cupy.cuda.set_allocator(allocate)
    note(0, 0, 0)


# While CuPy is still being imported it has no pool, and the library looks again later.
if hasattr(sys.modules["cupy"], "get_default_memory_pool"):
    watch(sys.modules["cupy"], ctypes.PYFUNCTYPE(None, *[ctypes.c_uint64] * 3)(globals()["note_address"]))
