//! The library's own calls to the CUDA driver.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::system::functions;

/// A function, a kernel, a stream or a context.
pub type Handle = usize;
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_RESOURCES: Status = 701;
pub const PER_THREAD_STREAM: Handle = 2;
/// Device memory is mapped in multiples of this.
pub const PAGE_SIZE: usize = 2 << 20;

functions! {
    Driver, Some(c"libcuda.so.1"),
    cuCtxGetId(Handle, *mut u64) -> Status;
    cuCtxGetDevice(*mut c_int) -> Status;
    cuCtxPushCurrent_v2(Handle) -> Status;
    cuCtxPopCurrent_v2(*mut Handle) -> Status;
    cuFuncGetName(*mut *const c_char, Handle) -> Status;
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize) -> Status;
    cuFuncGetAttribute(*mut c_int, c_int, Handle) -> Status;
    cuKernelGetName(*mut *const c_char, Handle) -> Status;
    cuKernelGetParamInfo(Handle, usize, *mut usize, *mut usize) -> Status;
    cuKernelGetAttribute(*mut c_int, c_int, Handle, c_int) -> Status;
    cuMemAddressReserve(*mut u64, usize, usize, u64, u64) -> Status;
    cuMemCreate(*mut u64, usize, *const [u32; 8], u64) -> Status;
    cuMemMap(u64, usize, usize, u64, u64) -> Status;
    cuMemSetAccess(u64, usize, *const [u32; 3], usize) -> Status;
    cuMemGetAddressRange_v2(*mut u64, *mut usize, u64) -> Status;
    cuMemHostGetDevicePointer_v2(*mut u64, usize, u32) -> Status;
    cuMemHostRegister_v2(usize, usize, u32) -> Status;
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle) -> Status;
    cuMemsetD32Async(u64, u32, usize, Handle) -> Status;
    cuPointerGetAttribute(*mut u32, c_int, u64) -> Status;
    cuStreamCreate(*mut Handle, u32) -> Status;
    cuStreamDestroy_v2(Handle) -> Status;
    cuStreamGetId(Handle, *mut u64) -> Status;
    cuStreamIsCapturing(Handle, *mut c_int) -> Status;
    cuStreamSynchronize(Handle) -> Status;
    cuThreadExchangeStreamCaptureMode(*mut c_int) -> Status;
}

static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();

thread_local! {
    static IS_IN_OWN_CALL: Cell<bool> = const { Cell::new(false) };
}

fn driver() -> Option<&'static Driver> {
    DRIVER.get_or_init(Driver::find).as_ref()
}

/// Whether the driver has all the functions that are needed.
pub fn is_recent_enough() -> bool {
    driver().is_some()
}

/// The hooks leave the library's own calls alone.
pub fn is_in_own_call() -> bool {
    IS_IN_OWN_CALL.get()
}

/// Makes calls that a graph's capture would otherwise forbid.
fn own<T>(calls: impl FnOnce(&Driver) -> Option<T>) -> Option<T> {
    const RELAXED: c_int = 2;
    let (driver, mut mode, was_inside) = (driver()?, RELAXED, IS_IN_OWN_CALL.replace(true));
    // SAFETY: The call exchanges the thread's mode with this variable, and the second puts it back.
    let mut exchange = || unsafe { (driver.cuThreadExchangeStreamCaptureMode)(&raw mut mode) };
    exchange();
    let result = calls(driver);
    exchange();
    IS_IN_OWN_CALL.set(was_inside);
    result
}

fn succeeds(status: Status) -> Option<()> {
    (status == SUCCESS).then_some(())
}

/// The value that a call writes through its pointer.
fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    succeeds(call(&raw mut value)).map(|()| value)
}

#[derive(Debug)]
pub struct Function {
    pub name: Vec<u8>,
    pub parameters: Vec<(u32, u32)>,
    pub static_shared: u32,
}

/// A launch takes the handle of a function or of a kernel. Each kind has its own calls, which refuse the other.
pub fn describe(handle: Handle) -> Option<Function> {
    const SHARED_SIZE: c_int = 1;
    // SAFETY: Each call gets a handle that the driver checks, and variables to write to. A name lives as its kernel does.
    own(|driver| unsafe {
        let of_function = output(|name| (driver.cuFuncGetName)(name, handle));
        let name = of_function.or_else(|| output(|name| (driver.cuKernelGetName)(name, handle)))?;
        let (info, static_shared) = match of_function {
            Some(_) => {
                (driver.cuFuncGetParamInfo, output(|size| (driver.cuFuncGetAttribute)(size, SHARED_SIZE, handle)))
            }
            None => {
                let device = output(|device| (driver.cuCtxGetDevice)(device)).unwrap_or(0);
                (
                    driver.cuKernelGetParamInfo,
                    output(|size| (driver.cuKernelGetAttribute)(size, SHARED_SIZE, handle, device)),
                )
            }
        };
        let place =
            |index| output(|place: *mut [usize; 2]| info(handle, index, place.cast(), place.cast::<usize>().add(1)));
        let parameters = (0..).map_while(place).map(|[offset, size]| (offset as u32, size as u32)).collect();
        // With a size that is not known, all of shared memory passes.
        let static_shared = static_shared.map_or(1 << 24, c_int::cast_unsigned);
        Some(Function { name: CStr::from_ptr(name).to_bytes().into(), parameters, static_shared })
    })
}

/// The id of the thread's context.
pub fn context_id() -> Option<u64> {
    // SAFETY: A null context stands for the current one.
    driver().and_then(|driver| output(|id| unsafe { (driver.cuCtxGetId)(0, id) }))
}

/// Calls a function with another current context, unless that is null.
pub fn in_context<T>(context: Handle, call: impl FnOnce() -> T) -> T {
    // SAFETY: The driver checks the handle.
    let pushed = driver().filter(|driver| context != 0 && unsafe { (driver.cuCtxPushCurrent_v2)(context) } == SUCCESS);
    let result = call();
    // SAFETY: This undoes the push.
    pushed.and_then(|driver| output(|popped| unsafe { (driver.cuCtxPopCurrent_v2)(popped) }));
    result
}

pub fn stream_id(stream: Handle) -> Option<u64> {
    // SAFETY: The stream is one that the program is launching on.
    driver().and_then(|driver| output(|id| unsafe { (driver.cuStreamGetId)(stream, id) }))
}

pub fn is_capturing(stream: Handle) -> bool {
    // SAFETY: The stream is one that the program is using.
    driver().and_then(|driver| output(|status| unsafe { (driver.cuStreamIsCapturing)(stream, status) })) != Some(0)
}

/// Whether the driver has anything at an address.
pub fn is_in_use(address: u64) -> bool {
    const MEMORY_TYPE: c_int = 2;
    // SAFETY: That attribute has 32 bits, and the address is only looked up.
    driver()
        .and_then(|driver| output(|kind| unsafe { (driver.cuPointerGetAttribute)(kind, MEMORY_TYPE, address) }))
        .is_some()
}

/// The driver's allocation that starts at an address.
pub fn range_at(address: u64) -> Option<Range<u64>> {
    let (driver, mut size) = (driver()?, 0);
    // SAFETY: The address is only looked up.
    let start = output(|start| unsafe { (driver.cuMemGetAddressRange_v2)(start, &raw mut size, address) })?;
    (start == address).then_some(start..start + size as u64)
}

/// The memory is mapped far from the program's own, or it would take the place of what the program has just freed.
pub fn allocate(size: usize) -> Option<u64> {
    const PINNED: u32 = 1;
    const ON_DEVICE: u32 = 1;
    const READ_AND_WRITE: u32 = 3;
    static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0x2000_0000_0000);
    let size = size.next_multiple_of(PAGE_SIZE);
    let wanted = NEXT_ADDRESS.fetch_add(size as u64, Ordering::Relaxed);
    // SAFETY: The arrays have the layouts of `CUmemAllocationProp` and `CUmemAccessDesc`.
    own(|driver| unsafe {
        let device = output(|device| (driver.cuCtxGetDevice)(device))?.cast_unsigned();
        let memory =
            output(|handle| (driver.cuMemCreate)(handle, size, &[PINNED, 0, ON_DEVICE, device, 0, 0, 0, 0], 0))?;
        let address = output(|address| (driver.cuMemAddressReserve)(address, size, 0, wanted, 0))?;
        succeeds((driver.cuMemMap)(address, size, 0, memory, 0))?;
        succeeds((driver.cuMemSetAccess)(address, size, &[ON_DEVICE, device, READ_AND_WRITE], 1)).map(|()| address)
    })
}

/// The zeros are there when this returns. It waits for none of the program's streams.
pub fn allocate_zeros(size: usize) -> Option<u64> {
    const NON_BLOCKING: u32 = 1;
    let address = allocate(size)?;
    // SAFETY: The stream is made here, and destroyed once it is idle.
    own(|driver| unsafe {
        let stream = output(|stream| (driver.cuStreamCreate)(stream, NON_BLOCKING))?;
        let cleared = clear(address, size, stream).and(succeeds((driver.cuStreamSynchronize)(stream)));
        (driver.cuStreamDestroy_v2)(stream);
        cleared.map(|()| address)
    })
}

/// Returns the device's address for memory that is never unmapped.
pub fn map_host_memory(address: usize, size: usize) -> Option<u64> {
    const PORTABLE_AND_MAPPED: u32 = 3;
    // SAFETY: The driver checks the range, and only pins it.
    own(|driver| unsafe {
        succeeds((driver.cuMemHostRegister_v2)(address, size, PORTABLE_AND_MAPPED))?;
        output(|mapped| (driver.cuMemHostGetDevicePointer_v2)(mapped, address, 0))
    })
}

pub fn upload(address: u64, bytes: &[u8], stream: Handle) -> Option<()> {
    // SAFETY: The driver has copied memory that is not pinned by the time that it returns.
    own(|driver| succeeds(unsafe { (driver.cuMemcpyHtoDAsync_v2)(address, bytes.as_ptr(), bytes.len(), stream) }))
}

/// The size is a multiple of 4.
pub fn clear(address: u64, size: usize, stream: Handle) -> Option<()> {
    // SAFETY: No memory of the host's is involved.
    own(|driver| succeeds(unsafe { (driver.cuMemsetD32Async)(address, 0, size / 4, stream) }))
}
