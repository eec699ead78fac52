"""Code for GPUs other than the H100 cannot be run here, but gdb must find its lines and variables."""

from .harness import Case, clang_program, gpu_program, group, line_of


class Translation(Case):
    def test_lines_and_variables_are_found(self):
        self.pretend_driver()
        for architecture in ("sm_75", "sm_120"):
            gdb = self.debug(gpu_program("language", architecture=architecture), "start")
            line = line_of("language.cu", "scratch[flat] =")
            self.assertRegex(gdb(f"break language.cu:{line}"), rf"at 0xffffa\w+: file \S*language.cu, line {line}\.")
            scope = gdb(f"info scope language.cu:{line}")
            for name in ("flat", "wide", "precise", "table", "particle", "out"):
                self.assertRegex(scope, rf"Symbol {name} is (multi-location|a complex DWARF expression)")
            # This line is in an inlined function, which has no code on the host.
            self.assertIn("at 0xffffa", gdb(f"break language.cu:{line_of('language.cu', 'int doubled')}"))

    def test_every_architecture_between(self):
        self.pretend_driver()
        for architecture in ("sm_80", "sm_86", "sm_89", "sm_100"):
            self.assertFindsBitreverse(gpu_program("bitreverse", architecture=architecture))

    @group("clang")
    def test_clang(self):
        self.pretend_driver()
        self.assertFindsBitreverse(clang_program("bitreverse"))

    @group("clang")
    def test_a_breakpoint_with_no_host_code_outlives_a_run(self):
        self.pretend_driver()
        gdb = self.debug(clang_program("bitreverse"), "break swap_bits")
        for _ in range(3):
            self.assertRegex(gdb("start", "info breakpoints 1"), r"keep y +0xffffa\w+ in swap_bits")

    def assertFindsBitreverse(self, program):
        gdb, line = self.debug(program, "start"), line_of("bitreverse.cu", "array[index] = value")
        self.assertRegex(gdb(f"break bitreverse.cu:{line}"), rf"at 0xffffa\w+: file \S*bitreverse.cu, line {line}\.")
        scope = gdb(f"info scope bitreverse.cu:{line}")
        for name in ("array", "data", "index", "value"):
            self.assertRegex(scope, rf"Symbol {name} is (multi-location|a complex DWARF expression)")
