"""warpstub's own expressions: `cuda print`, `cuda condition`, `cuda stats` and `cuda save`."""

import ast
import math
import re
import struct

from .harness import DATA, Case, dump, gpu_program, group, line_of, needs_gpu, standin
from .test_walkthrough import REVERSED, STORE, at


class Values(Case):
    def lanes(self, client, words):
        return {row["Lanes"]: row["Value"] for row in self.rows(client(f"cuda print{words}"))}

    def statistics(self, client, array):
        """Returns the summary's lines by name, and the histogram's rows."""
        summary, _, histogram = client(f"cuda stats {array}").partition("\n\n")
        bins = [tuple(map(float, row.values())) for row in self.rows(histogram)] if histogram else []
        return dict(re.split("  +", line) for line in summary.splitlines()), bins

    def saved(self, client, array):
        """Returns the type, the shape and the data, after checking the file against NumPy's format."""
        path = self.folder() / "array.npy"
        self.assertRegex(client(f"cuda save {array} {path}"), rf"Wrote \d+ elements? to {path}")
        contents = path.read_bytes()
        signature, length = struct.unpack_from("<8sH", contents)
        header, data = contents[10 : 10 + length], contents[10 + length :]
        self.assertEqual((signature, (10 + length) % 64, header[-1:]), (b"\x93NUMPY\1\0", 0, b"\n"))
        fields = ast.literal_eval(header.decode())
        self.assertIs(fields["fortran_order"], False)
        return fields["descr"], fields["shape"], data


@group("main")
class InDump(Values):
    """The first warp of block 3 of spaces.cu is at its trap. Thread 5 has the focus."""

    def check_printing(self, client):
        for words, expected in {
            " (int) level": {f"{4 * whole}-{4 * whole + 3}": str(whole) for whole in range(8)},
            " (float) brain < -15": {"0-30": "false", "31": "true"},
            " fabs(brain) == 2 * level": {"0-31": "true"},
            " ((short *) fixed)[2 * (threadIdx.x / 16)]": {"0-15": "3", "16-31": "13"},
            " isnan(level / level)": {"0": "true", "1-31": "false"},
            " isinf(1 / (level - 1))": {"0-3,5-31": "false", "4": "true"},
            " (__nv_bfloat16) 257 + (unsigned char) -1": {"0-31": "511"},
            " *(__half *) &couple": {"0-31": "1.9375"},
            " ((__nv_bfloat162 *) &couple)->y": {"0-31": "300"},
            " primes[1]@2": {"0-31": "{3, 5}"},
            "/x couple": {"0-31": "{x = 0x3fc0, y = 0x4396}"},
            " /x (short) -seed": {"0-31": "0xff9c"},
            "/t tally": {"0-31": "101001"},
            "/f *(int *) &gain": {"0-31": "1.25"},
        }.items():
            self.assertEqual(self.lanes(client, words), expected, words)

    def test_printing(self):
        gdb = self.open_dump(dump("spaces"))
        self.check_printing(gdb)
        for words, cause in {
            " (flaot) level": "there is no type `flaot`",
            " sqrt(level)": "no calls but isnan",
            "/q level": "not one of the formats",
            "/f primes[0]": "several floats have that size",
            " (int) 1e20": "outside the range",
            " *(void *) out": "cast the pointer",
        }.items():
            self.assertIn(cause, gdb(f"cuda print{words}"))

    def check_arrays(self, client):
        summary, bins = self.statistics(client, "flexible[0]@12")
        expected = {"Elements": "12", "Minimum": "0 at [0]", "Maximum": "16.5 at [11]", "Mean": "8.25"}
        self.assertEqual(summary, expected | {"NaNs": "0", "Infinities": "0"})
        self.assertEqual(sum(count for _, _, count in bins), 12)
        for start, end, count in bins:
            self.assertEqual(count, sum(start <= index * 1.5 < end for index in range(12)))
        # As a half, the upper part of -5 is 0xffff.
        self.assertEqual(self.statistics(client, "*(__half *) history@6")[0]["NaNs"], "2, the first at [4]")
        self.assertEqual(self.saved(client, "history"), ("<i4", (3,), struct.pack("3i", 100, 105, -5)))
        self.assertEqual(self.saved(client, "primes[0]@2@2"), ("<i2", (2, 2), struct.pack("4h", 2, 3, 5, 7)))
        self.assertEqual(self.saved(client, "couple.x@2"), ("<f4", (2,), struct.pack("2f", 1.5, 300)))

    def test_arrays(self):
        gdb = self.open_dump(dump("spaces"))
        self.check_arrays(gdb)
        path = self.folder() / "earlier.npy"
        path.write_text("earlier")
        for array, cause in {
            "*out@1l << 40": f"element [{(1 << 40) - 1}] cannot be read",
            "*out@1ul << 63": "larger than any memory",
            "*out@0": "must be positive",
            "out@4": "not an array of numbers",
            "(seed + 1)@4": "must follow something in memory",
        }.items():
            self.assertIn(cause, gdb(f"cuda stats {array}"))
            self.assertIn(cause, gdb(f"cuda save {path} {array}"))
        self.assertEqual(path.read_text(), "earlier")
        self.assertIn("the form is: cuda save", gdb("cuda save history"))
        self.assertIn("its folder does not exist", gdb(f"cuda save history {path.parent}/missing/array.npy"))

    @group("lldb")
    def test_lldb(self):
        lldb = self.lldb("--core", dump("spaces"))
        self.check_printing(lldb)
        self.check_arrays(lldb)

    def test_a_condition_with_casts_and_calls(self):
        gdb = self.replay(DATA / "bitreverse.rec")
        test = "isinf(1 / (float) (((int *) data)[threadIdx.x] - 170))"
        self.assertIn("thread (170,0,0)", gdb(f"cuda condition {STORE} {test}", f"break {STORE}", "continue"))


class OnStandIn(Values):
    def test_an_array_by_its_address_when_no_kernel_runs(self):
        program, self.environment = standin()
        gdb = self.debug(program, f"break bitreverse.cu:{at('if (status != cudaSuccess)')}", "run")
        array = f"*(unsigned *) {gdb.value('/x data')}@256"
        self.assertEqual(self.saved(gdb, array), ("<u4", (256,), struct.pack("256I", *REVERSED)))
        self.assertIn("give an address instead of a name", gdb("cuda stats *data@256"))


@needs_gpu
class OnGpu(Values):
    def test_a_gigabyte(self):
        gdb = self.debug(gpu_program("gigabyte"), "break finished", "run")
        summary, bins = self.statistics(gdb, "*cells@count")
        self.assertTrue(math.isclose(float(summary.pop("Mean")), 511.5, rel_tol=1e-5))
        expected = {"Elements": str(1 << 28), "Minimum": "0 at [0]", "Maximum": "1023 at [1023]"}
        self.assertEqual(summary, expected | {"NaNs": "1, the first at [200000000]", "Infinities": "0"})
        self.assertEqual(sum(count for _, _, count in bins), (1 << 28) - 1)
        self.assertEqual(self.saved(gdb, "cells[1022]@3")[2], struct.pack("3f", 1022, 1023, 0))

    def test_a_breakpoint_stops_at_the_nan(self):
        line = line_of("small_floats.cu", "= make_half(")
        gdb = self.debug(gpu_program("small_floats", ["-G"]), f"break small_floats.cu:{line} if ratio != ratio")
        self.assertIn("thread (45,0,0)", gdb("run"))
