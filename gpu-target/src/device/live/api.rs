//! The binding to the driver's debugger interface.
//!
//! The interface is a table of functions that only ever grows, so each is bound by its slot. Slot numbers and
//! structure layouts are those of NVIDIA's `cudadebugger.h`. Structures are packed, and are read through [`Record`].
//! They only grow at their ends. Where a driver lacks a function, an earlier one does its work if it can.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_code::ids::Bank;
use libloading::Library;

use super::revisions::Revision;
use super::terms::introduction;
use crate::device::record::Record;
use crate::device::types::{Exception, Hardware, ModuleId, Slot, Space};
use crate::driver_codes::code;
use crate::error::{Error, Result};

const EVENT_SIZE: usize = 92;
const GRID_INFO_SIZE: usize = 112;
const GRID_INFO_120_SIZE: usize = 100;
const WARP_STATE_SIZE: usize = 852;
const WARP_STATE_120_SIZE: usize = 820;
const DEVICE_INFO_SIZES_SIZE: usize = 4 + 4 * 33 * 4;
const PREDICATES: usize = 8;
const MAX_CALL_DEPTH: usize = 4096;

/// How often the driver has called back since [`Api::take_callback_count`].
static CALLBACKS: AtomicUsize = AtomicUsize::new(0);

/// Gives tests the size of what an argument points to.
#[cfg(test)]
trait Argument {
    const TARGET: Option<usize> = None;
}
#[cfg(test)]
mod arguments {
    use super::{Argument, File};

    impl Argument for u32 {}
    impl Argument for u64 {}
    impl Argument for &File {}
    impl Argument for extern "C" fn(&'static File) {}
    impl<T> Argument for &mut T {
        const TARGET: Option<usize> = Some(size_of::<T>());
    }
    impl<T> Argument for *mut T {
        const TARGET: Option<usize> = Some(size_of::<T>());
    }
    impl<T> Argument for *const T {
        const TARGET: Option<usize> = Some(size_of::<T>());
    }
}

/// Declares the functions of the table. Each takes the listed arguments and returns a `CUDBGResult`.
macro_rules! table {
    ($($slot:literal $name:ident($($argument:ident: $kind:ty),*);)*) => {
        #[allow(non_upper_case_globals)]
        pub(super) mod slot {$(
            pub const $name: usize = $slot;
        )*}

        /// Each function's slot and name, with the sizes of its arguments and of what they point to.
        #[cfg(test)]
        #[allow(clippy::type_complexity)]
        pub(super) const FUNCTIONS: &[(usize, &str, &[(usize, Option<usize>)])] =
            &[$(($slot, stringify!($name), &[$((size_of::<$kind>(), <$kind as Argument>::TARGET)),*])),*];

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {$(
            unsafe fn $name(&self, $($argument: $kind),*) -> Result<()> {
                self.revision.require(slot::$name, stringify!($name))?;
                // SAFETY: the table has this slot, with this signature, in the revision that `open` asked for.
                // The caller vouches for the pointers.
                check(stringify!($name), unsafe {
                    let function: unsafe extern "C" fn($($kind),*) -> u32 = std::mem::transmute(*self.table.add($slot));
                    function($($argument),*)
                })
            }
        )*}
    };
}

table! {
    0 initialize();
    1 finalize();
    2 suspendDevice(device: u32);
    3 resumeDevice(device: u32);
    10 readBrokenWarps(device: u32, sm: u32, mask: &mut u64);
    11 readValidWarps(device: u32, sm: u32, mask: &mut u64);
    17 readParamMemory(device: u32, sm: u32, warp: u32, address: u64, data: *mut u8, size: u32);
    18 readSharedMemory(device: u32, sm: u32, warp: u32, address: u64, data: *mut u8, size: u32);
    19 readLocalMemory(device: u32, sm: u32, warp: u32, lane: u32, address: u64, data: *mut u8, size: u32);
    25 writeParamMemory(device: u32, sm: u32, warp: u32, address: u64, data: *const u8, size: u32);
    26 writeSharedMemory(device: u32, sm: u32, warp: u32, address: u64, data: *const u8, size: u32);
    27 writeLocalMemory(device: u32, sm: u32, warp: u32, lane: u32, address: u64, data: *const u8, size: u32);
    28 writeRegister(device: u32, sm: u32, warp: u32, lane: u32, index: u32, value: u32);
    34 getSmType(device: u32, text: *mut u8, size: u32);
    35 getNumDevices(count: &mut u32);
    36 getNumSMs(device: u32, count: &mut u32);
    37 getNumWarps(device: u32, count: &mut u32);
    39 getNumRegisters(device: u32, count: &mut u32);
    44 setNotifyNewEventCallback31(callback: extern "C" fn(&'static File), data: &'static File);
    60 setBreakpoint(device: u32, address: u64);
    61 unsetBreakpoint(device: u32, address: u64);
    67 readCallDepth(device: u32, sm: u32, warp: u32, lane: u32, depth: &mut u32);
    69 readVirtualReturnAddress(device: u32, sm: u32, warp: u32, lane: u32, level: u32, address: &mut u64);
    79 acknowledgeSyncEvents();
    89 setKernelLaunchNotificationMode(mode: u32);
    94 getNextEvent(queue: u32, event: &mut [u8; EVENT_SIZE]);
    95 getElfImageByHandle(device: u32, handle: u64, relocated: u32, data: *mut u8, size: u64);
    96 resumeWarpsUntilPC(device: u32, sm: u32, mask: u64, pc: u64);
    98 readRegisterRange(device: u32, sm: u32, warp: u32, lane: u32, first: u32, count: u32, values: *mut u32);
    99 readGenericMemory(device: u32, sm: u32, warp: u32, lane: u32, address: u64, data: *mut u8, size: u32);
    100 writeGenericMemory(device: u32, sm: u32, warp: u32, lane: u32, address: u64, data: *const u8, size: u32);
    101 readGlobalMemory(address: u64, data: *mut u8, size: u32);
    102 writeGlobalMemory(address: u64, data: *const u8, size: u32);
    105 requestCleanupOnDetach(resume_flag: u32);
    106 readPredicates(device: u32, sm: u32, warp: u32, lane: u32, count: u32, values: *mut u32);
    107 writePredicates(device: u32, sm: u32, warp: u32, lane: u32, count: u32, values: *const u32);
    111 getDeviceName(device: u32, text: *mut u8, size: u32);
    112 singleStepWarp65(device: u32, sm: u32, warp: u32, steps: u32, moved: &mut u64);
    113 readDeviceExceptionState(device: u32, mask: *mut u64, words: u32);
    114 getNumUniformRegisters(device: u32, count: &mut u32);
    115 readUniformRegisterRange(device: u32, sm: u32, warp: u32, first: u32, count: u32, values: *mut u32);
    116 writeUniformRegister(device: u32, sm: u32, warp: u32, index: u32, value: u32);
    118 readUniformPredicates(device: u32, sm: u32, warp: u32, count: u32, values: *mut u32);
    119 writeUniformPredicates(device: u32, sm: u32, warp: u32, count: u32, values: *const u32);
    120 getLoadedFunctionInfo118(device: u32, handle: u64, pairs: *mut [u64; 2], count: u32);
    121 getGridInfo120(device: u32, grid: u64, info: &mut [u8; GRID_INFO_120_SIZE]);
    123 readWarpState120(device: u32, sm: u32, warp: u32, state: &mut [u8; WARP_STATE_120_SIZE]);
    126 getLoadedFunctionInfo(device: u32, handle: u64, pairs: *mut [u64; 2], first: u32, count: u32);
    127 generateCoredump(path: *const c_char, skipped: u32);
    129 getDeviceInfoSizes(device: u32, sizes: &mut [u8; DEVICE_INFO_SIZES_SIZE]);
    130 getDeviceInfo(device: u32, query: u32, data: *mut u8, size: u32, used: &mut u32);
    131 getConstBankAddress(device: u32, grid: u64, bank: u32, address: &mut u64, size: &mut u32);
    132 singleStepWarp(device: u32, sm: u32, warp: u32, lane: u32, steps: u32, flags: u32, moved: &mut u64);
    133 readAllVirtualReturnAddresses(
        device: u32, sm: u32, warp: u32, lane: u32, addresses: *mut u64, room: u32, depth: &mut u32, hidden: &mut u32
    );
    134 getSupportedDebuggerCapabilities(flags: &mut u32);
    135 readSmException(device: u32, sm: u32, code: &mut u32, pc: &mut u64, has_pc: &mut u8);
    137 getGridInfo(device: u32, grid: u64, info: &mut [u8; GRID_INFO_SIZE]);
    141 readWarpResources(device: u32, sm: u32, warp: u32, shared_size_and_registers: &mut [u32; 2]);
    143 readWarpState(device: u32, sm: u32, warp: u32, state: &mut [u8; WARP_STATE_SIZE]);
}

/// Calls a function of the table whose arguments are all values or references, which the types make valid.
macro_rules! call {
    ($api:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: no raw pointer is passed.
        unsafe { $api.$name($($argument),*) }
    };
}

fn check(call: &str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Driver { call: call.into(), code }) }
}

/// The structure that `call` fills in.
fn filled<const SIZE: usize>(call: impl FnOnce(&mut [u8; SIZE]) -> Result<()>) -> Result<Vec<u8>> {
    let mut structure = [0; SIZE];
    call(&mut structure).map(|()| structure.into())
}

/// The driver, loaded into this process for good.
pub(super) struct Api {
    library: &'static Library,
    table: *const *const c_void,
    /// The newest that the driver offers: major, minor and revision.
    pub version: [u32; 3],
    pub revision: Revision,
}

// SAFETY: the table is never written. The one call made from a second thread is explained in `Driver::guarded`.
unsafe impl Sync for Api {}

fn load(name: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers, in a process that exists only to host the driver.
    unsafe { Library::new(name) }.map(|library| &*Box::leak(Box::new(library)))
}

impl Api {
    /// Loads `libcuda`, and introduces this process as the debugger.
    pub fn open(libcuda: &Path) -> Result<Self> {
        let library = load(libcuda).map_err(|error| {
            Error::Setup(format!(
                "the NVIDIA driver cannot be loaded ({error}); install it, or add it to LD_LIBRARY_PATH"
            ))
        })?;
        // The driver would load this by itself, but fails with no explanation when it cannot.
        let engine = "libcudadebugger.so.1";
        load(&libcuda.with_file_name(engine)).or_else(|_| load(Path::new(engine))).map_err(|error| {
            Error::Setup(format!(
                "the NVIDIA driver's debugger library cannot be loaded ({error}); install the driver's \
                 libcudadebugger package, or in a container mount it from the host"
            ))
        })?;
        let foreign = |error| Error::Setup(format!("{error}; this is not an NVIDIA driver with a debugger interface"));
        let (mut version, mut table) = ([0; 3], std::ptr::null());
        // SAFETY: the header declares these functions and variables with these types.
        let revision = unsafe {
            let get_version = library.get::<extern "C" fn(&mut u32, &mut u32, &mut u32) -> u32>(b"cudbgGetAPIVersion");
            let [major, minor, revision] = &mut version;
            check("cudbgGetAPIVersion", get_version.map_err(foreign)?(major, minor, revision))?;
            let agreed = Revision::agree_on(version)?;
            for (name, value) in introduction(std::process::id(), agreed) {
                **library.get::<*mut u32>(name.as_bytes()).map_err(foreign)? = value;
            }
            let [major, minor, revision] = agreed.version;
            let get_api = library.get::<extern "C" fn(u32, u32, u32, &mut *const *const c_void) -> u32>(b"cudbgGetAPI");
            check("cudbgGetAPI", get_api.map_err(foreign)?(major, minor, revision, &mut table))?;
            agreed
        };
        Ok(Self { library, table, version, revision })
    }

    pub fn has(&self, slot: usize) -> bool {
        self.revision.has_slot(slot)
    }

    pub fn start_without_gpu(&self, variable: &str, is_set: bool) -> Result<()> {
        // SAFETY: the worker's only other thread never reads the environment, and `cuda.h` gives `cuInit` this type.
        unsafe {
            std::env::set_var("CUDA_VISIBLE_DEVICES", "");
            if is_set {
                std::env::set_var(variable, "1")
            } else {
                std::env::remove_var(variable)
            }
            let init = self.library.get::<extern "C" fn(u32) -> u32>(b"cuInit");
            // It fails, as it should.
            init.map_err(|error| Error::Setup(error.to_string()))?(0);
        }
        Ok(())
    }

    /// Connects to the program. From now on each event writes a byte to `event_pipe`.
    pub fn start(&self, event_pipe: &'static File) -> Result<()> {
        extern "C" fn announce_event(mut event_pipe: &'static File) {
            CALLBACKS.fetch_add(1, Ordering::SeqCst);
            // The pipe is full only when the stub has been rung already.
            let _ = event_pipe.write(&[0]);
        }
        const DEFER: u32 = 1;
        call!(self.initialize())?;
        call!(self.setNotifyNewEventCallback31(announce_event, event_pipe))?;
        // Otherwise every launch waits for an acknowledgement.
        call!(self.setKernelLaunchNotificationMode(DEFER))
    }

    /// Whether the driver suspends the devices at a breakpoint or an exception, and sends an event. Otherwise it only
    /// calls back.
    pub fn announces_stops(&self) -> Result<bool> {
        const SUSPEND_EVENTS: u32 = 2;
        let mut supported = 0;
        if self.has(slot::getSupportedDebuggerCapabilities) {
            call!(self.getSupportedDebuggerCapabilities(&mut supported))?;
        }
        Ok(supported & SUSPEND_EVENTS != 0)
    }

    pub fn take_callback_count(&self) -> usize {
        CALLBACKS.swap(0, Ordering::SeqCst)
    }

    pub fn finish(&self) -> Result<()> {
        call!(self.finalize())
    }

    pub fn prepare_detach(&self, resume_flag: u32) -> Result<()> {
        call!(self.requestCleanupOnDetach(resume_flag))
    }

    pub fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        call!(self.getNumDevices(&mut count)).map(|()| count)
    }

    pub fn sm_count(&self, device: u32) -> Result<u32> {
        let mut count = 0;
        call!(self.getNumSMs(device, &mut count)).map(|()| count)
    }

    pub fn hardware(&self, device: u32) -> Result<Hardware> {
        let (mut name, mut architecture, sms, mut warps_per_sm) = ([0; 256], [0; 256], self.sm_count(device)?, 0);
        // SAFETY: both buffers have the stated size.
        unsafe {
            self.getDeviceName(device, name.as_mut_ptr(), 256)?;
            self.getSmType(device, architecture.as_mut_ptr(), 256)?;
        }
        call!(self.getNumWarps(device, &mut warps_per_sm))?;
        let (name, architecture) = (Record(&name).text(0), Record(&architecture).text(0));
        Ok(Hardware { name, architecture, sms, warps_per_sm })
    }

    pub fn next_event(&self, synchronous: bool) -> Result<Option<[u8; EVENT_SIZE]>> {
        let mut event = [0; EVENT_SIZE];
        match call!(self.getNextEvent((!synchronous).into(), &mut event)) {
            Err(Error::Driver { code: code::NO_EVENT_AVAILABLE, .. }) => Ok(None),
            result => result.map(|()| Some(event)),
        }
    }

    pub fn acknowledge(&self) -> Result<()> {
        call!(self.acknowledgeSyncEvents())
    }

    pub fn image(&self, module: ModuleId, relocated: bool, size: u64) -> Result<Vec<u8>> {
        let mut image = vec![0; size as usize];
        // SAFETY: the buffer has the stated size.
        unsafe { self.getElfImageByHandle(module.device, module.handle, relocated.into(), image.as_mut_ptr(), size) }?;
        Ok(image)
    }

    /// Section indices and addresses, in the order of loading. Before 545 the list may also have earlier entries.
    pub fn loaded_functions(&self, module: ModuleId, first: u32, count: u32) -> Result<Vec<(u32, u64)>> {
        let (ModuleId { device, handle }, can_skip) = (module, self.has(slot::getLoadedFunctionInfo));
        let count = if can_skip { count } else { first + count };
        let mut pairs = vec![[0; 2]; count as usize];
        // SAFETY: the buffer has `count` entries.
        unsafe {
            if can_skip {
                self.getLoadedFunctionInfo(device, handle, pairs.as_mut_ptr(), first, count)
            } else {
                self.getLoadedFunctionInfo118(device, handle, pairs.as_mut_ptr(), count)
            }
        }?;
        Ok(pairs.into_iter().map(|[section, address]| (section as u32, address)).collect())
    }

    pub fn suspend(&self, device: u32) -> Result<()> {
        match call!(self.suspendDevice(device)) {
            Err(Error::Driver { code: code::SUSPENDED_DEVICE, .. }) => Ok(()),
            result => result,
        }
    }

    pub fn resume(&self, device: u32) -> Result<()> {
        match call!(self.resumeDevice(device)) {
            Err(Error::Driver { code: code::RUNNING_DEVICE, .. }) => Ok(()),
            result => result,
        }
    }

    pub fn set_breakpoint(&self, device: u32, address: u64) -> Result<()> {
        call!(self.setBreakpoint(device, address))
    }

    pub fn unset_breakpoint(&self, device: u32, address: u64) -> Result<()> {
        call!(self.unsetBreakpoint(device, address))
    }

    /// Returns the mask of the SM's warps that moved.
    pub fn step(&self, Slot { device, sm, warp }: Slot) -> Result<u64> {
        const ANY_LANE: u32 = !0;
        const NO_STEP_OVER_WARP_BARRIERS: u32 = 1;
        let mut moved = 0;
        if self.has(slot::singleStepWarp) {
            call!(self.singleStepWarp(device, sm, warp, ANY_LANE, 1, NO_STEP_OVER_WARP_BARRIERS, &mut moved))?;
        } else {
            call!(self.singleStepWarp65(device, sm, warp, 1, &mut moved))?;
        }
        Ok(moved)
    }

    pub fn run_until(&self, device: u32, sm: u32, mask: u64, pc: u64) -> Result<()> {
        call!(self.resumeWarpsUntilPC(device, sm, mask, pc))
    }

    /// The sizes of the records in the stream, and the stream.
    pub fn device_info(&self, device: u32) -> Result<([u8; DEVICE_INFO_SIZES_SIZE], Vec<u8>)> {
        const FULL: u32 = 0;
        let (mut sizes, mut used) = ([0; DEVICE_INFO_SIZES_SIZE], 0);
        call!(self.getDeviceInfoSizes(device, &mut sizes))?;
        let size = Record(&sizes).u32(0);
        let mut stream = vec![0; size as usize];
        // SAFETY: the buffer has the stated size.
        unsafe { self.getDeviceInfo(device, FULL, stream.as_mut_ptr(), size, &mut used) }?;
        stream.truncate(used as usize);
        Ok((sizes, stream))
    }

    /// The masks of an SM's valid warps and of its trapped ones.
    pub fn warp_masks(&self, device: u32, sm: u32) -> Result<(u64, u64)> {
        let (mut valid, mut trapped) = (0, 0);
        call!(self.readValidWarps(device, sm, &mut valid))?;
        call!(self.readBrokenWarps(device, sm, &mut trapped))?;
        Ok((valid, trapped))
    }

    pub fn warp_state(&self, Slot { device, sm, warp }: Slot) -> Result<Vec<u8>> {
        if self.has(slot::readWarpState) {
            filled(|state| call!(self.readWarpState(device, sm, warp, state)))
        } else {
            filled(|state| call!(self.readWarpState120(device, sm, warp, state)))
        }
    }

    /// It has a bit for each SM that has had an exception.
    pub fn faulted_sm_mask(&self, device: u32) -> Result<Vec<u64>> {
        let mut mask = vec![0; self.sm_count(device)?.div_ceil(u64::BITS) as usize];
        // SAFETY: the buffer has the stated number of words.
        unsafe { self.readDeviceExceptionState(device, mask.as_mut_ptr(), mask.len() as u32) }?;
        Ok(mask)
    }

    pub fn sm_exception(&self, device: u32, sm: u32) -> Result<Exception> {
        let (mut code, mut pc, mut has_pc) = (0, 0, 0);
        call!(self.readSmException(device, sm, &mut code, &mut pc, &mut has_pc))?;
        Ok(Exception { code, pc: (has_pc != 0).then_some(pc) })
    }

    pub fn grid_info(&self, device: u32, grid: u64) -> Result<Vec<u8>> {
        if self.has(slot::getGridInfo) {
            filled(|info| call!(self.getGridInfo(device, grid, info)))
        } else {
            filled(|info| call!(self.getGridInfo120(device, grid, info)))
        }
    }

    pub fn constant_bank(&self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.revision.require(slot::getConstBankAddress, "finding a constant bank")?;
        let (mut address, mut size) = (0, 0);
        call!(self.getConstBankAddress(device, grid, bank, &mut address, &mut size))?;
        Ok(address..address + u64::from(size))
    }

    /// The bytes of shared memory, and the number of general registers.
    pub fn resources(&self, Slot { device, sm, warp }: Slot) -> Result<[u32; 2]> {
        let mut resources = [0; 2];
        call!(self.readWarpResources(device, sm, warp, &mut resources)).map(|()| resources)
    }

    pub fn write_dump(&self, path: &Path, is_light: bool) -> Result<()> {
        // Earlier drivers know no flag for constant banks.
        let all_memory = if self.has(slot::readWarpState) { 0x2f } else { 0xf };
        let path = CString::new(path.as_os_str().as_encoded_bytes()).map_err(|error| Error::Dump(error.to_string()))?;
        // SAFETY: the string ends with a NUL, and outlives the call.
        unsafe { self.generateCoredump(path.as_ptr(), if is_light { all_memory } else { 0 }) }
    }

    pub fn return_addresses(&self, Slot { device, sm, warp }: Slot, lane: u32) -> Result<Vec<u64>> {
        let (mut addresses, mut depth) = (vec![0; MAX_CALL_DEPTH], 0);
        if !self.has(slot::readAllVirtualReturnAddresses) {
            call!(self.readCallDepth(device, sm, warp, lane, &mut depth))?;
            addresses.truncate(depth as usize);
            for (level, address) in (0..).zip(&mut addresses) {
                call!(self.readVirtualReturnAddress(device, sm, warp, lane, level, address))?;
            }
            return Ok(addresses);
        }
        let (buffer, room) = (addresses.as_mut_ptr(), MAX_CALL_DEPTH as u32);
        // SAFETY: the buffer has `room` entries.
        unsafe { self.readAllVirtualReturnAddresses(device, sm, warp, lane, buffer, room, &mut depth, &mut 0) }?;
        addresses.truncate(depth as usize);
        Ok(addresses)
    }

    fn register_count(&self, at @ Slot { device, sm, warp }: Slot, lane: u32) -> Result<u32> {
        /// A warp is given registers in multiples of this.
        const GRANULE: u32 = 8;
        if self.has(slot::readWarpResources) {
            return Ok(self.resources(at)?[1]);
        }
        let mut most = 0;
        call!(self.getNumRegisters(device, &mut most))?;
        // SAFETY: the buffer has room for one register.
        let exists = |index| unsafe { self.readRegisterRange(device, sm, warp, lane, index, 1, &mut 0) }.is_ok();
        let counts: Vec<u32> = (1..=most.div_ceil(GRANULE)).map(|granules| most.min(granules * GRANULE)).collect();
        let readable = counts.partition_point(|count| exists(count - 1));
        // If none can be read, the caller's own read brings the driver's reason.
        Ok(counts[..readable].last().copied().unwrap_or(GRANULE))
    }

    pub fn registers(&self, Slot { device, sm, warp }: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let mut count = PREDICATES as u32;
        match bank {
            Bank::General => count = self.register_count(Slot { device, sm, warp }, lane)?,
            Bank::Uniform => call!(self.getNumUniformRegisters(device, &mut count))?,
            Bank::Predicate | Bank::UniformPredicate => {}
        }
        let mut values = vec![0; count as usize];
        let buffer = values.as_mut_ptr();
        // SAFETY: the buffer has `count` entries.
        unsafe {
            match bank {
                Bank::General => self.readRegisterRange(device, sm, warp, lane, 0, count, buffer),
                Bank::Predicate => self.readPredicates(device, sm, warp, lane, count, buffer),
                Bank::Uniform => self.readUniformRegisterRange(device, sm, warp, 0, count, buffer),
                Bank::UniformPredicate => self.readUniformPredicates(device, sm, warp, count, buffer),
            }
        }?;
        Ok(values)
    }

    pub fn write_register(&self, slot: Slot, lane: u32, bank: Bank, index: u32, value: u32) -> Result<()> {
        let Slot { device, sm, warp } = slot;
        match bank {
            Bank::General => call!(self.writeRegister(device, sm, warp, lane, index, value)),
            Bank::Uniform => call!(self.writeUniformRegister(device, sm, warp, index, value)),
            Bank::Predicate | Bank::UniformPredicate => {
                let mut values = self.registers(slot, lane, bank)?;
                *values.get_mut(index as usize).ok_or_else(|| Error::unavailable("that predicate"))? =
                    (value != 0).into();
                let (count, buffer) = (values.len() as u32, values.as_ptr());
                // SAFETY: the buffer has `count` entries.
                unsafe {
                    match bank {
                        Bank::Predicate => self.writePredicates(device, sm, warp, lane, count, buffer),
                        _ => self.writeUniformPredicates(device, sm, warp, count, buffer),
                    }
                }
            }
        }
    }

    pub fn read(&self, space: Space, address: u64, size: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        let data = bytes.as_mut_ptr();
        // SAFETY: the buffer has the stated size.
        unsafe {
            match space {
                Space::Global => self.readGlobalMemory(address, data, size),
                Space::Generic(at, lane) => {
                    self.readGenericMemory(at.device, at.sm, at.warp, lane, address, data, size)
                }
                Space::Local(at, lane) => self.readLocalMemory(at.device, at.sm, at.warp, lane, address, data, size),
                Space::Shared(at) => self.readSharedMemory(at.device, at.sm, at.warp, address, data, size),
                Space::Parameter(at) => self.readParamMemory(at.device, at.sm, at.warp, address, data, size),
            }
        }?;
        Ok(bytes)
    }

    pub fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        let (data, size) = (bytes.as_ptr(), bytes.len() as u32);
        // SAFETY: the buffer has at least the stated size.
        unsafe {
            match space {
                Space::Global => self.writeGlobalMemory(address, data, size),
                Space::Generic(at, lane) => {
                    self.writeGenericMemory(at.device, at.sm, at.warp, lane, address, data, size)
                }
                Space::Local(at, lane) => self.writeLocalMemory(at.device, at.sm, at.warp, lane, address, data, size),
                Space::Shared(at) => self.writeSharedMemory(at.device, at.sm, at.warp, address, data, size),
                Space::Parameter(at) => self.writeParamMemory(at.device, at.sm, at.warp, address, data, size),
            }
        }
    }
}
