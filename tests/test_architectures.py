"""Cubins for other GPUs than the one that the dumps came from. They cannot run here, but they must translate."""

from .harness import Case, gpu_program, line_of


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
            # A line of an inlined function, which has no code on the host.
            self.assertIn("at 0xffffa", gdb(f"break language.cu:{line_of('language.cu', 'int doubled')}"))
