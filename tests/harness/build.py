"""Test programs and data, built or unpacked on first use and kept until their sources change."""

import functools
import hashlib
import lzma
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
DATA = ROOT / "tests/data"
STANDIN = ROOT / "tests/standin"
WARPSTUB = Path(os.environ.get("WARPSTUB", ROOT / "target/debug/warpstub")).resolve()
CACHE = Path(os.environ.get("WARPSTUB_TEST_CACHE", ROOT / "target/test-programs"))
FATBIN_MAGIC = b"\x50\xed\x55\xba"


@functools.cache
def has_gpu():
    return (
        bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def find_tool(name):
    """Debian adds a version to the names of LLVM's programs."""
    found = next(filter(None, map(shutil.which, [name, *(f"{name}-{version}" for version in range(40, 15, -1))])), None)
    assert found, f"{name} is not installed"
    return found


def _cached(name, inputs, recipe, make):
    digest = hashlib.sha256(repr(recipe).encode() + b"".join(path.read_bytes() for path in inputs))
    output = CACHE / digest.hexdigest()[:12] / name
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        partial = output.with_name(f"{name}.{os.getpid()}")
        make(partial)
        partial.rename(output)
    return output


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
    """A program with a just-in-time compiler of its own, and its argument."""
    return host_program("own_jit"), host_program(
        "jitted", "-nostdlib", "-static", "-Wl,-Ttext-segment=0x7000000,-ejitted"
    )


def gpu_program(name, flags=("-g", "-G"), architecture=None):
    architecture = architecture or ("native" if has_gpu() else "sm_90")
    return compile_to(name, [PROGRAMS / f"gpu/{name}.cu"], ["nvcc", f"-arch={architecture}", *flags])


def clang_program(name):
    """Compiled by clang, which asks for two headers that it does not need and that the toolkit's wheels lack."""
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


def standin(hides_cubin=False, fate=""):
    """bitreverse linked against the stand-in driver, and the environment that it and the stub need."""
    sources = [STANDIN / name for name in ("runtime.cpp", "debugger.cpp", "trace.h", "link.h")]
    shared = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1"]
    libcuda = compile_to("libcuda.so.1", sources, shared)
    if not (engine := libcuda.with_name("libcudadebugger.so.1")).exists():
        engine.symlink_to(libcuda.name)
    linking = ["-cudart", "none", "-cudadevrt", "none", "--no-device-link", f"-L{libcuda.parent}", "-l:libcuda.so.1"]
    command = ["nvcc", "-g", "-G", "-arch=sm_90", "-no-compress", *linking]
    program = compile_to("bitreverse", [PROGRAMS / "gpu/bitreverse.cu"], command)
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
