//! Findings of the check for NaNs and infinities.

use std::collections::BTreeSet;

use check_layout::record::{Maker, Site};
use cuda_code::rewrite::stored_format;
use cuda_code::sass::{Format, Region};

use super::floats::{format_name, number_text, numbers};
use super::places::Logged;
use crate::findings::{CheckFinding, CheckKind, CheckedPlace};
use crate::modules::code::Code;

const PRODUCT_NOTE: &str =
    "the steps of a product of matrices are not checked: a sum has overflowed, or an input was not finite";

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The numbers of each operand. A register may hold two.
fn operands(maker: &Maker, formats: &[Format]) -> Vec<(Format, Vec<f64>)> {
    let operand = |(&format, words): (&Format, &[u32])| {
        let bytes = bytes_of(if format == Format::Double { words } else { &words[1..] });
        (format, numbers(format, &bytes).map(|(value, _)| value).collect())
    };
    formats.iter().zip(maker.operands.chunks(2)).map(operand).collect()
}

fn operand_text((format, values): &(Format, Vec<f64>)) -> String {
    let texts = Vec::from_iter(values.iter().map(|&value| number_text(*format, value)));
    if texts.len() == 1 { texts.join("") } else { format!("({})", texts.join(", ")) }
}

/// The place of the tensor cores' instructions in the function at `code`, if they all have one line.
fn only_product(logged: &Logged, code: &Code) -> Option<CheckedPlace> {
    let range = code.image.cubin.section_at(code.offset)?.range.clone();
    let products =
        code.image.cubin.instructions(range).filter(|(_, instruction)| instruction.matrix_result().is_some());
    let products = Vec::from_iter(products.map(|(offset, _)| Code { offset, ..code.clone() }));
    let lines = BTreeSet::from_iter(
        products.iter().map(|product| crate::findings::own_frames(&product.frames()).first().cloned()),
    );
    products.last().filter(|_| lines.len() == 1).map(|last| logged.place(last, logged.record.thread))
}

/// Adds what has made the value, and returns that in words.
fn add_maker(logged: &Logged, store: &Code, finding: &mut CheckFinding) -> Option<String> {
    let maker = &logged.record.maker;
    let code = logged.code(maker.section, maker.site).filter(|_| maker.tag != 0);
    let formats = code.as_ref().and_then(Code::instruction).map(|own| own.float_operands()).unwrap_or_default();
    let has_operands = maker.operands[6] == maker.tag;
    let values = operands(maker, if has_operands { &formats } else { &[] });
    let has_bad_operand = values.iter().flat_map(|(_, values)| values).any(|value| !value.is_finite());
    let counts_as_made = Site::FLAG.get(maker.site) != 0;
    let is_from_product = formats.is_empty() || counts_as_made && has_bad_operand;
    let Some(code) = code.filter(|_| !is_from_product) else {
        finding.other = only_product(logged, store);
        finding.notes.push(PRODUCT_NOTE.into());
        let at = finding.other.as_ref().map(|place| format!(" at {}", place.short()));
        return Some(format!("from a product of matrices{}", at.unwrap_or_default()));
    };
    finding.is_made_from_finite = counts_as_made;
    finding.operands = values.iter().map(operand_text).collect();
    let place = finding.other.insert(logged.place(&code, logged.thread_at(maker.thread))).short();
    Some(match counts_as_made {
        true => format!("made from finite values at {place}"),
        false => format!("first seen at {place}, where an operand was not finite already"),
    })
}

pub(super) fn explain(logged: &Logged) -> Option<CheckFinding> {
    let (record, code) = (logged.record, logged.code(logged.record.section, logged.record.site)?);
    let (access, format) = (code.instruction()?.access()?, stored_format(record.site));
    let bytes = bytes_of(&record.details);
    let stored = numbers(format, &bytes[..Site::LAST_BYTE.get(record.site) as usize + 1]).map(|(value, _)| value);
    let (index, value) =
        stored.enumerate().filter(|(_, value)| !value.is_finite()).min_by_key(|(_, value)| !value.is_nan())?;
    let space = if access.region == Region::Shared { "shared" } else { "global" };
    let mut finding = logged.finding(CheckKind::NotFinite, &code, access.effect, space, format.size());
    finding.address = format!("{:#x}", record.address + index as u64 * u64::from(format.size()));
    let (history, name) = (add_maker(logged, &code, &mut finding)?, format_name(format));
    finding.summary =
        format!("{name} {} {history} (inferred), and stored at {}", number_text(format, value), finding.place.short());
    Some(finding)
}
