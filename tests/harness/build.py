"""Builds test programs and unpacks test data on first use, and keeps them until their sources change."""

import contextlib
import fcntl
import functools
import hashlib
import lzma
import os
import platform
import shutil
import subprocess
from pathlib import Path

from .groups import GROUPS

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
DATA = ROOT / "tests/data"
STANDIN = ROOT / "tests/standin"
WARPSTUB = Path(os.environ.get("WARPSTUB", ROOT / "target/debug/warpstub")).resolve()
CACHE = Path(os.environ.get("WARPSTUB_TEST_CACHE", ROOT / "target/test-programs"))
IS_ARM = platform.machine() == "aarch64"
FATBIN_MAGIC = b"\x50\xed\x55\xba"


@functools.cache
def has_gpu() -> bool:
    return (
        bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def find_tool(name):
    """The path of a program, which may have a version added to its name, as LLVM's have on Debian."""
    found = next(filter(None, map(shutil.which, [name, *(f"{name}-{version}" for version in range(40, 15, -1))])), None)
    assert found, f"{name} is not installed"
    return found


def conda_program(group, name):
    """A program from a group's conda-forge packages, which are installed if need be."""
    command = [ROOT / "scripts/conda-environment", *GROUPS[group].conda_packages]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip(), "bin", name)


def _cached(name, inputs, recipe, make):
    """The file that `make` writes. When parallel tests ask for the same one, the first makes it and the rest wait."""
    digest = hashlib.sha256(repr(recipe).encode() + b"".join(path.read_bytes() for path in inputs))
    output = CACHE / digest.hexdigest()[:12] / name
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.with_name(f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                partial = output.with_name(f"{name}.{os.getpid()}")
                make(partial)
                partial.rename(output)
    return output


@functools.cache
def helper(client):
    """The helper script for "gdb" or "lldb", as the binary under test prints it."""
    script = subprocess.run([WARPSTUB, f"{client}init"], check=True, capture_output=True).stdout
    name = {"gdb": "warpstub.gdb", "lldb": "warpstub_lldb.py"}[client]
    return _cached(name, [], script, lambda output: output.write_bytes(script))


def compile_to(name, sources, command):
    """Runs a compiler in the sources' folder, so that debug information has their short names."""

    def make(output):
        names = [source.name for source in sources if source.suffix != ".h"]
        result = subprocess.run(
            [command[0], *names, *command[1:], "-o", output], cwd=sources[0].parent, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr

    return _cached(name, sources, command, make)


def host_program(name, *flags):
    return compile_to(name, [PROGRAMS / f"host/{name}.c"], ["gcc", "-g", "-pthread", *flags])


def mpi_program(name):
    return compile_to(name, [PROGRAMS / f"host/{name}.c"], ["mpicc", "-g"])


def jit_program():
    """A program that registers code through the debuggers' JIT interface, and the file of code that it loads."""
    return host_program("own_jit"), host_program(
        "jitted", "-nostdlib", "-static", "-Wl,-Ttext-segment=0x7000000,-ejitted"
    )


def gpu_program(name, flags=("-g", "-G"), architecture=None, folder="gpu"):
    architecture = architecture or ("native" if has_gpu() else "sm_90")
    return compile_to(name, [PROGRAMS / f"{folder}/{name}.cu"], ["nvcc", f"-arch={architecture}", *flags])


def clang_program(name):
    """A GPU program that clang compiled."""
    # clang includes two headers that it does not need and that the toolkit's Python packages lack.
    (headers := CACHE / "empty-headers").mkdir(parents=True, exist_ok=True)
    for header in ("curand_mtgp32_kernel.h", "texture_fetch_functions.h"):
        (headers / header).touch()
    options = ["-c", "-g", "--cuda-gpu-arch=sm_90", f"--cuda-path={Path(find_tool('nvcc')).parents[1]}", f"-I{headers}"]
    compiled = compile_to(f"{name}.o", [PROGRAMS / f"gpu/{name}.cu"], [find_tool("clang++"), *options])
    return compile_to(name, [compiled], ["g++", "-lcudart_static"])


def _unpacked(name):
    packed = DATA / f"{name}.xz"
    return _cached(name, [packed], "unpack", lambda output: output.write_bytes(lzma.decompress(packed.read_bytes())))


def dump(name):
    return _unpacked(f"{name}.nvcudmp")


def driver_header(release):
    """NVIDIA's cudadebugger.h from this release of CUDA."""
    packed = STANDIN / f"headers/{release}.h.xz"

    def unpack(output):
        output.write_bytes(lzma.decompress(packed.read_bytes()).replace(b'"cuda_stdint.h"', b"<stdint.h>"))

    return _cached("cudadebugger.h", [packed], "unpack", unpack)


def standin_driver(release="13.1", is_hookable=False, loads_through_driver=False):
    """The stand-in's library, built with the header of this release."""
    headers = [STANDIN / "trace.h", STANDIN / "link.h"]
    compiler = ["g++", "-std=c++17", "-O1", "-fPIC", "-pthread"]
    runtime = compile_to("runtime.o", [STANDIN / "runtime.cpp", *headers], [*compiler, "-c"])
    # With lazy binding a fault could find the program in the dynamic linker, from where its stack cannot be read whole.
    options = [str(runtime), f"-I{driver_header(release).parent}", "-shared", "-Wl,-soname,libcuda.so.1,-z,now"]
    if is_hookable:
        hookable = compile_to("hookable.o", [STANDIN / "hookable.c"], ["gcc", "-c", "-fPIC", "-DWITH_DEBUGGER"])
        options.append(str(hookable))
    if loads_through_driver:
        options.append(str(compile_to("loading.o", [STANDIN / "loading.cpp"], ["g++", "-fPIC", "-c"])))
    libcuda = compile_to("libcuda.so.1", [STANDIN / "debugger.cpp", *headers], [*compiler, *options])
    with contextlib.suppress(FileExistsError):
        libcuda.with_name("libcudadebugger.so.1").symlink_to(libcuda.name)
    return libcuda


def linked_to_standin(name, *flags, source=None):
    """A GPU program whose module the stand-in loads. It can run only the kernel of bitreverse."""
    folder = standin_driver().parent
    linking = ["-cudart", "none", "-cudadevrt", "none", "--no-device-link", f"-L{folder}", "-l:libcuda.so.1"]
    source = source or PROGRAMS / f"gpu/{name}.cu"
    return compile_to(name, [source], ["nvcc", *flags, "-arch=sm_90", "-no-compress", *linking])


def standin_library(path):
    """bitreverse as a library for the stand-in, whose debug information says that its source has this path."""
    text = f'#line 1 "{path}"\n{(PROGRAMS / "gpu/bitreverse.cu").read_text()}'
    source = _cached("bitreverse.cu", [], text, lambda output: output.write_text(text))
    return linked_to_standin("bitreverse.so", "-g", "-G", "-shared", "-Xcompiler", "-fPIC", source=source)


def standin(hides_cubin=False, fate="", loads_through_driver=False):
    """The program bitreverse, linked against the stand-in driver, and the environment that it and the stub need."""
    libcuda = standin_driver(loads_through_driver=loads_through_driver)
    program = linked_to_standin("bitreverse", "-g", "-G")
    if hides_cubin:
        # The stub then learns of it only when it is loaded, as with a library or a just-in-time compiler.
        def hide(output, original=program):
            output.write_bytes(original.read_bytes().replace(FATBIN_MAGIC, bytes(4)))
            output.chmod(0o755)

        program = _cached("bitreverse", [program], "hide", hide)
    trace = _unpacked("bitreverse.trace")
    return program, {
        "LD_LIBRARY_PATH": str(libcuda.parent),
        "CUDA_STANDIN_TRACE": str(trace),
        "CUDA_STANDIN_FATE": fate,
    }


def line_of(source, text):
    """The number of the one line of a test program that holds `text`."""
    (path,) = PROGRAMS.glob(f"*/{source}")
    (number,) = (number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return number
