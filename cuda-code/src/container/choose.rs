//! Which entry of a fat binary the driver loads, by the rules of compatibility in NVIDIA's programming guide.

use super::entry::{Entry, Kind, Suffix};

/// The GPUs of Tegra chips. Their machine code runs on no other GPU.
const TEGRA: [u32; 5] = [53, 62, 72, 87, 101];

/// Returns the entry for a GPU of compute capability `device`, such as 90.
///
/// That is the newest and most specific cubin that runs on it, or else the same of the PTX, or else `None`.
pub fn choose(entries: &[Entry], device: u32) -> Option<&Entry> {
    // Of equal entries the first wins.
    let usable = entries.iter().rev().filter(|entry| runs_on(entry, device));
    usable.max_by_key(|entry| (entry.kind == Kind::Cubin, entry.architecture, entry.suffix))
}

fn runs_on(entry: &Entry, device: u32) -> bool {
    let (is_exact, is_no_newer) = (entry.architecture == device, entry.architecture <= device);
    let is_of_family = is_no_newer && entry.architecture / 10 == device / 10 && !TEGRA.contains(&entry.architecture);
    match (entry.kind, entry.suffix) {
        (Kind::Other(_), _) => false,
        (_, Suffix::Architecture) => is_exact,
        (Kind::Cubin, _) | (_, Suffix::Family) => is_exact || is_of_family,
        (Kind::Ptx, Suffix::None) => is_no_newer,
    }
}
