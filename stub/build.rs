//! Compiles the library that `warpstub check` loads into a program, so that the binary can carry it.
//!
//! Cargo cannot hand one crate's shared library to another. The library has no dependency from outside, so rustc will do.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo has not set {name}"))
}

fn rustc(folder: &str, kind: &str, output: &Path) -> Command {
    let source = Path::new("..").join(folder).join("src");
    println!("cargo::rerun-if-changed={}", source.display());
    let mut command = Command::new(variable("RUSTC"));
    command.arg(source.join("lib.rs")).args(["--crate-name", &folder.replace('-', "_"), "--crate-type", kind]);
    command
        .args(["--edition=2024", "-Copt-level=2", "--cap-lints=allow", "--target", &variable("TARGET"), "-o"])
        .arg(output);
    command
}

fn main() {
    let folder = PathBuf::from(variable("OUT_DIR"));
    let (layout, library) = (folder.join("libcheck_layout.rlib"), folder.join("check-runtime.so"));
    let mut steps = [rustc("check-layout", "rlib", &layout), rustc("check-runtime", "cdylib", &library)];
    // The stub knows how to hook the driver only there.
    if variable("CARGO_CFG_TARGET_ARCH") != "x86_64" {
        return std::fs::write(library, []).expect("the build folder cannot be written");
    }
    steps[1].args(["-Cstrip=symbols", "-Clto", "--extern"]).arg(format!("check_layout={}", layout.display()));
    steps[1].args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    for mut step in steps {
        assert!(step.status().is_ok_and(|status| status.success()), "this has failed: {step:?}");
    }
}
