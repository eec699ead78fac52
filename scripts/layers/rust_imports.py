"""Finds which file of a Rust crate imports which, from the syntax alone.

A name is followed through `use` declarations to the file that defines it. Declaring a module or re-exporting a name
is not an import. Calls of methods are not seen, because that would need types.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

RustPath = tuple[str, ...]

PARSER = Parser(Language(tree_sitter_rust.language()))
COMMENTS = {"line_comment", "block_comment"}
SEGMENTS = {"identifier", "type_identifier", "crate", "super", "self", "metavariable"}
QUALIFIED_PATHS = {"scoped_identifier", "scoped_type_identifier"}
DEFINITIONS = {"macro_definition"} | {
    f"{kind}_item" for kind in ("const", "enum", "function", "static", "struct", "trait", "type", "union")
}


class SourceError(Exception):
    """The crate's source cannot be read as Rust."""


@dataclass(eq=False)
class Module:
    """A module, which is either a whole file or a `mod` block inside one."""

    path: RustPath
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    definitions: set[str] = field(default_factory=set)
    aliases: dict[str, list[RustPath]] = field(default_factory=lambda: defaultdict(list))
    globs: list[RustPath] = field(default_factory=list)
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)
    implemented_types: set[str] = field(default_factory=set)

    def descendants(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.descendants()

    def root(self) -> "Module":
        return self.parent.root() if self.parent else self


@dataclass(frozen=True)
class Item:
    """Anything but a module, such as a type or a function."""

    module: Module


@dataclass(frozen=True)
class Import:
    """One place where a file names something that another file defines."""

    source: Path
    target: Path
    line: int
    name: str


def text(node: Node) -> str:
    return (node.text or b"").decode()


def segments(node: Node | None) -> RustPath:
    """The names in a path, without generic arguments."""
    if node is None:
        return ()
    if node.type in QUALIFIED_PATHS:
        return (segments(node.child_by_field_name("path")) or ("",)) + segments(node.child_by_field_name("name"))
    if node.type in ("generic_type", "generic_type_with_turbofish"):
        return segments(node.child_by_field_name("type"))
    return (text(node).replace("$crate", "crate"),)


def use_tree(node: Node, prefix: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
    """The names that a `use` declaration binds, each with its path. The name of a glob is `*`."""
    parts = [child for child in node.named_children if child.type not in COMMENTS]
    if node.type == "use_list":
        for part in parts:
            yield from use_tree(part, prefix)
    elif node.type == "scoped_use_list":
        yield from use_tree(parts[-1], prefix + segments(node.child_by_field_name("path")))
    elif node.type == "use_wildcard":
        yield "*", prefix + segments(parts[0] if parts else None)
    elif node.type == "use_as_clause":
        for _, path in use_tree(parts[0], prefix):
            yield text(parts[-1]), path
    else:
        path = prefix if prefix and node.type == "self" else prefix + segments(node)
        yield path[-1], path


def is_test_only(attribute: Node) -> bool:
    compact = "".join(text(attribute).split()).replace("#!", "#")
    return compact in ("#[cfg(test)]", "#[test]") or compact.startswith("#[cfg(all(test,")


def product_code(node: Node) -> Iterator[Node]:
    """The children of a node, without comments and without what is compiled only for tests."""
    skipping = False
    for child in node.named_children:
        if child.type == "inner_attribute_item" and is_test_only(child):
            return
        if child.type == "attribute_item" and is_test_only(child):
            skipping = True
        elif child.type not in COMMENTS:
            if not skipping:
                yield child
            skipping = skipping and child.type == "attribute_item"


def paths_in_tokens(tokens: Node) -> Iterator[tuple[RustPath, int]]:
    """The paths among a macro's arguments, which the parser leaves as single tokens."""
    path: RustPath = ()
    line, previous = 0, ""
    for token in tokens.children:
        if token.type in SEGMENTS and previous == "::" and path:
            path += segments(token)
        elif token.type != "::":
            if path:
                yield path, line
            starts_path = token.type in SEGMENTS and previous not in (".", "::")
            path, line = segments(token) if starts_path else (), token.start_point.row + 1
        previous = token.type


class CrateReader:
    """Reads a crate's root file and every module below it."""

    def __init__(self, root_file: Path) -> None:
        self.folder = root_file.parent
        self.root = Module((), root_file, None)
        self.read_file(self.root)

    def read_file(self, module: Module) -> None:
        tree = PARSER.parse(module.file.read_bytes()).root_node
        if tree.has_error:
            raise SourceError(f"{module.file} has a syntax error")
        self.read_children(module, tree)

    def read_children(self, module: Module, node: Node) -> None:
        for child in product_code(node):
            if child.type in DEFINITIONS and (
                node.type == "source_file" or (node.parent and node.parent.type == "mod_item")
            ):
                module.definitions.update(segments(child.child_by_field_name("name")))
            self.read(module, child)

    def read(self, module: Module, node: Node) -> None:
        line = node.start_point.row + 1
        if node.type == "mod_item":
            self.read_module(module, node)
        elif node.type == "use_declaration":
            self.read_use(module, node)
        elif node.type in ("token_tree", "token_repetition"):
            module.mentions += paths_in_tokens(node)
            self.read_nested(module, node)
        elif node.type in QUALIFIED_PATHS:
            module.mentions.append((segments(node), line))
            self.read_nested(module, node)
        elif node.type in SEGMENTS:
            module.mentions.append((segments(node), line))
        elif node.type != "visibility_modifier":
            if node.type == "impl_item":
                module.implemented_types.update(segments(node.child_by_field_name("type"))[-1:])
            self.read_children(module, node)

    def read_nested(self, module: Module, node: Node) -> None:
        """Reads the generic arguments inside a path, or the brackets inside a macro's arguments."""
        for child in node.named_children:
            if child.type in QUALIFIED_PATHS:
                self.read_nested(module, child)
            elif child.type not in SEGMENTS:
                self.read(module, child)

    def read_module(self, parent: Module, node: Node) -> None:
        path = parent.path + segments(node.child_by_field_name("name"))
        module = parent.children[path[-1]] = Module(path, parent.file, parent)
        if body := node.child_by_field_name("body"):
            self.read_children(module, body)
            return
        stem = self.folder.joinpath(*path)
        files = [file for file in (stem.with_suffix(".rs"), stem / "mod.rs") if file.exists()]
        if not files:
            raise SourceError(f"{parent.file} declares the module {path[-1]}, which has no file")
        module.file = files[0]
        self.read_file(module)

    def read_use(self, module: Module, node: Node) -> None:
        is_re_export = node.children[0].type == "visibility_modifier"
        for argument in node.children_by_field_name("argument"):
            for name, path in use_tree(argument):
                (module.globs if name == "*" else module.aliases[name]).append(path)
                if not is_re_export:
                    module.mentions.append((path, node.start_point.row + 1))


Lookups = frozenset[tuple[Module, str]]


def look_up(module: Module, name: str, pending: Lookups) -> list[Module | Item]:
    """Everything that a name can mean in a module. A function and a module may have the same name."""
    found: list[Module | Item] = [module.children[name]] if name in module.children else []
    if name in module.definitions:
        found.append(Item(module))
    if (module, name) in pending:
        return found
    pending |= {(module, name)}
    for path in module.aliases.get(name, []):
        found += resolve(module, path, pending)
    if not found and name not in module.aliases:
        for path in module.globs:
            for source in resolve(module, path, pending):
                found += look_up(source, name, pending) if isinstance(source, Module) else []
    return found


def is_defined_by_macro(module: Module, name: str) -> bool:
    """A name that a module neither visibly defines nor imports must come from one of its macro calls."""
    is_mentioned = any(path == (name,) for path, _ in module.mentions)
    return name not in module.aliases and (is_mentioned or not module.globs)


def resolve(module: Module, path: RustPath, pending: Lookups = frozenset()) -> list[Module | Item]:
    """What a path names inside the crate. A path into another crate names nothing."""
    found: list[Module | Item] = [module]
    for index, name in enumerate(path):
        modules = [entry for entry in found if isinstance(entry, Module)]
        if not modules:
            # The rest of the path names a variant or an associated item.
            break
        if name == "crate":
            found = [module.root()]
        elif name == "super":
            found = [modules[0].parent] if modules[0].parent else []
        elif name != "self":
            found = look_up(modules[0], name, pending)
            if not found and index > 0 and is_defined_by_macro(modules[0], name):
                found = [Item(modules[0])]
    return found


def imports(root: Module) -> Iterator[Import]:
    for module in root.descendants():
        for path, line in module.mentions:
            for entry in resolve(module, path):
                if isinstance(entry, Item) and entry.module.file != module.file:
                    yield Import(module.file, entry.module.file, line, "::".join(path))
