"""Launches bitreverse on the stand-in, goes on, and only then meets its fault:  launches.py LIBRARY CUBIN CASE"""

import ctypes
import gc
import importlib.util
import sys
from pathlib import Path

driver, library, case = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(sys.argv[1]), sys.argv[3]
module, kernel, data = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
CAPTURING_STREAM = 7
torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
kept = []


def words_at(address):
    """An int32 tensor of the shape [8, 32]. Without PyTorch it is an object with the same layout."""
    if torch:
        return torch.frombuffer((ctypes.c_int * 256).from_address(address), dtype=torch.int32).view(8, 32)
    gc.disable()
    made = type("torch._C.TensorBase", (), {"__slots__": ["cdata"]})()
    storage = (ctypes.c_uint64 * 3)(0, 0, address)
    fields = [0, 0, ctypes.addressof(storage), 0, 0, 0, 0, id(made), 2, 8, 32, 0, 0, 0, 32, 1, 0, 0, 0, 0, 256, 3]
    inner = (ctypes.c_uint64 * len(fields))(*fields)
    ctypes.c_uint64.from_address(id(made) + 16).value = ctypes.addressof(inner)
    words_at.parts = [getattr(words_at, "parts", None), storage, inner, made]
    return made


def launch(count=256, stream=0):
    values = (data, ctypes.c_int(count))
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    driver.cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, ctypes.c_void_p(stream), arguments, None)  # in the driver


class Netz:
    def vorwärts(self):
        launch()  # forward


class Holder:
    def __init__(self, batches):
        self.epoch, self.batches = 3, batches


def wait():
    library.main(1, None)  # waits


def plain():
    launch(255)
    Netz().vorwärts()  # plain
    launch(255)
    wait()


def twice():
    launch()  # first of two
    launch()  # second of two
    wait()


def awaited():
    launch()
    driver.cuStreamSynchronize(None)
    launch()
    driver.cuCtxSynchronize()
    launch()  # after the waits
    driver.cuStreamSynchronize(ctypes.c_void_p(99))
    wait()


def captured():
    launch(stream=CAPTURING_STREAM)  # captures
    for _ in range(20000):
        launch(1)
    driver.cuCtxSynchronize()
    wait()


def backward():
    source = torch.ones(1, requires_grad=True)
    result = source.sqrt()
    result.grad_fn.register_prehook(lambda _: launch())
    result.backward()
    wait()


def custom():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda _, source: source * 2)

        @staticmethod
        def backward(_, gradient):
            launch()  # in a custom node
            return gradient

    Twice.apply(torch.ones(1, requires_grad=True)).backward()
    wait()


def local():
    other, ids = words_at(data.value + 1024), words_at(data.value)
    plain()
    return other, ids


def closure():
    ids = words_at(data.value)
    (lambda: (plain(), ids))()


def member():
    trainer = Holder([None, {"mask": None, "ids": (words_at(data.value),)}])
    plain()
    return trainer


def in_module():
    global net
    net = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Module())
    net[1].register_buffer("table", words_at(data.value))
    plain()


def as_global():
    kept.append(words_at(data.value))
    plain()


library.cudaMalloc(ctypes.byref(data), ctypes.c_size_t(1024))
driver.cuModuleLoadData(ctypes.byref(module), Path(sys.argv[2]).read_bytes())
driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"_Z10bitreversePji")
globals()[case]()
