"""The value that has made an assertion fail: on dumps from an H100, and on a live GPU."""

import sys

from .harness import DATA, dump, group, needs_gpu, shares_gpu
from .test_cases import CASES, Answers, program

# bad_ids.py and compiled_assert.py have this id at [3, 7] of a tensor whose rows have 32 elements.
BAD_ID = {"value": "31337", "computed": None, "relation": "not_below", "limit": "1000", "size": 8, "is_inferred": True}
BAD_INDEX = 3 * 32 + 7
OPERATIONS = ("embedding", "gather", "scatter", "index", "loss")
# For each kernel of bad_values.cu: the value, its relation, the limit, and the element's index and size.
KERNELS = {
    "lookup": ("31337", "not_below", "1000", 103, 8),
    "strided": ("31337", "not_below", "1000", 103, 8),
    "negative": ("-7", "below", "0", 43, 4),
    "probability": ("1.5", "above", "1", 21, 4),
}


def small_dump(name):
    return DATA / f"{name}.dump.xz"


class BadValues(Answers):
    def assertIsTheId(self):
        found = self.found["bad_value"]
        self.assertIsNotNone(found, self.text)
        self.assertEqual(({key: found[key] for key in BAD_ID}, found["element"]["index"]), (BAD_ID, BAD_INDEX))
        self.assertIn("31337, which is not below the limit 1000 (inferred)", self.text)

    def assertIsOf(self, kernel):
        found = self.found["bad_value"]
        self.assertIsNotNone(found, self.text)
        index, size = found["element"]["index"], found["size"]
        self.assertEqual((found["value"], found["relation"], found["limit"], index, size), KERNELS[kernel])
        pointer = self.arguments[0]
        if kernel == "strided":
            self.assertRegex(pointer, r"^\{0x\w+, 1000, 3, 0x\w+\}$")
            self.assertIn("element 103 of the pointer at byte 16 of arg0", self.text)
            pointer = pointer.strip("}").split()[-1]
        self.assertEqual(int(found["address"], 16), int(pointer, 16) + index * size)

    def assertIsUnknown(self):
        self.assertIn("label < limit", self.found["assertion"])
        self.assertIsNone(self.found["bad_value"])


class InDumps(BadValues):
    @group("main")
    def test_pytorch_eager_and_compiled(self):
        for operation in (*OPERATIONS, "compiled"):
            with self.subTest(operation):
                self.examine("--core", small_dump(f"ids-{operation}"))
                self.assertIsTheId()

    def test_each_kernel(self):
        for kernel in KERNELS:
            with self.subTest(kernel):
                self.examine("--core", small_dump(f"values-{kernel}"))
                self.assertIsOf(kernel)

    def test_an_element_that_was_overwritten_is_not_named(self):
        self.examine("--core", small_dump("values-overwritten"))
        self.assertIsUnknown()

    def test_a_debug_build_and_the_small_dump_of_it(self):
        self.examine("--core", dump("values-debug"), "--dump", small := self.folder() / "small")
        self.assertIsOf("lookup")
        self.assertIn("Value: 31337, which is not below the limit 1000", self.open_dump(small)("cuda status"))
        self.assertIn("element 103 of ids", self.text)


@needs_gpu
class OnGpu(BadValues):
    @shares_gpu
    def test_pytorch(self):
        for operation in OPERATIONS:
            with self.subTest(operation):
                self.examine("--grace", "0", sys.executable, CASES / "bad_ids.py", operation)
                self.assertIsTheId()

    @shares_gpu
    def test_each_kernel(self):
        for kernel in KERNELS:
            with self.subTest(kernel):
                self.examine("--", program("bad_values"), kernel)
                self.assertIsOf(kernel)
        self.examine("--", program("bad_values"), "overwritten")
        self.assertIsUnknown()
