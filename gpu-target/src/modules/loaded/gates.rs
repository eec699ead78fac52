//! Finding the breakpoints and the checks of stores that were put into the loaded modules.

use std::ops::Range;

use cuda_code::ids::DeviceAddress;
use cuda_code::rewrite::{CodeMap, StoreCheck};

use super::{Module, Modules};

/// A breakpoint that was put into a kernel. Its addresses are real ones.
#[derive(Debug, Clone)]
pub(crate) struct LoadedBreakpoint {
    pub number: u32,
    /// The instruction that it comes before.
    pub original: u64,
    pub gate: u64,
    /// Where a warp is while it calls for a debugger.
    pub calling: Range<u64>,
}

impl Module {
    fn has_gates(&self) -> bool {
        self.code_map.as_ref().is_some_and(CodeMap::has_gates)
    }

    fn has_store_checks(&self) -> bool {
        self.code_map.as_ref().is_some_and(CodeMap::has_store_checks)
    }
}

impl Modules {
    /// Whether any module whose addresses have been mapped has a breakpoint built in.
    pub fn has_gates(&self) -> bool {
        self.loaded.values().any(Module::has_gates)
    }

    /// Whether any such module checks its stores.
    pub fn has_store_checks(&self) -> bool {
        self.loaded.values().any(Module::has_store_checks)
    }

    /// Whether a loaded copy of an image has either. They overwrite registers that the program has finished with.
    pub fn has_added_tests_in(&self, image: usize) -> bool {
        self.copies_of(image).any(|(_, module)| module.has_gates() || module.has_store_checks())
    }

    /// The check of a store whose trampoline holds a real address, and the offset of that address in its section.
    pub fn store_check_at(&self, place: DeviceAddress) -> Option<(&StoreCheck, u64)> {
        let (section, offset) = self.section_at(place)?;
        let trampoline = self.loaded.get(&section.module)?.code_map.as_ref()?.trampoline_at(section.index, offset)?;
        Some((trampoline.store_check.as_ref()?, offset))
    }

    /// Whether the module at a real address has a breakpoint built in.
    pub fn has_gates_at(&self, place: DeviceAddress) -> bool {
        self.section_at(place).and_then(|(section, _)| self.loaded.get(&section.module)).is_some_and(Module::has_gates)
    }

    /// The breakpoint that is built in at a real address, or whose trampoline holds that address.
    pub fn breakpoint_around(&self, place: DeviceAddress) -> Option<LoadedBreakpoint> {
        let (section, offset) = self.section_at(place)?;
        let map = self.loaded.get(&section.module)?.code_map.as_ref().filter(|map| map.has_gates())?;
        let trampoline = map.trampoline_for(section.index, map.to_original(section.index, offset))?;
        let (gate, start) = (trampoline.gate.as_ref()?, place.address - offset);
        Some(LoadedBreakpoint {
            number: gate.number,
            original: start + trampoline.original,
            gate: start + trampoline.range.start,
            calling: start + gate.calling.start..start + gate.calling.end,
        })
    }
}
