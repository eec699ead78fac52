//! Findings of the check for races.

use check_layout::record::SharedAccess;
use cuda_code::ids::Dim3;
use cuda_code::rewrite::{shared_accesses, shared_start};

use super::places::{Logged, effect_name};
use crate::findings::{CheckFinding, CheckKind};
use crate::modules::code::Code;

pub(super) fn explain(logged: &Logged) -> Option<CheckFinding> {
    let (record, start, cubin) = (logged.record, logged.section_start(logged.record.section)?, &logged.image.cubin);
    let offsets = shared_accesses(cubin.instructions(cubin.section_at(start.offset)?.range.clone()));
    let [own, earlier] = [record.site, record.details[0]].map(|word| {
        let code = Code { offset: *offsets.get(SharedAccess::ORDINAL.get(word) as usize)?, ..start.clone() };
        Some((code.instruction()?.access()?, code))
    });
    let ((access, code), (earlier_access, earlier_code)) = own.zip(earlier)?;
    let other = logged.place(&earlier_code, logged.thread_at(SharedAccess::THREAD.get(record.details[0])));
    let mut finding = logged.finding(CheckKind::Race, &code, access.effect, "shared", access.size);
    let sides = [(earlier_access, &other), (access, &finding.place)].map(|(access, place)| {
        format!("the {} at {} by thread {}", effect_name(access.effect), place.short(), Dim3::from(place.thread))
    });
    let byte = record.address.wrapping_sub(shared_start(code.instruction()?.architecture).into()).cast_signed();
    finding.summary = format!("{} use byte {byte} of shared memory, with no barrier between them", sides.join(" and "));
    Some(CheckFinding { other: Some(other), ..finding })
}
