//! The replacement vDSO: the one object file that every client reads from memory unasked.
//!
//! It describes the real vDSO where that is, and adds the two symbols of [`super::jit`]. The client is sent to it by
//! way of the auxiliary vector. The process itself never sees it.

use std::ops::Range;

use gpu_target::shadow::elf::{File, Section, Symbol};
use nix::libc::AT_SYSINFO_EHDR;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::addresses::{ANCHOR, ANCHOR_SIZE, DESCRIPTOR, VDSO};
use super::interface::add_jit_symbols;
use crate::host::Memory;
use crate::os::procfs;

#[derive(Debug, Clone)]
pub struct Vdso {
    image: Vec<u8>,
}

impl Vdso {
    /// A vDSO with the two symbols alone.
    pub fn bare() -> anyhow::Result<Self> {
        Self::with(Vec::new(), Vec::new())
    }

    pub fn describing(pid: i32, memory: &Memory) -> Option<Self> {
        Self::copy_of_real(pid, memory).or_else(|| Self::bare().ok())
    }

    fn copy_of_real(pid: i32, memory: &Memory) -> Option<Self> {
        let base = procfs::auxiliary_value(pid, AT_SYSINFO_EHDR)?;
        let end = procfs::mappings(pid).ok()?.into_iter().find(|mapping| mapping.range.start == base)?.range.end;
        let bytes = memory.read(base, (end - base) as usize).ok()?;
        let real = ElfFile64::<object::Endianness>::parse(bytes.as_slice()).ok()?;
        let text = real.section_by_name(".text")?;
        let mut sections = vec![Section::code(".text", base + text.address(), text.size())];
        if let Some(unwind) = real.section_by_name(".eh_frame") {
            sections.push(Section::copied(".eh_frame", base + unwind.address(), unwind.data().ok()?.to_vec()));
        }
        let functions = real.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let symbols = functions.filter_map(|symbol| {
            Some(Symbol {
                name: symbol.name().ok()?.into(),
                section: 0,
                address: base + symbol.address(),
                size: symbol.size(),
            })
        });
        Self::with(sections, symbols.collect()).ok()
    }

    fn with(mut sections: Vec<Section>, mut symbols: Vec<Symbol>) -> anyhow::Result<Self> {
        add_jit_symbols(&mut sections, &mut symbols, (ANCHOR, ANCHOR_SIZE), DESCRIPTOR);
        let mut image = File { sections, symbols, mapped_at: Some(VDSO) }.write()?;
        image.resize(image.len().next_multiple_of(4096), 0);
        Ok(Self { image })
    }

    pub fn image(&self) -> &[u8] {
        &self.image
    }

    pub fn range(&self) -> Range<u64> {
        VDSO..VDSO + self.image.len() as u64
    }

    /// The vDSO's line for `/proc/PID/maps`, without which gdb skips it.
    pub fn mapping_line(&self) -> String {
        format!("{:x}-{:x} r--p 00000000 00:00 0 [vdso]\n", self.range().start, self.range().end)
    }
}
