"""scripts/check-layers, on small workspaces that each break one rule."""

import subprocess

from .harness import ROOT, Case, group

CODE_MAP = """# Architecture
## Code map
### `app`
| module | job |
|---|---|
| `low.rs`, `beside.rs` | this cell may mention `high/` |
| `high/` | |
## Glossary
| `other.rs` | this is not part of the map |
"""
SOURCES = {
    "lib.rs": "mod beside; mod high; mod low; pub use high::Top; pub use low::Base;",
    "low.rs": "pub struct Base;",
    "beside.rs": "pub struct Peer;",
    "high/mod.rs": "pub mod first; pub mod second; pub use first::Top; pub use second::*;",
    "high/first.rs": "use crate::{Base, beside::Peer}; pub struct Top; pub fn make() {}",
    "high/second.rs": "use super::Top; pub struct Second(Top);",
}


@group("layers")
class Layers(Case):
    def check(self, additions=None, code_map=CODE_MAP, other_files=None):
        """The output of the check, after text is added to the source files. Its status must agree with it."""
        root = self.folder()
        files = {
            "Cargo.toml": '[workspace]\nmembers = ["app"]',
            "app/Cargo.toml": '[package]\nname = "app"',
            "docs/architecture.md": code_map,
        }
        for name in SOURCES | (additions or {}):
            files[f"app/src/{name}"] = f"{SOURCES.get(name, '')}\n{(additions or {}).get(name, '')}\n"
        for name, text in (files | (other_files or {})).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        result = subprocess.run([ROOT / "scripts/check-layers", root], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0 if "no problems" in result.stdout else 1, result.stderr)
        return result.stdout.replace("app/src/", "")

    def test_declarations_and_re_exports_are_not_imports(self):
        self.assertEqual(self.check(), "check-layers: no problems\n")

    def test_a_circle_of_files(self):
        output = self.check({"high/first.rs": "use super::Second;"})
        self.assertIn("import circle: high/first.rs -> high/second.rs -> high/first.rs\n", output)
        self.assertIn("high/first.rs:2 uses super::Second from high/second.rs", output)

    def test_a_circle_between_a_parent_and_its_child(self):
        for use in ("first::make();", "let _: Top;"):
            additions = {"high/mod.rs": f"pub fn run() {{ {use} }}", "high/first.rs": "use super::run;"}
            self.assertRegex(self.check(additions), r"import circle: .*high/mod.rs -> high/first.rs")

    def test_a_circle_of_folders_whose_files_form_none(self):
        output = self.check(
            {
                "high/mod.rs": "mod left; mod right;",
                "high/left/mod.rs": "pub mod inner; use super::right::inner::Right;",
                "high/left/inner.rs": "pub struct Left;",
                "high/right.rs": "pub mod inner; use super::left::inner::Left;",
                "high/right/inner.rs": "pub struct Right;",
            }
        )
        self.assertIn("import circle: high/left/ -> high/right/ -> high/left/\n", output)

    def test_an_upward_import_in_every_spelling(self):
        for code in (
            "use crate::high::first::Top;",
            "use super::high::{first::{self, make}, second};",
            "use crate::high::first::{self as renamed}; fn f() { renamed::make() }",
            "use crate::Top as Renamed;",
            "use crate::high::*; fn f(_: Top) {}",
            "use crate::high; fn f() { self::high::first::make(); }",
            "fn f() { let _ = crate::Top::default(); }",
            "fn f() { Vec::<crate::Top>::new(); }",
            "fn f(_: Option<super::Top>) {}",
            "fn f() { use crate::Top; }",
            'fn f() { println!("{:?}", (1, crate::high::first::make())); }',
            "macro_rules! m { () => { $crate::Top } }",
            "mod inner { use super::super::Top; }",
            "#[cfg(not(test))] use crate::Top;",
            "#[cfg(test)] fn f() {} use crate::Top;",
        ):
            with self.subTest(code):
                self.assertRegex(self.check({"low.rs": code}), r"upward import: low.rs:2 uses \S+ from high/first.rs")

    def test_an_item_that_a_macro_defines(self):
        output = self.check({"high/first.rs": "newtype!(Made);", "low.rs": "use crate::high::first::Made;"})
        self.assertIn("upward import: low.rs:2", output)

    def test_modules_of_one_row_may_not_import_each_other(self):
        self.assertIn("upward import: low.rs:2", self.check({"low.rs": "use crate::beside::Peer;"}))

    def test_the_crate_root_is_above_every_module(self):
        self.assertIn("from lib.rs", self.check({"lib.rs": "fn shared() {}", "low.rs": "use crate::shared;"}))

    def test_tests_comments_and_strings_are_skipped(self):
        code = """
            /// See [`crate::Top`].
            const TEXT: &str = "crate::Top"; /* crate::Top */
            pub(in crate::high) fn f() { println!("crate::Top"); }
            #[cfg(test)] #[allow(unused)] use crate::Top;
            #[cfg(test)] mod tests { use crate::Top; }
            #[cfg(test)] mod without_a_file;
        """
        self.assertIn("no problems", self.check({"low.rs": code}))

    def test_the_map_must_match_the_code(self):
        self.assertIn("new.rs is missing from the code map", self.check({"lib.rs": "mod new;", "new.rs": ""}))
        self.assertIn("lists gone/, which does not exist", self.check(code_map=CODE_MAP.replace("beside.rs", "gone/")))

    def test_circles_are_found_without_a_map(self):
        self.assertRegex(self.check({"low.rs": "use crate::Top;"}, code_map=""), r"(?s)import circle.*has no table")

    def test_a_crate_may_not_depend_on_a_later_one(self):
        files = {
            "Cargo.toml": '[workspace]\nmembers = ["app", "base"]',
            "app/Cargo.toml": '[package]\nname = "app"\n[dependencies]\nbase.workspace = true',
            "base/Cargo.toml": '[package]\nname = "base"',
        }
        earlier = CODE_MAP.replace("### `app`", "### `base`\n### `app`")
        later = CODE_MAP.replace("## Glossary", "### `base`\n## Glossary")
        self.assertIn("no problems", self.check(code_map=earlier, other_files=files))
        self.assertIn("the crate app depends on base", self.check(code_map=later, other_files=files))

    def test_the_spread_of_the_two_largest_types(self):
        for name, limit in (("Gpu", 4), ("Session", 8)):
            for count, expected in ((limit, "no problems"), (limit + 1, f"`impl {name}` stands in {limit + 1} files")):
                files = {f"high/part{index}.rs": f"impl<'a> {name}<'a> {{}}" for index in range(count)}
                files["high/mod.rs"] = " ".join(f"mod part{index};" for index in range(count))
                self.assertIn(expected, self.check(files))

    def test_source_that_cannot_be_read_is_an_error(self):
        self.assertIn("low.rs has a syntax error", self.check({"low.rs": "fn {"}))
        self.assertIn("declares the module absent", self.check({"lib.rs": "mod absent;"}))
