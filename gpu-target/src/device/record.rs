//! Little-endian records whose layout is known by offset.

use crate::Dim3;

/// Records grow from driver to driver, so a field past the end reads as 0, which always means "not set".
#[derive(Debug, Clone, Copy)]
pub(super) struct Record<'a>(pub &'a [u8]);

impl Record<'_> {
    fn field<const SIZE: usize>(self, offset: usize) -> [u8; SIZE] {
        self.0.get(offset..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; SIZE])
    }

    pub fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.field(offset))
    }

    pub fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.field(offset))
    }

    pub fn dim3(self, offset: usize) -> Dim3 {
        Dim3::new(self.u32(offset), self.u32(offset + 4), self.u32(offset + 8))
    }

    /// A string that ends at a NUL.
    pub fn text(self, offset: usize) -> String {
        let rest = self.0.get(offset..).unwrap_or_default();
        String::from_utf8_lossy(rest.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}
