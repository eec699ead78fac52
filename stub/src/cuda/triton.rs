//! Has Triton compile its kernels with their variables, if the user has a breakpoint in one.

use std::path::{Path, PathBuf};

use crate::host::Launch;

/// This also turns off the optimisation of the machine code. Triton's cache keeps the two builds apart.
const SWITCH: &str = "LLVM_EXTRACT_DI_LOCAL_VARIABLES";

pub const NOTICE: &str = "set LLVM_EXTRACT_DI_LOCAL_VARIABLES=1, so Triton's kernels have variables and run slower; \
                          `set environment LLVM_EXTRACT_DI_LOCAL_VARIABLES=0` prevents this";

/// The same launch with the switch set, if a breakpoint asks for that and the user has not chosen.
pub fn with_variables(launch: &Launch, places: &[String]) -> Option<Launch> {
    let texts = Vec::from_iter(places.iter().filter_map(|place| python_file(place)).map(|file| text_of(launch, file)));
    let may_have_kernels = texts.iter().any(|text| text.as_ref().is_none_or(|text| text.contains("triton")));
    // With the switch, ptxas fails on a kernel that calls such a function.
    let would_fail = texts.iter().flatten().any(|text| text.replace(' ', "").contains("noinline=True"));
    let is_chosen = launch.environment().iter().any(|(name, _)| name == SWITCH);
    (may_have_kernels && !would_fail && !is_chosen).then(|| {
        let mut launch = launch.clone();
        launch.variables.insert(SWITCH.into(), Some("1".into()));
        launch
    })
}

/// gdb spells a place as `FILE:LINE`, or as `-source FILE -line LINE`.
fn python_file(place: &str) -> Option<&str> {
    let explicit = place.strip_prefix("-source ").and_then(|rest| rest.rsplit_once(" -line "));
    let (file, _) = explicit.or(place.rsplit_once(':'))?;
    Some(file.trim_matches(['"', '\''])).filter(|file| file.ends_with(".py"))
}

/// A breakpoint may give only the end of a path, so this looks in the working directory and beside the script.
fn text_of(launch: &Launch, file: &str) -> Option<String> {
    let scripts = launch.command.iter().map(Path::new).filter(|word| word.extension().is_some_and(|end| end == "py"));
    let folders = scripts.filter_map(Path::parent).chain([Path::new("")]);
    let directory = launch.directory.clone().unwrap_or_default();
    let path: PathBuf = folders.map(|folder| directory.join(folder).join(file)).find(|path| path.is_file())?;
    std::fs::read_to_string(path).ok()
}
