//! The log of findings: a file in memory that the GPU writes, and that the stub can still read when the program is gone.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use check_layout::record::{MOST_CONTEXTS, RECORDS_PER_CONTEXT, Record};

pub const PART_SIZE: usize = RECORDS_PER_CONTEXT * size_of::<Record>();
const CLOSE_ON_EXEC: c_uint = 1;
const READ_AND_WRITE: c_int = 3;
const SHARED: c_int = 1;

static ADDRESS: OnceLock<usize> = OnceLock::new();

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn ftruncate(file: c_int, size: i64) -> c_int;
    fn mmap(address: *mut c_void, size: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> isize;
}

/// Returns the file's descriptor.
pub fn create() -> Option<c_int> {
    let size = MOST_CONTEXTS * PART_SIZE;
    // SAFETY: The name is a C string.
    let file = unsafe { memfd_create(c"warpstub-findings".as_ptr(), CLOSE_ON_EXEC) };
    // SAFETY: The file is the one that was just made.
    (file >= 0 && unsafe { ftruncate(file, size as i64) } == 0).then_some(())?;
    // SAFETY: The system chooses the address, so nothing is replaced.
    let address = unsafe { mmap(std::ptr::null_mut(), size, READ_AND_WRITE, SHARED, file, 0) };
    ADDRESS.set(usize::try_from(address).ok()?).ok().map(|()| file)
}

/// The address of a context's part.
pub fn part(number: usize) -> Option<usize> {
    Some(ADDRESS.get()? + number * PART_SIZE)
}
