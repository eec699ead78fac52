"""Does in Python what through_driver.c does for the case `past`."""

import ctypes
import sys
from pathlib import Path

driver = ctypes.CDLL("libcuda.so.1")
module, fill = ctypes.c_void_p(), ctypes.c_void_p()


def allocate(size):
    cells = ctypes.c_void_p()
    driver.cuMemAlloc_v2(ctypes.byref(cells), ctypes.c_size_t(size))  # allocates
    return cells


def launch(cells, count):
    values = (cells, ctypes.c_int(count))
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    driver.cuLaunchKernel(fill, 1, 1, 1, 160, 1, 1, 0, None, arguments, None)


driver.cuInit(0)
driver.cuModuleLoadData(ctypes.byref(module), Path(sys.argv[1]).read_bytes())
driver.cuModuleGetFunction(ctypes.byref(fill), module, b"_Z4fillPfi")
large = allocate(1024)
small = allocate(512)  # the small one
launch(large, 129)
launch(small, 129)  # overruns
