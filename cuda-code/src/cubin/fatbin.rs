//! The cubins with debug information that a host program carries.

use crate::container::{Kind, entries, in_section, slice_source};

/// The cubins in a `.nv_fatbin` section that were built with `-G`: of each translation unit, the one for the newest
/// architecture.
pub fn debug_cubins(section: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    in_section(section).filter_map(|offset| {
        let source = &mut slice_source(section);
        let cubins = entries(source, offset).ok()?.into_iter().filter(|entry| entry.kind == Kind::Cubin);
        cubins.filter(|cubin| cubin.is_debug).max_by_key(|cubin| cubin.architecture)?.unpack(source).ok()
    })
}
