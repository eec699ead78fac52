//! Cubins, the ELF files that hold GPU code. The `cuda-code` crate reads them.

use std::ops::Deref;

pub use cuda_code::cubin::{Outline, fatbin};

use crate::error::Result;

/// A parsed cubin, whose parser reports this crate's errors.
#[derive(Debug)]
pub struct Cubin(pub(crate) cuda_code::cubin::Cubin);

impl Cubin {
    /// Parses an image, relocated or not. Debug information that cannot be read is left out.
    pub fn parse(image: Vec<u8>) -> Result<Self> {
        Ok(Self(cuda_code::cubin::Cubin::parse(image.into())?))
    }
}

impl Deref for Cubin {
    type Target = cuda_code::cubin::Cubin;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
