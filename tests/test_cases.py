"""Bugs with known answers, from tests/programs/cases. Each is checked on a dump from an H100, and on a live GPU."""

import json
import re
import sys

from .harness import PROGRAMS, WARPSTUB, dump, group, line_of, needs_gpu, shares_gpu
from .harness.build import compile_to
from .harness.edited_dump import GLOBAL, LOCAL, METADATA, SHARED, WARPS, EditedDump
from .test_report import RELEASE, Reports

CASES = PROGRAMS / "cases"
BAD_INDEX = 400_000_000


def program(name, *flags):
    return compile_to(name, [CASES / f"{name}.cu", CASES / "common.h"], ["nvcc", "-arch=native", *RELEASE, *flags])


def linked(name):
    return program(name, "-rdc=true", "-lcudadevrt")


def hang_line(text):
    return f"hangs.cu:{line_of('hangs.cu', text)}"


class Answers(Reports):
    """What a report must say of each case, whatever its source is."""

    def examine(self, *arguments, status=1):
        """Keeps the report's fault, its kernel with that one's arguments, and its text."""
        report = self.json(*arguments, status=status)
        (self.process,) = (process for process in report["processes"] if (process["gpu"] or {}).get("kernels"))
        self.gpu = self.process["gpu"]
        self.found = self.gpu["fault"]
        self.kernel = self.gpu["kernels"][self.found["kernel"] if self.found else 0]
        self.arguments = [argument["value"] for argument in self.kernel["arguments"]]
        (stored := self.folder() / "report.json").write_text(json.dumps(report))
        self.text = self.report("--merge", stored, status=1 if self.found else 0)

    def assertPlace(self, source, marker, block, thread):
        line = next(frame["line"] for frame in self.found["frames"] if frame["line"])
        self.assertEqual(line, line_of(source, marker), self.text)
        place = (self.found["block"], self.found["thread"], self.found["lane"])
        self.assertEqual(place, ([block, 0, 0], [thread, 0, 0], thread % 32), self.text)

    def assertAccess(self, argument, offset, other_lanes=()):
        access = self.found["access"]
        self.assertEqual(int(access["address"], 16), int(self.arguments[argument], 16) + offset)
        self.assertEqual(access["other_lanes"], list(other_lanes))
        name = self.kernel["arguments"][argument]["name"]
        self.assertEqual((access["nearest"]["name"], access["nearest"]["offset"]), (name, offset))

    def assertIsGraph(self):
        self.assertPlace("graph.cu", "// BAD", 2, 45)
        self.assertAccess(0, 4 * BAD_INDEX)

    def assertIsShared(self):
        self.assertPlace("shared.cu", "// BAD", 0, 8)
        self.assertEqual(self.found["access"]["other_lanes"], list(range(9, 32)))
        expected = {"name": "shared memory", "offset": 8192, "mapped_size": 8192, "distance": 0, "position": "past_end"}
        self.assertEqual(self.found["access"]["nearest"], expected)
        self.assertIn("just past the end of the 8192 bytes that the launch asked for", self.text)

    def assertIsWorkers(self):
        self.assertPlace("workers.cu", "// BAD", 1, 37)
        self.assertAccess(1, 4 * 37, range(6, 32))
        self.assertIn("arg1 + 148 bytes, and arg1 points to no mapped memory", self.text)

    def assertIsCallback(self):
        self.assertPlace("callback.cu", "// BAD", 0, 44)
        self.assertIn("a call to address 0x0", self.found["cause"])

    def assertIsRecurse(self):
        self.assertPlace("recurse.cu", "// BAD", 0, 39)
        self.assertRegex(self.text, "stack overflow.*cudaLimitStackSize")
        self.assertNotIn("??", [frame["function"] for frame in self.found["frames"]])

    def assertIsBulk(self):
        self.assertPlace("cpasync.cu", "cp.async.bulk", 2, 32)
        self.assertAccess(0, 16 * 100_000_000)
        self.assertIn("1024-byte bulk load at global address", self.text)

    def assertIsPrefetch(self):
        self.assertPlace("cpasync.cu", "cp.async.cg", 0, 50)
        self.assertAccess(0, 16 * 100_000_000)

    def assertIsNull(self):
        self.assertPlace("causes.cu", "BAD null", 0, 45)
        self.assertIn("null pointer + 8 bytes", self.text)

    def assertIsHostPointer(self):
        self.assertPlace("causes.cu", "BAD gather", 0, 0)
        self.assertIn("arg2 + 0 bytes, and arg2 is a host pointer", self.text)

    def assertIsGather(self):
        self.assertPlace("causes.cu", "BAD gather", 0, 45)
        self.assertAccess(2, 4 * BAD_INDEX)

    def assertIsChild(self):
        self.assertEqual(self.found["thread"], [45, 0, 0])
        self.assertLess(self.kernel["grid"], 0)
        self.assertRegex(self.text, r"Parent +parent<<<\(1,1,1\),\(1,1,1\)>>>, grid \d+, .* this grid -\d+ ")

    def assertIsTrap(self):
        self.assertPlace("asserts.cu", "__trap", 0, 43)

    def assertIsMbarrier(self):
        (deadlock,) = self.kernel["deadlocks"]
        self.assertEqual(deadlock["blocks"], [[1, 0, 0]])
        awaited = f"for warp 2, which waits at {hang_line('warp 2 of block 1 waits here')}"
        self.assertIn(f"warps 0-1,3 wait on an mbarrier at {hang_line('BAD m')} {awaited}", self.text)
        self.assertEqual({group["state"] for group in self.kernel["groups"]}, {"at_barrier"})

    def assertIsSplit(self):
        barrier = hang_line("lanes 8-31 of warp 1 and all")
        self.assertIn(f"warp 1, lanes 0-7 at {hang_line('BAD s')}", self.text)
        self.assertIn(f"warp 1, lanes 8-31 at {barrier}", self.text)
        self.assertIn(f"warp 0, at a barrier in split at {barrier}", self.text)
        self.assertTrue(self.kernel["deadlocks"][0]["is_certain"])

    def assertIsGrid(self):
        self.assertEqual(self.kernel["grid_dim"], [4, 1, 1])
        self.assertEqual(self.kernel["deadlocks"][0]["exited_blocks"], [[3, 0, 0]])
        self.assertIn(f"blocks 0-2 wait in a grid sync at {hang_line('BAD g')} for block 3, which has left", self.text)

    def assertIsHandoff(self):
        self.assertIn(f"not arrived: warp 1, lanes 20-31 at {hang_line('BAD l')}", self.text)
        self.assertIn(f"waiting: warp 1, lanes 0-19 at {hang_line('its lanes 0-19')}", self.text)
        self.assertEqual(self.kernel["deadlocks"], [])

    def assertIsCycle(self):
        self.assertEqual((self.found["block"], self.found["thread"]), ([1, 0, 0], [21, 0, 0]))
        self.assertRegex(self.text, "stack overflow.*cudaLimitStackSize")

    def assertIsSwitch(self):
        self.assertPlace("shapes.cu", "BAD switch", 0, 37)
        self.assertAccess(0, 4 * BAD_INDEX)

    def assertIsTile(self):
        self.assertPlace("shapes.cu", "BAD tensor", 0, 33)
        self.assertRegex(self.text, r"Access +unknown: .*tensor map at 0x\w+, and the tile is at \(16,32\)\n")

    def assertIsMisplacedTile(self):
        self.assertIsTile()
        address = re.fullmatch(r"the tile is at shared address (\w+), .* multiple of 128", self.found["cause"])[1]
        self.assertEqual(int(address, 16) % 128, 16)

    def assertIsLeavers(self):
        awaited = "for warp 2 and lanes 18-31 of warp 1, which have exited; the mbarrier lacks 46 of its 96 arrivals"
        self.assertIn(f"at shapes.cu:{line_of('shapes.cu', 'BAD leavers')} {awaited}", self.text)

    def assertGdbAgrees(self, path):
        """Checks gdb's banner, focus and stack on a dump against the report that was examined last."""
        gdb = self.open_dump(path)
        places = [f"{frame['file'].rsplit('/')[-1]}:{frame['line']}" for frame in self.found["frames"] if frame["line"]]
        self.assertIn(f" at {places[0]} (PC ", gdb("cuda status"))
        self.assertEqual(re.findall(r"(?m)([^/ ]+:\d+)$", gdb("bt")), places)
        if self.found["thread"]:
            self.assertEqual(gdb.value("threadIdx.x"), str(self.found["thread"][0]))
        return gdb


@group("main")
class Dumps(Answers):
    def check(self, name, check, status=1):
        """A small dump that is made from the dump must say the same."""
        small = self.folder() / "small"
        self.examine("--core", dump(name), "--dump", small, status=status)
        check()
        if self.found:
            self.assertGdbAgrees(dump(name))
        original = self.conclusions()
        self.examine("--core", small, status=status)
        self.assertEqual(self.conclusions(), original)

    def conclusions(self):
        fault = self.found and self.found | {"kernel": self.kernel["grid"]}
        return fault, self.kernel["deadlocks"], self.kernel["parent"]

    def test_a_dump_without_global_memory_blames_no_innocent_lane(self):
        self.check("graph-noglobal", self.assertIsGraph)
        self.assertEqual(self.found["access"]["nearest"]["position"], "unknown")

    def test_the_first_byte_past_shared_memory(self):
        self.check("shared", self.assertIsShared)

    def test_a_freed_buffer(self):
        self.check("workers", self.assertIsWorkers)

    def test_a_call_through_null(self):
        self.check("callback", self.assertIsCallback)

    def test_a_stack_overflow(self):
        self.check("recurse", self.assertIsRecurse)
        self.check("recurse-debug", self.assertIsRecurse)

    def test_copies_to_shared_memory(self):
        self.check("bulk", self.assertIsBulk)
        self.check("cpasync", self.assertIsPrefetch)

    def test_a_null_pointer_in_a_light_dump(self):
        self.check("causes-null-light", self.assertIsNull)

    def test_a_host_pointer(self):
        self.check("causes-host", self.assertIsHostPointer)

    def test_a_stack_overflow_at_an_indexed_store(self):
        self.check("shapes-cycle", self.assertIsCycle)

    def test_a_case_of_a_switch(self):
        self.check("shapes-switch", self.assertIsSwitch)

    def test_copies_of_a_tensors_tile(self):
        self.check("shapes-tensor", self.assertIsTile)
        self.assertIsNone(self.found["cause"])
        self.check("shapes-corner", self.assertIsMisplacedTile)

    def test_an_mbarrier_whose_lanes_have_exited(self):
        self.check("shapes-leavers", self.assertIsLeavers, status=0)

    def test_a_trap(self):
        self.check("trap", self.assertIsTrap)

    def test_a_launch_from_the_device(self):
        self.check("causes-child", self.assertIsChild)
        gdb, grid = self.open_dump(dump("causes-child")), self.kernel["grid"]
        self.assertRegex(gdb("info cuda kernels"), rf" {grid} .* from grid \d+, parent<<<")
        self.assertIn(f"grid {grid}, block", gdb(f"cuda grid {grid} block 0 thread 40"))

    def test_a_block_that_the_cluster_lacks(self):
        self.examine("--core", dump("causes-cluster"))
        self.assertPlace("causes.cu", "BAD cluster", 0, 40)
        self.assertIn("a block that the cluster does not have", self.found["cause"])

    def test_a_bad_index_as_an_illegal_instruction(self):
        self.examine("--core", dump("causes-shared-debug"))
        self.assertPlace("causes.cu", "BAD shared", 0, 45)
        self.assertEqual(self.found["access"]["nearest"]["offset"], 4 * BAD_INDEX)
        self.assertRegex(self.text, r"Illegal Instruction\n +Cause +a bad index")
        self.examine("--core", dump("faults-load"))
        self.assertAccess(1, 4 * ((1 << 28) + 45))
        self.assertRegex(self.text, r"Illegal Instruction\n +Cause +a bad index")

    def test_an_mbarrier_that_lacks_a_warp(self):
        self.check("mbarrier", self.assertIsMbarrier, status=0)
        self.assertTrue(self.kernel["deadlocks"][0]["is_certain"])
        self.assertIn("lacks 32 of its 128 arrivals", self.text)
        self.check("mbarrier-debug", self.assertIsMbarrier, status=0)

    def test_a_split_warp(self):
        self.check("split", self.assertIsSplit, status=0)
        self.check("handoff", self.assertIsHandoff, status=0)

    def test_a_block_that_misses_a_grid_sync(self):
        self.check("grid", self.assertIsGrid, status=0)

    def test_a_warp_that_has_exited(self):
        self.examine("--core", dump("exited"))
        self.assertEqual(self.found["frames"][0]["line"], line_of("stores.cu", "out[where[i]]"))
        self.assertEqual((self.kernel["name"], self.found["thread"]), ("scatter", None))
        gdb = self.assertGdbAgrees(dump("exited"))
        self.assertEqual(gdb.value("arg3"), str(1 << 20))
        self.assertIn("thread (32,0,0)", gdb("cuda kernel 0 block 0 thread 32"))

    def test_a_missing_nvdisasm_is_named(self):
        self.environment = {"PATH": str(self.folder()), "CUDA_HOME": "", "CUDA_PATH": ""}
        doctor = self.start(WARPSTUB, "doctor")
        doctor.finish()
        if re.search("ok +nvdisasm +/usr/local/cuda", doctor.transcript):
            self.assertIn("Instruction STS", self.report("--core", dump("shared")))
        else:
            self.assertRegex(doctor.transcript, "note +nvdisasm +not found.*pip install")
            self.assertRegex(self.report("--core", dump("shared")), "Instruction not shown: .*nvdisasm.*pip install")


class EditedDumps(Answers):
    """Dumps that are changed into those of other drivers and options."""

    def examine_edited(self, edited):
        self.examine("--core", path := edited.save(self.folder()))
        return path

    def test_an_older_driver_gives_no_size_of_shared_memory(self):
        older = EditedDump(dump("shared")).shorten_rows(WARPS, 40).drop(METADATA)
        self.examine_edited(older)
        self.assertIsShared()
        self.examine_edited(older.drop(SHARED))
        self.assertEqual((self.found["lane"], self.found["access"]["nearest"]), (31, None))

    def test_an_older_driver_does_not_say_what_it_left_out(self):
        self.examine_edited(EditedDump(dump("graph-noglobal")).drop(METADATA))
        self.assertIsGraph()
        self.assertEqual(self.found["access"]["nearest"]["position"], "unknown")

    def test_pinned_memory_that_is_left_out(self):
        self.examine("--core", dump("causes-pinned"))
        self.examine_edited(EditedDump(dump("causes-pinned")).drop(GLOBAL, holding=int(self.arguments[2], 16)))
        self.assertIsGather()
        self.assertEqual(self.found["access"]["nearest"]["position"], "not_device_memory")

    def test_a_stack_overflow_in_a_light_dump(self):
        self.examine_edited(EditedDump(dump("recurse")).drop(GLOBAL).drop(LOCAL))
        self.assertIsRecurse()

    def test_an_assertions_text_in_a_light_dump(self):
        path = self.examine_edited(EditedDump(dump("faults-insist")).drop(GLOBAL))
        self.assertIn("the culprit came", self.found["assertion"])
        self.assertIn("the culprit came", self.assertGdbAgrees(path)("cuda status"))

    def test_a_fault_with_no_instruction(self):
        path = self.examine_edited(EditedDump(dump("causes-cluster")).set_exception(18).forget_error_pc())
        self.assertEqual((self.found["is_place_approximate"], self.found["lane"]), (True, None))
        self.assertEqual(self.found["frames"][-1]["function"], "neighbour")
        self.assertGdbAgrees(path)

    def test_the_newest_exceptions_have_names(self):
        for code, word in {31: "mbarrier", 32: "Cluster", 33: "Stack", 36: "Tensor Copy"}.items():
            self.examine_edited(EditedDump(dump("shared")).set_exception(code))
            self.assertIn(word, self.found["exception"])


@needs_gpu
class FaultsOnGpu(Answers):
    def check(self, check, *command):
        self.examine("--", *command)
        check()

    @shares_gpu
    def test_a_graph(self):
        self.check(self.assertIsGraph, program("graph"))

    @shares_gpu
    def test_the_first_byte_past_shared_memory(self):
        self.check(self.assertIsShared, program("shared"))

    @shares_gpu
    def test_a_freed_buffer(self):
        self.check(self.assertIsWorkers, program("workers"))

    @shares_gpu
    def test_a_call_through_null(self):
        self.check(self.assertIsCallback, program("callback", "-rdc=true"))

    @shares_gpu
    def test_a_stack_overflow(self):
        self.check(self.assertIsRecurse, program("recurse"))

    @shares_gpu
    def test_a_bulk_copy(self):
        self.check(self.assertIsBulk, program("cpasync"), "b")

    @shares_gpu
    def test_a_lanes_copy_to_shared_memory(self):
        self.check(self.assertIsPrefetch, program("cpasync"))

    @shares_gpu
    def test_a_block_that_the_cluster_lacks(self):
        self.examine("--", linked("causes"), "cluster")
        self.assertPlace("causes.cu", "BAD cluster", 0, 40)

    @shares_gpu
    def test_a_null_pointer(self):
        self.check(self.assertIsNull, linked("causes"), "null")

    @shares_gpu
    def test_a_host_pointer(self):
        self.check(self.assertIsHostPointer, linked("causes"), "host")

    @shares_gpu
    def test_pinned_memory(self):
        self.check(self.assertIsGather, linked("causes"), "pinned")

    @shares_gpu
    def test_a_launch_from_the_device(self):
        self.check(self.assertIsChild, linked("causes"), "child")

    @shares_gpu
    def test_a_trap(self):
        self.check(self.assertIsTrap, program("asserts"), "trap")

    def check_shape(self, name, block, thread, phrase, marker=None):
        with self.subTest(name):
            self.examine("--", linked("shapes"), name)
            self.assertPlace("shapes.cu", f"BAD {marker or name}", block, thread)
            self.assertIn(phrase, self.text)

    @shares_gpu
    def test_other_shapes_of_bad_pointers(self):
        self.check_shape("member", 1, 6, f"null pointer + {2 * 32 + 24} bytes")
        self.check_shape("chain", 0, 50, "null pointer + 40 bytes")
        self.check_shape("vector", 0, 0, "arg3 + 0 bytes, and arg3 is a host pointer", "saxpy")
        self.check_shape("stack", 0, 0, "arg0 + 24 bytes, and arg0 is a host pointer", "fill")
        self.check_shape("leaf", 1, 9, "Parent      branch<<<")

    @shares_gpu
    def test_other_shapes_of_bad_indices(self):
        self.check(self.assertIsCycle, linked("shapes"), "cycle")
        self.check(self.assertIsSwitch, linked("shapes"), "switch")
        self.examine("--", linked("shapes"), "tile")
        self.assertEqual((self.found["thread"], self.found["access"]["nearest"]["offset"]), ([1, 15, 0], 1024))
        self.examine("--", linked("shapes"), "bins")
        self.assertEqual((self.found["thread"], self.found["access"]["nearest"]["offset"]), ([99, 0, 0], -4 * 70000))

    @shares_gpu
    def test_other_shapes_of_bulk_copies(self):
        self.check_shape("flush", 1, 65, f"arg0 + {1 << 33} bytes")
        self.check_shape("skewed", 0, 0, "1024-byte bulk load at global address", "stage")
        self.check(self.assertIsTile, linked("shapes"), "tensor")
        self.check(self.assertIsMisplacedTile, linked("shapes"), "corner")

    @shares_gpu
    def test_an_assertions_text(self):
        self.examine("--", program("asserts"))
        self.assertIn(f'"label out of range" (asserts.cu:{line_of("asserts.cu", "assert(i")})', self.text)
        self.assertGreaterEqual(self.found["thread"][0], 75)

    @shares_gpu
    def test_a_triton_load_just_past_a_tensor(self):
        self.examine("--dump", small := self.folder() / "small", sys.executable, CASES / "tri.py")
        nearest = self.found["access"]["nearest"]
        self.assertEqual((nearest["name"], nearest["position"]), ("x_ptr", "past_end"), self.text)
        self.assertIn(nearest["offset"] - (20 << 20), range(4 * (1024 - 640)))
        self.assertEqual(self.found["frames"][0]["line"], line_of("tri.py", "BUG"))
        self.assertGdbAgrees(small)

    @shares_gpu
    def test_cupy_names_the_argument(self):
        self.examine(sys.executable, CASES / "cup.py", "-lineinfo")
        self.assertEqual(self.found["thread"], [77, 0, 0])
        self.assertAccess(0, 4 << 29)

    @shares_gpu
    def test_gdb_agrees_on_an_assert_under_torch_compile(self):
        self.environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        warm_up = self.start(sys.executable, CASES / "compiled_assert.py")
        warm_up.child.wait(timeout=180)
        self.examine("--dump", small := self.folder() / "small", sys.executable, CASES / "compiled_assert.py")
        self.assertIn("index out of bounds", self.found["assertion"])
        self.assertIn("device_assert", self.found["source_line"])
        self.assertIn("31337, which is not below the limit 1000", self.text)
        self.assertIn(f"<module> at compiled_assert.py:{line_of('compiled_assert.py', 'print(')}", self.text)
        self.assertGdbAgrees(small)


@needs_gpu
class HangsOnGpu(Answers):
    def check(self, check, kernel):
        self.examine("--timeout", "3", program("hangs"), kernel, status=124)
        check()
        self.assertNotIn("progressing", self.text)
        self.assertNotIn("likely", self.text)

    def test_an_mbarrier_that_lacks_a_warp(self):
        self.check(self.assertIsMbarrier, "m")

    def test_a_split_warp(self):
        self.check(self.assertIsSplit, "s")
        self.check(self.assertIsHandoff, "l")

    def test_a_block_that_misses_a_grid_sync(self):
        self.check(self.assertIsGrid, "g")

    def test_other_shapes(self):
        def look(name):
            self.examine("--timeout", "2", linked("shapes"), name, status=124)
            return f"shapes.cu:{line_of('shapes.cu', f'BAD {name}')}"

        look("leavers")
        self.assertIsLeavers()
        place = look("bytes")
        self.assertRegex(self.text, f"warps 0-2 wait on an mbarrier at {place}.*awaits the bytes of a copy")
        place = look("ballot")
        self.assertIn(f"waiting: warp 1, lanes 12-31 at {place}", self.text)
        place = look("lock")
        self.assertIn(f"not arrived: warp 0, lanes 3,11,19,27 at {place}", self.text)
