"""Checks that the Rust code has no import circle, and that it follows the code map in docs/architecture.md."""

import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from rust_imports import CrateReader, Import, Module, SourceError, imports

CODE_MAP = Path("docs/architecture.md")
ROOT_FILES = ("lib.rs", "main.rs")
# These types join all the parts of their crates, so code that is added to them can touch anything.
MOST_FILES_WITH_IMPL = {"Gpu": 4, "Session": 8}

# The row of each top-level module in its crate's table, counted from the lowest layer.
Layers = dict[str, int]


def read_code_map(page: Path) -> dict[str, Layers]:
    """The layers of each crate, with the crates in the order of the page."""
    crates: dict[str, Layers] = {}
    layers: Layers | None = None
    is_in_map = False
    for number, line in enumerate(page.read_text().splitlines() if page.exists() else []):
        if line.startswith("## "):
            is_in_map, layers = line.strip() == "## Code map", None
        elif is_in_map and line.startswith("### "):
            heading = re.match(r"### `([^`]+?)/?`", line)
            layers = crates.setdefault(heading[1], {}) if heading else None
        elif layers is not None and line.startswith("|"):
            layers.update(dict.fromkeys(re.findall(r"`([^`]+)`", line.split("|")[1]), number))
    return crates


def location(file: Path) -> tuple[str, ...]:
    """The folders and name of a file. A file `x.rs` beside a folder `x` belongs to it, as `x/mod.rs` would."""
    folders = file.with_suffix("").parts if file.with_suffix("").is_dir() else file.parent.parts
    return (*(f"{folder}/" for folder in folders), file.name)


def top_level(file: Path, source_folder: Path) -> str:
    return location(file)[len(source_folder.parts)]


def describe(entry: Import) -> str:
    return f"{entry.source}:{entry.line} uses {entry.name} from {entry.target}"


def circles(all_imports: list[Import]) -> Iterator[str]:
    """Looks for circles among the entries of each folder, where a subfolder counts as one entry.

    Every circle of files is also such a circle, in the innermost folder that holds all its files.
    """
    graph: dict[str, dict[str, Import]] = defaultdict(dict)
    for entry in all_imports:
        source, target = location(entry.source), location(entry.target)
        depth = next(index for index, pair in enumerate(zip(source, target, strict=False)) if pair[0] != pair[1]) + 1
        graph["".join(source[:depth])].setdefault("".join(target[:depth]), entry)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
        steps = [describe(graph[source][target]) for source, target in pairwise(circle)]
        yield "\n    ".join([f"import circle: {' -> '.join(circle)}", *steps])
        del graph[circle[-2]][circle[-1]]


def layer_problems(crate: str, layers: Layers, modules: list[Module], all_imports: list[Import]) -> Iterator[str]:
    folder = Path(crate, "src")
    present = {top_level(module.file, folder) for module in modules}
    for name in sorted(present - layers.keys() - set(ROOT_FILES)):
        yield f"{folder}/{name} is missing from the code map"
    for name in layers:
        if name not in present and not (folder / name).exists():
            yield f"the code map lists {folder}/{name}, which does not exist"
    upward: dict[tuple[Path, Path], Import] = {}
    for entry in all_imports:
        source, target = top_level(entry.source, folder), top_level(entry.target, folder)
        if source == target or source in ROOT_FILES or source not in layers:
            continue
        is_upward = layers[target] >= layers[source] if target in layers else target in ROOT_FILES
        if is_upward:
            upward.setdefault((entry.source, entry.target), entry)
    for entry in upward.values():
        yield f"upward import: {describe(entry)}, which is not in an earlier row of the code map"


def crate_order_problems(order: list[str]) -> Iterator[str]:
    manifests = {crate: tomllib.loads(Path(crate, "Cargo.toml").read_text()) for crate in order}
    for index, crate in enumerate(order):
        for later in order[index + 1 :]:
            if manifests[later]["package"]["name"] in manifests[crate].get("dependencies", {}):
                yield f"upward import: the crate {crate} depends on {later}, which comes later in the code map"


def impl_problems(modules: list[Module]) -> Iterator[str]:
    for name, limit in MOST_FILES_WITH_IMPL.items():
        files = sorted({str(module.file) for module in modules if name in module.implemented_types})
        if len(files) > limit:
            yield "\n    ".join([f"`impl {name}` stands in {len(files)} files, and the limit is {limit}:", *files])


def problems() -> Iterator[str]:
    members = tomllib.loads(Path("Cargo.toml").read_text())["workspace"]["members"]
    code_map = read_code_map(CODE_MAP)
    for crate in members:
        roots = [CrateReader(file).root for name in ROOT_FILES if (file := Path(crate, "src", name)).exists()]
        modules = [module for root in roots for module in root.descendants()]
        all_imports = [entry for root in roots for entry in imports(root)]
        yield from circles(all_imports)
        yield from impl_problems(modules)
        if crate in code_map:
            yield from layer_problems(crate, code_map[crate], modules, all_imports)
        else:
            yield f"{CODE_MAP} has no table for `{crate}` under the heading `## Code map`"
    for crate in code_map:
        if crate not in members:
            yield f"the code map lists the crate {crate}, which is not in the workspace"
    yield from crate_order_problems([crate for crate in code_map if crate in members])


def main() -> int:
    try:
        with chdir(sys.argv[1]):
            found = list(problems())
    except (OSError, SourceError) as error:
        found = [str(error)]
    for problem in found:
        print(problem)
    print(f"check-layers: {len(found) or 'no'} problem{'' if len(found) == 1 else 's'}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
