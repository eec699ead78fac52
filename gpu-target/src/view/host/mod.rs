//! What shadows must know about the host's processor. Another architecture needs only another file like `x86_64.rs`.

mod architecture;
mod x86_64;

pub(super) use x86_64::X86_64 as HOST;
