//! The calls into the driver, the C library, Python and the stub.

pub mod autograd;
pub mod bytes;
pub mod driver;
pub mod log;
pub mod python;
pub mod stub;
pub mod system;
