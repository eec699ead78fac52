//! The GPU code that a compiler has put into a host program or library.

use std::path::Path;

use gpu_target::Gpu;
use gpu_target::cubin::fatbin;
use object::{Object, ObjectSection};

use crate::os::elf;

pub(super) const FATBIN_SECTION: &str = ".nv_fatbin";

/// Whether the file was compiled with GPU code in it.
pub fn has_gpu_code(path: &Path) -> bool {
    elf::inspect(path, |elf| elf.section_by_name(FATBIN_SECTION).map(drop)).is_some()
}

/// Makes shadows of the cubins in a program's file that were built with `-G`. Returns the failures.
pub fn expect_modules(gpu: &mut Gpu, program: &Path) -> Vec<gpu_target::Error> {
    let read = || {
        elf::inspect(program, |elf| {
            Some(fatbin::debug_cubins(elf.section_by_name(FATBIN_SECTION)?.data().ok()?).collect())
        })
    };
    let cubins: Vec<Vec<u8>> = gpu_target::waiting::run_beside(read).unwrap_or_default();
    cubins.into_iter().filter_map(|cubin| gpu.expect_module(cubin).err()).collect()
}
