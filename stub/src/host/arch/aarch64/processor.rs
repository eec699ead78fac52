//! What this processor has. The kernel tells that only of a stopped thread, so it is learnt from the first one.

use std::sync::OnceLock;

use object::elf::{NT_ARM_HW_BREAK, NT_ARM_HW_WATCH};

use crate::os::ptrace;

/// The register set of the bits that hold a pointer's signature: one word for data, and one for code.
pub const NT_ARM_PAC_MASK: u32 = 0x406;

#[derive(Debug, Default, Clone, Copy)]
pub struct Processor {
    pub breakpoints: usize,
    pub watchpoints: usize,
}

static PROCESSOR: OnceLock<Processor> = OnceLock::new();

impl Processor {
    pub fn learn_from(tid: i32) {
        let count = |set| {
            let mut header = [0; 8];
            ptrace::read_register_set(tid, set, &mut header).ok().map(|_| usize::from(header[0]))
        };
        if PROCESSOR.get().is_none()
            && let (Some(breakpoints), Some(watchpoints)) = (count(NT_ARM_HW_BREAK), count(NT_ARM_HW_WATCH))
        {
            PROCESSOR.get_or_init(|| Self { breakpoints, watchpoints });
        }
    }

    /// A kernel that does not tell has no debug registers to give.
    pub fn known() -> Self {
        PROCESSOR.get().copied().unwrap_or_default()
    }
}
