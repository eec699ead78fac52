//! What a stopped kernel adds to the finding of a check.

use check_layout::parameter::Allocation;
use cuda_code::sass::Format;

use super::source_files::source_line;
use crate::checks::floats::{format_name, number_text, numbers};
use crate::checks::program::{CheckedProgram, Inputs};
use crate::device::types::{Space, Warp};
use crate::findings::{self, CheckFinding, CheckKind, own_frames};
use crate::state::machine::Machine;

/// Only this much of each input is searched.
const LONGEST_SEARCH: u64 = 256 << 20;
const PART: u64 = 4 << 20;
const INPUT_NOTE: &str = "an input has";

/// The index and the value of the first element that is not finite.
///
/// Nothing says what an allocation holds, and other data has such bits by chance. So there is an answer only if each
/// of those elements is an infinity, or a NaN as the hardware or a library writes one.
fn first_bad_element(machine: &mut Machine, allocation: Allocation, format: Format) -> Option<(u64, f64)> {
    let usual_nans: &[u64] = match format {
        Format::Single => &[0x7fff_ffff, 0x7fc0_0000, 0xffc0_0000],
        Format::Double => &[0x7ff8 << 48, 0xfff8 << 48],
        Format::Half => &[0x7fff, 0x7e00, 0xfe00],
        Format::Bfloat => &[0x7fff, 0x7fc0, 0xffc0],
    };
    let (end, mut first) = (allocation.end.min(allocation.start + LONGEST_SEARCH), None);
    for start in (allocation.start..end).step_by(PART as usize) {
        let bytes = machine.source().read(Space::Global, start, PART.min(end - start) as usize).ok()?;
        let indexed = ((start - allocation.start) / u64::from(format.size())..).zip(numbers(format, &bytes));
        for (index, (value, bits)) in indexed.filter(|(_, (value, _))| !value.is_finite()) {
            (value.is_infinite() || usual_nans.contains(&bits)).then_some(())?;
            first.get_or_insert((index, value));
        }
    }
    first
}

fn bad_inputs(machine: &mut Machine, warp: &Warp, program: &CheckedProgram) -> Option<Vec<String>> {
    let Inputs { list: (offset, count), stored, store_address } = program.inputs_of_stopping_finding()?;
    let size = count as usize * size_of::<Allocation>();
    let bytes = machine.source().read(Space::Parameter(warp.slot), offset.into(), size).ok()?;
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let allocations = words.as_chunks().0.iter().copied().map(Allocation::from_words);
    // What the kernel writes to may hold anything from its earlier use.
    let notes = allocations.filter(|own| !(own.start..own.end).contains(&store_address)).filter_map(|allocation| {
        let mut formats = [stored].into_iter().chain((stored.size() == 2).then_some(Format::Single));
        let (format, (index, value)) =
            formats.find_map(|own| Some((own, first_bad_element(machine, allocation, own)?)))?;
        let (name, value) = (program.describe(allocation).describe(), number_text(format, value));
        Some(format!("{INPUT_NOTE} {value} at element {index}, read as {}: {name}", format_name(format)))
    });
    Some(notes.collect())
}

/// Makes a fault, which has its frames already, say what the check has found.
pub(super) fn add_finding(machine: &mut Machine, warp: &Warp, mut finding: CheckFinding, fault: &mut findings::Fault) {
    // Only a stopped thread shows the calls that are not inlined.
    if fault.frames.starts_with(&finding.place.frames) {
        finding.place.frames = fault.frames.clone();
        finding.kernel = fault.frames.last().map_or(finding.kernel, |outermost| outermost.function.clone());
    }
    let line = own_frames(&finding.place.frames).first().and_then(|frame| source_line(machine, frame));
    finding.place.source_line = line.or(finding.place.source_line);
    if let Some(program) = machine.faults().checked_program().cloned() {
        let is_searched = finding.notes.iter().any(|note| note.starts_with(INPUT_NOTE));
        if finding.kind == CheckKind::NotFinite && !finding.is_made_from_finite && !is_searched {
            finding.notes.extend(bad_inputs(machine, warp, &program).unwrap_or_default());
        }
        program.revise_stopping_finding(finding.clone());
    }
    (fault.block, fault.thread) = (Some(finding.place.block), Some(finding.place.thread));
    (fault.lane, fault.cause) = (finding.lanes.first().copied(), Some(finding.summary.clone()));
    fault.access = Some(findings::Access {
        effect: finding.effect.clone(),
        space: finding.space.clone(),
        size: finding.size,
        address: finding.address.clone(),
        is_inferred: false,
        other_lanes: finding.lanes.iter().skip(1).copied().collect(),
        nearest: None,
        is_bulk: false,
    });
    fault.check = Some(finding);
}
