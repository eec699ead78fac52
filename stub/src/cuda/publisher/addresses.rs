//! The addresses at which the client finds what the stub publishes. Saved helpers rely on them, so they never change.

const BASE: u64 = 0xffff_9000_0000_0000;
pub const END: u64 = BASE + (1 << 44);
/// The anchor is `__jit_debug_register_code`, where a thread seems to stop when a shadow is added.
pub const ANCHOR: u64 = BASE;
pub const ANCHOR_SIZE: u64 = 0x100;
/// This is `__jit_debug_descriptor`, the head of the list of shadows.
pub const DESCRIPTOR: u64 = BASE + 0x1000;
/// The helper reads this to tell the stub which thread the user has selected, and to learn of a focus switch.
pub const HELPER_PROBE: u64 = BASE + 0x2000;
/// The helper reads this in each thread, to find one whose resume the stub will only pretend to carry out.
pub const FAKE_RESUME_PROBE: u64 = HELPER_PROBE + 4;
/// In a gdb that has no GPU registers, the helper reads this in each thread to find the one with the focus.
pub const FOCUS_PROBE: u64 = HELPER_PROBE + 8;
pub const VDSO: u64 = BASE + 0x10000;
/// Each object has a range of this size: its list entry, and then its bytes.
pub(super) const OBJECT_STRIDE: u64 = 1 << 28;
pub(super) const OBJECT_OFFSET: u64 = 0x1000;

pub fn is_published(address: u64) -> bool {
    (BASE..END).contains(&address)
}

pub(super) fn entry_address(index: usize) -> u64 {
    BASE + (index as u64 + 1) * OBJECT_STRIDE
}

/// Whether the address is in a shadow, or in its entry in the list.
pub fn is_in_shadow(address: u64) -> bool {
    is_published(address) && address >= entry_address(0)
}
