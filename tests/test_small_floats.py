"""Half, bf16 and fp8 values: a client computes with them rightly, or fails."""

import re

from .harness import Case, dump, gpu_program, group, line_of, needs_gpu, standin

REFUSED_BY_GDB = r"^(Unknown decimal floating point type|Mixing decimal floating types).*\n$"


def program():
    """The host has no debug information, so every type is the shadow's."""
    return gpu_program("small_floats", ["-G"])


@group("main")
class InDump(Case):
    """In thread 5 of spaces.cu, `half` and `narrow` are 1.25, `brain` is -2.5 and `broad` is 1280."""

    def test_gdb_computes_with_two_bytes_and_refuses_one(self):
        for with_helper in (True, False):
            gdb = self.open_dump(dump("spaces"), with_helper=with_helper)
            gdb("up")
            expected = {
                "(float) brain": "-2.5",
                "(int) brain": "-2",
                "(double) half": "1.25",
                "brain > 50": "false",
                "brain < -2": "true",
                "brain * 2.0f + half": "-3.75",
                "(float) couple.y": "300",
                "/x *(unsigned short *) &brain": "0xc020",
                "/x *(unsigned char *) &narrow": "0x3a",
            }
            self.assertValues(gdb, expected)
            for use in ("(float) narrow", "(int) broad", "(char) narrow", "narrow > 1", "broad * 2.0", "-narrow"):
                self.assertRegex(gdb(f"print {use}"), REFUSED_BY_GDB)

    @group("lldb")
    def test_lldb_refuses_to_compute(self):
        lldb = self.lldb("--core", dump("spaces"))
        lldb("up")
        self.assertEqual(lldb.value("brain.__x"), str(0xC020))
        for use in ("(float) half", "half > 1", "(float) brain", "brain > 50", "(int) narrow", "broad * 2.0"):
            for command in ("p", "expression --"):
                self.assertIn("error:", lldb(f"{command} {use}"))

    def test_the_types_can_be_named_in_a_kernel_that_has_none(self):
        gdb = self.open_dump(dump("stencil"))
        # The second cell is the float 4, which is 0x40800000.
        upper_bytes = {"__nv_bfloat16": (3, "4"), "__half": (3, "2.25"), "__nv_fp8_e4m3": (7, "2")}
        self.assertValues(gdb, {f"(({name} *) grid.cells)[{at}]": value for name, (at, value) in upper_bytes.items()})


class OfLibraries(Case):
    """The types are those of the kernel's argument, and the values are in the host's memory."""

    HUNDREDS = ("torch_half", "torch_brain", "cutlass_half", "cutlass_brain")
    BYTES = ("torch_e4m3", "torch_fnuz", "cutlass_e5m2")

    def test_gdb(self):
        self.pretend_driver()
        gdb = self.debug(program(), "break main", "run", "set language c++", "set $all = (Mixed *) &mixed")
        for name in self.HUNDREDS:
            self.assertValues(gdb, {f"(float) $all->{name}": "100", f"$all->{name} > 50": "true"})
        for name in self.BYTES:
            self.assertEqual(gdb.value(f"$all->{name}"), "96")
            self.assertRegex(gdb(f"print (float) $all->{name}"), REFUSED_BY_GDB)
        self.assertValues(gdb, {"(int) $all->score.home": "2", "*(c10::BFloat16 *) &$all->torch_brain": "100"})
        self.assertIn("at 0xffffa", gdb(f"break small_floats.cu:{line_of('small_floats.cu', 'operator float')}"))

    @group("lldb")
    def test_lldb(self):
        _, self.environment = standin()
        lldb = self.lldb(program())
        lldb("b main", "continue")
        for name in self.HUNDREDS + self.BYTES:
            self.assertRegex(lldb.value(f"((Mixed *) &mixed)->{name}"), "^96" if name in self.BYTES else "^100")
            self.assertIn("error:", lldb(f"expression (float) ((Mixed *) &mixed)->{name}"))


@needs_gpu
class OnGpu(Case):
    RESULTS = (("make_half", "100"), ("make_brain", "-2.5"), ("make_narrow", "96"))

    def test_finish_shows_the_result(self):
        gdb = self.debug(program(), *(f"tbreak {name}" for name, _ in self.RESULTS))
        for command, (_, value) in zip(("run", "continue", "continue"), self.RESULTS, strict=True):
            self.assertRegex(gdb(command, "finish"), rf"Value returned is \$\d+ = {re.escape(value)}\n")

    @group("lldb")
    def test_finish_shows_the_result_in_lldb(self):
        lldb = self.lldb(program())
        for name, value in self.RESULTS:
            shown = lldb(f"b {name}", "continue", "breakpoint delete", "finish")
            self.assertRegex(shown, rf"Return value: .* = {re.escape(value)}\s")
