//! Instructions as text, by NVIDIA's `nvdisasm`. It is for display only: nothing else depends on it.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use process_control::{ChildExt, Control};

use crate::error::{Error, Result};
use crate::waiting::run_beside;

/// The stub answers nothing while nvdisasm runs, so one that hangs must be ended.
const DEADLINE: Duration = Duration::from_secs(30);

/// What to tell a user who has none.
pub const HOW_TO_GET_NVDISASM: &str =
    "it is in the CUDA toolkit, and in `pip install nvidia-cuda-nvdisasm`; put it on warpstub's PATH, or set CUDA_HOME";

/// The `nvdisasm` that is used, if there is one.
pub fn find_nvdisasm() -> Option<PathBuf> {
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).chain(toolkits.map(|toolkit| Path::new(&toolkit).join("bin")));
    folders.map(|folder| folder.join("nvdisasm")).find(|path| path.is_file())
}

/// Disassembles the section of the function with this symbol, and returns the text by offset in the section.
/// A branch's target is shown as `base` plus its offset.
pub(crate) fn disassemble(image: &[u8], symbol: u32, base: u64) -> Result<BTreeMap<u64, String>> {
    let program = find_nvdisasm()
        .ok_or_else(|| Error::Setup(format!("SASS needs nvdisasm, which was not found; {HOW_TO_GET_NVDISASM}")))?;
    let file = tempfile::NamedTempFile::new().and_then(|mut file| file.write_all(image).map(|()| file));
    let file = file.map_err(|error| Error::Setup(format!("cannot run {}: {error}", program.display())))?;
    let mut command = Command::new(&program);
    command.args(["-c", "-fun", &symbol.to_string()]).arg(file.path());
    let listing = run_beside(|| output_of(&mut command, DEADLINE))?;
    Ok(parse(&listing, base))
}

/// Runs a command and returns what it prints. One that outlasts `deadline` is killed and reaped.
fn output_of(command: &mut Command, deadline: Duration) -> Result<String> {
    let program = command.get_program().display().to_string();
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let output =
        child.and_then(|child| child.controlled_with_output().time_limit(deadline).terminate_for_timeout().wait());
    match output.map_err(|error| Error::Setup(format!("cannot run {program}: {error}")))? {
        None => Err(Error::Setup(format!("{program} did not finish in {} s", deadline.as_secs_f32()))),
        Some(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(output) => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            Err(Error::Setup(format!("{}; a newer nvdisasm may help", complaint.trim())))
        }
    }
}

fn parse(listing: &str, base: u64) -> BTreeMap<u64, String> {
    let (mut instructions, mut labels, mut unplaced) = (BTreeMap::new(), HashMap::new(), Vec::new());
    let mut first = None;
    for line in listing.lines().map(str::trim) {
        unplaced.extend(line.strip_suffix(':').filter(|label| label.starts_with(".L")));
        if let Some((address, text)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/"))
            && let Ok(address) = u64::from_str_radix(address, 16)
        {
            // A relocated image's sections do not start at 0.
            let offset = address.wrapping_sub(*first.get_or_insert(address));
            labels.extend(unplaced.drain(..).map(|label| (label, offset)));
            instructions.insert(offset, text.trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" "));
        }
    }
    for text in instructions.values_mut() {
        if let Some((before, label)) = text.strip_suffix(')').and_then(|text| text.rsplit_once("`(")) {
            let target = labels.get(label).map_or(label.into(), |offset| format!("{:#x}", base.wrapping_add(*offset)));
            *text = format!("{before}{target}");
        }
    }
    instructions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_killed_and_reaped() {
        let pid_file = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "echo $$ > $0; exec sleep 60"]).arg(pid_file.path());
        assert_eq!(
            output_of(&mut command, Duration::from_secs(1)),
            Err(Error::Setup("sh did not finish in 1 s".into()))
        );
        let pid: u32 = std::fs::read_to_string(pid_file.path()).unwrap().trim().parse().unwrap();
        assert!(!Path::new(&format!("/proc/{pid}")).exists());
    }
}
