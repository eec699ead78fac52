//! The floats of one and two bytes, which libraries declare as structs around an integer.

use cuda_code::cubin::debug_info::DebugInfo;
use gimli::constants::*;

use super::fp8::Fp8;
use super::number::Format;

/// A library's name for a small float.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SmallFloat {
    /// CUDA's own types have none.
    pub namespace: Option<&'static str>,
    pub name: &'static str,
    /// The member that holds the bits.
    pub member: &'static str,
    pub format: Format,
}

const CUDA: &[(&str, Format)] = &[
    ("__half", Format::Half),
    ("__nv_bfloat16", Format::BFloat16),
    ("__nv_fp8_e4m3", Format::Fp8(Fp8::E4M3)),
    ("__nv_fp8_e5m2", Format::Fp8(Fp8::E5M2)),
    ("__nv_fp8_e8m0", Format::Fp8(Fp8::E8M0)),
];
const PYTORCH: &[(&str, Format)] = &[
    ("Half", Format::Half),
    ("BFloat16", Format::BFloat16),
    ("Float8_e4m3fn", Format::Fp8(Fp8::E4M3)),
    ("Float8_e5m2", Format::Fp8(Fp8::E5M2)),
    ("Float8_e4m3fnuz", Format::Fp8(Fp8::E4M3Fnuz)),
    ("Float8_e5m2fnuz", Format::Fp8(Fp8::E5M2Fnuz)),
    ("Float8_e8m0fnu", Format::Fp8(Fp8::E8M0)),
];
const CUTLASS: &[(&str, Format)] = &[
    ("half_t", Format::Half),
    ("bfloat16_t", Format::BFloat16),
    ("float_e4m3_t", Format::Fp8(Fp8::E4M3)),
    ("float_e5m2_t", Format::Fp8(Fp8::E5M2)),
    ("float_ue8m0_t", Format::Fp8(Fp8::E8M0)),
];

/// No library keeps the bits more base classes away than this.
const MAX_BASES: usize = 3;

impl SmallFloat {
    pub fn all() -> impl Iterator<Item = Self> {
        let libraries = [(None, "__x", CUDA), (Some("c10"), "x", PYTORCH), (Some("cutlass"), "storage", CUTLASS)];
        libraries.into_iter().flat_map(|(namespace, member, types)| {
            types.iter().map(move |&(name, format)| Self { namespace, name, member, format })
        })
    }

    /// The one that a type of the cubin is. nvcc leaves out namespaces, so the size and the member must fit too.
    pub fn of_entry(info: &DebugInfo, entry: usize) -> Option<Self> {
        if ![DW_TAG_structure_type, DW_TAG_class_type].contains(&info.entries[entry].tag) {
            return None;
        }
        let name = info.text(entry, DW_AT_name)?;
        let found = Self::all().find(|known| known.name == name)?;
        let base = |&member: &usize| only_member(info, info.underlying_type(member)?);
        let mut members = std::iter::successors(only_member(info, entry), base).take(MAX_BASES + 1);
        let member = members.find(|&member| !info.is_base_class(member))?;
        let fits = info.number(entry, DW_AT_byte_size) == Some(found.format.size())
            && info.text(member, DW_AT_name) == Some(found.member);
        fits.then_some(found)
    }
}

fn only_member(info: &DebugInfo, record: usize) -> Option<usize> {
    let mut members = info.entries[record].children.iter().copied().filter(|&child| {
        [DW_TAG_member, DW_TAG_inheritance].contains(&info.entries[child].tag)
            && info.attribute(child, DW_AT_declaration).is_none()
    });
    members.next().filter(|_| members.next().is_none())
}
