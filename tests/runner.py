"""Chooses tests, installs what they need, builds warpstub and runs them. scripts/test and scripts/gpu-check call it.

Tests are chosen by unittest's loader, which needs nothing installed, and are then run by pytest.
"""

import argparse
import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Iterator
from pathlib import Path

from .harness.build import ROOT, has_gpu
from .harness.groups import COMMAND_OF_PACKAGE, GPU, GROUPS, MAIN, groups_of, may_share_gpu

Tests = list[unittest.TestCase]

TOOLS = ROOT / "target/test-tools"
# A test spends much of its time waiting for other processes, so there are more workers than cores.
DEFAULT_JOBS = min(2 * len(os.sched_getaffinity(0)), 16)
# The tests of these groups take longest. They start first, so that no worker is left with one at the end.
SLOW_GROUPS = {"slurm", "remote", "mpi", "clang"}
ARM_TESTS = [
    f"tests.test_{name}"
    for name in ("host", "processor", "walkthrough", "dumps", "recording", "replay", "released", "lldb")
]


def flatten(suite: unittest.TestSuite | unittest.TestCase) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    else:
        for part in suite:
            yield from flatten(part)


def all_modules() -> Iterator[str]:
    """The name of every test file. One whose tests the loader would overlook is an error."""
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        has_bare_tests = any(name.startswith("test") and callable(value) for name, value in vars(module).items())
        if has_bare_tests or not unittest.TestLoader().loadTestsFromModule(module).countTestCases():
            sys.exit(f"{path}: a test must be a method of a subclass of Case or unittest.TestCase")
        yield module.__name__


def load(names: list[str], patterns: list[str]) -> Tests:
    """The tests that `python -m unittest` would choose for these names and -k patterns."""
    loader = unittest.TestLoader()
    if patterns:
        loader.testNamePatterns = [pattern if "*" in pattern else f"*{pattern}*" for pattern in patterns]
    dotted = [name.replace(".py", "").replace("::", ".").replace("/", ".") for name in names]
    suite = loader.loadTestsFromNames(dotted or list(all_modules()))
    if loader.errors:
        sys.exit("\n".join(str(error).strip() for error in loader.errors))
    return list({test.id(): test for test in flatten(suite)}.values())


def is_main(test: unittest.TestCase) -> bool:
    return groups_of(test) == {MAIN}


def choose(options: argparse.Namespace) -> Tests:
    tests = load(options.names, options.patterns)
    if options.groups:
        tests = [test for test in tests if groups_of(test) & set(options.groups)]
    tests = [test for test in tests if not groups_of(test) & set(options.without)]
    # Naming the group `slurm` does not ask for a test that is in `pytorch` too.
    unasked = {name for name, group in GROUPS.items() if group.conda_packages} - set(options.groups or ())
    if not (options.names or options.patterns):
        tests = [test for test in tests if not groups_of(test) & unasked]
    if options.rest:
        return [test for test in tests if not is_main(test)]
    return tests if options.full or is_narrowed(options) else list(filter(is_main, tests))


def is_narrowed(options: argparse.Namespace) -> bool:
    return bool(options.names or options.patterns or options.groups)


def needs_of(tests: Tests) -> tuple[list[str], list[str]]:
    """The Debian packages and the lists of Python packages that these tests need."""
    runnable = [test for test in tests if GPU not in groups_of(test) or has_gpu()]
    groups = [GROUPS[name] for test in runnable for name in groups_of(test)]
    packages = {package for group in groups for package in group.all_packages()}
    python_lists = {"runner", *(name for group in groups for name in group.python_lists)}
    return sorted(packages), sorted(python_lists)


def is_on_path(package: str) -> bool:
    command = COMMAND_OF_PACKAGE.get(package)
    # Debian adds a version to the names of LLVM's programs.
    return command is not None and any(
        map(shutil.which, [command, *(f"{command}-{version}" for version in range(18, 41))])
    )


def install(tests: Tests) -> None:
    packages, python_lists = needs_of(tests)
    with subprocess.Popen(["scripts/install-python-tools", *python_lists]) as pip:
        if missing := [package for package in packages if not is_on_path(package)]:
            subprocess.run(["scripts/install-packages", *missing], check=True)
        for name in sorted({name for test in tests for name in groups_of(test) if GROUPS[name].conda_packages}):
            subprocess.run(
                ["scripts/conda-environment", *GROUPS[name].conda_packages], stdout=subprocess.DEVNULL, check=True
            )
    if pip.returncode:
        raise subprocess.CalledProcessError(pip.returncode, pip.args)


def put_tools_on_path() -> None:
    def prepend(variable: str, folder: Path) -> None:
        os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

    for toolkit in TOOLS.glob("lib/python3*/site-packages/nvidia/cu13"):
        prepend("PATH", toolkit / "bin")
        prepend("LIBRARY_PATH", toolkit / "lib")
    prepend("PATH", TOOLS / "bin")


def run_pytest(python: str | Path, tests: Tests, jobs: int, extra: list[str]) -> bool:
    ordered = sorted(tests, key=lambda test: not groups_of(test) & SLOW_GROUPS)
    parts = (test.id().rsplit(".", 2) for test in ordered)
    identifiers = [f"{module.replace('.', '/')}.py::{case}::{method}" for module, case, method in parts]
    workers = min(jobs, len(tests))
    parallel = [f"--numprocesses={workers}", "--maxschedchunk=1"] if workers > 1 else []
    return subprocess.run([python, "-m", "pytest", *parallel, *extra, *identifiers]).returncode == 0


def run_clients(python: str | Path, tests: Tests, jobs: int, extra: list[str]) -> bool:
    """Stepping is unreliable while another debugged process uses the GPU, so most live tests run alone, at the end."""
    alone = [test for test in tests if jobs > 1 and has_gpu() and GPU in groups_of(test) and not may_share_gpu(test)]
    together = [test for test in tests if test not in alone]
    outcomes = [run_pytest(python, batch, count, extra) for batch, count in [(together, jobs), (alone, 1)] if batch]
    return all(outcomes)


class TimedResult(unittest.TextTestResult):
    """Adds each test's time to unittest's output."""

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.start = time.monotonic()

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        print(f"    {time.monotonic() - self.start:.1f} s", file=sys.stderr, flush=True)


def run_as_installed(tests: Tests, jobs: int, extra: list[str]) -> bool:
    """Runs tests with whatever this machine has. That may be an older pytest, or none."""
    if jobs > 1 and not importlib.util.find_spec("xdist"):
        print("pytest-xdist is not installed, so the tests run one at a time.", flush=True)
        jobs = 1
    if not importlib.util.find_spec("pytest"):
        runner = unittest.TextTestRunner(verbosity=2, resultclass=TimedResult)  # type: ignore[arg-type]
        return runner.run(unittest.TestSuite(tests)).wasSuccessful()
    # With this style, the times are not lost when a run is cut short.
    has_times_style = getattr(importlib.import_module("pytest"), "version_tuple", (0,)) >= (8, 4)
    style = ["-o", "console_output_style=times"] if has_times_style else []
    reporting = ["--verbose", "--durations=0", "-p", "tests.early_failures", *style]
    return run_clients(sys.executable, tests, jobs, [*reporting, *extra])


def build_and_run(tests: Tests, jobs: int, extra: list[str], with_rust_tests: bool) -> bool:
    if "WARPSTUB" not in os.environ:
        # Building the Rust tests in the same command compiles each dependency once, with one set of features.
        subprocess.run(["cargo", "build", "--locked", *["--all-targets"] * with_rust_tests], check=True)
        os.environ["WARPSTUB"] = str(Path(os.environ.get("CARGO_TARGET_DIR", "target"), "debug/warpstub").resolve())
    if not with_rust_tests:
        return run_clients(TOOLS / "bin/python", tests, jobs, extra)
    with tempfile.TemporaryFile("w+") as output:
        command = ["cargo", "test", "--locked", "--no-fail-fast", "--quiet"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as cargo:
            clients_passed = run_clients(TOOLS / "bin/python", tests, jobs, extra)
        output.seek(0)
        print(output.read())
    verdicts = {True: "passed", False: "FAILED"}
    print(f"The Rust tests {verdicts[cargo.returncode == 0]}, and the client tests {verdicts[clients_passed]}.")
    return clients_passed and cargo.returncode == 0


def describe_groups() -> str:
    lines = ["groups:"]
    for name, group in GROUPS.items():
        needs = [*group.all_packages(), *(f"tests/requirements/{name}.txt" for name in group.python_lists)]
        lines.append(f"  {name:13} {group.purpose}{'; they need root or sudo' * group.runs_as_root}")
        lines.append(f"  {'':13}   installs, if missing: {' '.join(needs)}")
        if group.conda_packages:
            lines.append(f"  {'':13}   is not part of --full; from conda-forge: {' '.join(group.conda_packages)}")
    return "\n".join(lines)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/test",
        description="With no arguments, runs the Rust tests and the group `main`. Other options go to pytest.",
        epilog=describe_groups(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a file, class or test, such as tests.test_dumps.Stencil")
    add("-k", dest="patterns", action="append", default=[], metavar="TEXT", help="the tests with this in their name")
    add("--group", dest="groups", action="append", choices=GROUPS, metavar="GROUP", help="the tests of this group")
    add("--without", action="append", default=[], choices=GROUPS, metavar="GROUP", help="leave out this group")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--full", action="store_true", help="the Rust tests and every group that needs no conda")
    extent.add_argument("--rest", action="store_true", help="what --full adds to a run with no arguments")
    add("--jobs", type=int, default=DEFAULT_JOBS, metavar="N", help="how many tests run at once (%(default)s)")
    add("--list", action="store_true", help="list the chosen tests and what they need, and run nothing")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--install-only", action="store_true", help="install what the tests need, and run nothing")
    step.add_argument("--as-installed", action="store_true", help="install and build nothing, as scripts/gpu-check")
    step.add_argument("--arm", action="store_true", help="run on an emulated AArch64 machine; by default, host tests")
    return parser.parse_known_intermixed_args()


def main() -> int:
    options, extra = parse_arguments()
    if options.arm:
        words = [word for word in sys.argv[1:] if word != "--arm"] + ARM_TESTS * (not is_narrowed(options))
        # The emulated cores are slow, so each gets one test.
        inner = ["python3", "-m", "tests.runner", "--as-installed", f"--jobs={len(os.sched_getaffinity(0))}"]
        return subprocess.run(["scripts/arm-machine", *inner, *words]).returncode
    tests = choose(options)
    if not tests:
        sys.exit("No test matches.")
    if options.list:
        for test in tests:
            print(test.id(), f"({', '.join(sorted(groups_of(test)))})")
        print("Debian packages: {}\nPython package lists: {}".format(*map(" ".join, needs_of(tests))))
        return 0
    if options.as_installed:
        return 0 if run_as_installed(tests, options.jobs, extra) else 1
    install(tests)
    if options.install_only:
        return 0
    put_tools_on_path()
    is_whole_run = not (is_narrowed(options) or options.rest)
    if is_whole_run and "WARPSTUB" in os.environ:
        print("WARPSTUB names a binary, so nothing is built and the Rust tests are left out.", flush=True)
    passed = build_and_run(tests, options.jobs, extra, is_whole_run and "WARPSTUB" not in os.environ)
    if is_whole_run and not options.full:
        print("`scripts/test --full` also runs the other groups, and `scripts/test --help` says what they install.")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd)} failed")
    except KeyboardInterrupt:
        sys.exit(130)
