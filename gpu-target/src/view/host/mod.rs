//! What shadows and windows must know about the host's processor.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod architecture;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::HOST;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::HOST;
