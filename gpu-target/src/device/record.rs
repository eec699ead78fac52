//! Little-endian records whose layout is known by offset.

use bytes::Buf;
use cuda_code::ids::Dim3;

/// Records grow from driver to driver, so a field past the end reads as 0, which always means "not set".
#[derive(Debug, Clone, Copy)]
pub(super) struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    fn rest(self, offset: usize) -> &'a [u8] {
        self.0.get(offset..).unwrap_or_default()
    }

    pub fn u32(self, offset: usize) -> u32 {
        self.rest(offset).try_get_u32_le().unwrap_or(0)
    }

    pub fn u64(self, offset: usize) -> u64 {
        self.rest(offset).try_get_u64_le().unwrap_or(0)
    }

    pub fn dim3(self, offset: usize) -> Dim3 {
        Dim3::new(self.u32(offset), self.u32(offset + 4), self.u32(offset + 8))
    }

    /// A string that ends at a NUL.
    pub fn text(self, offset: usize) -> String {
        String::from_utf8_lossy(self.rest(offset).split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}
