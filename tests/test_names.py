"""Each kernel's name, as warpstub prints it, works as a breakpoint."""

import re

from .harness import Case, gpu_program, group, needs_gpu, standin
from .harness.build import linked_to_standin

# As in a framework, the host has no symbols for the kernels, and the kernels have no lines.
STRIPPED = ("--extended-lambda", "-Xlinker", "-s")
# The names of names.cu's kernels, in the order of its cases. Each has a part that every spelling of it has.
KERNELS = {
    "at::native::vectorized_gather_kernel<16, long>": "<16",
    "at::native::vectorized_gather_kernel<8, unsigned int>": "<8",
    "at::native::index_select<char const*, 2ul, true>": "index_select",
    "at::native::hidden": "hidden",
    "at::native::elementwise_kernel<...>": "elementwise",
    "each<main::{lambda(int)#1}>": "each",
    "file_local": "file_local",
}


class OnStandIn(Case):
    """The stand-in loads the module, and runs none of its kernels."""

    def setUp(self):
        _, self.environment = standin()

    def test_pending_breakpoints_in_gdb(self):
        for flags in (STRIPPED, (*STRIPPED, "-G")):
            gdb = self.debug(linked_to_standin("names", *flags), "set breakpoint pending on")
            gdb(*(f"break {name}" for name in KERNELS), "break cudaDeviceSynchronize", "run 0")
            for number, part in enumerate(KERNELS.values(), 1):
                (address,) = re.findall(r"0xffffa\w+", gdb(f"info breakpoints {number}"))
                self.assertIn(part, gdb(f"info symbol {address}"))

    def test_a_module_that_no_breakpoint_names_stays_unknown_until_one_does(self):
        gdb = self.debug(linked_to_standin("names", *STRIPPED), "set breakpoint pending on", "break gather_kernel")
        self.assertIn("not defined", gdb("break cudaDeviceSynchronize", "run 0", "break hidden"))
        self.assertIn("0xffffa", gdb("break exit", "continue", "info breakpoints 3"))

    @group("lldb")
    def test_lldb_after_cuda_arm(self):
        lldb = self.lldb(linked_to_standin("names", *STRIPPED), "0")
        lldb(
            f"cuda arm {next(iter(KERNELS))}", *(f"b {name}" for name in KERNELS), "b cudaDeviceSynchronize", "continue"
        )
        for number, part in enumerate(KERNELS.values(), 1):
            (place,) = re.findall(r"where = (.*), address = 0xffffa", lldb(f"breakpoint list {number}"))
            self.assertIn(part, place)


@needs_gpu
class OnGpu(Case):
    def test_each_breakpoint_stops_in_the_kernel_that_is_printed_so(self):
        gdb = self.debug(gpu_program("names", STRIPPED), "set breakpoint pending on")
        for case, name in enumerate(KERNELS):
            self.assertIn(f", in {name}<<<", gdb("delete", f"break {name}", f"run {case}"))
