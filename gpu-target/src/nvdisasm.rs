//! Instructions as text, by NVIDIA's `nvdisasm`. It is for display only: nothing else depends on it.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Error, Result};

fn find_nvdisasm() -> Option<PathBuf> {
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).chain(toolkits.map(|toolkit| Path::new(&toolkit).join("bin")));
    folders.map(|folder| folder.join("nvdisasm")).find(|path| path.is_file())
}

/// The section of the function with this symbol, by offset in it. A branch's target is given as `base` plus its offset.
pub(crate) fn disassemble(image: &[u8], symbol: u32, base: u64) -> Result<BTreeMap<u64, String>> {
    let program = find_nvdisasm().ok_or_else(|| {
        Error::Setup("SASS needs nvdisasm, from the CUDA toolkit; put it on warpstub's PATH, or set CUDA_HOME".into())
    })?;
    let run = || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(image)?;
        Command::new(&program).args(["-c", "-fun", &symbol.to_string()]).arg(file.path()).stdin(Stdio::null()).output()
    };
    let output = run().map_err(|error| Error::Setup(format!("cannot run {}: {error}", program.display())))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Setup(format!("{}; a newer nvdisasm may help", complaint.trim())));
    }
    Ok(parse(&String::from_utf8_lossy(&output.stdout), base))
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
