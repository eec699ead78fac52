//! Register requests, for host threads and warps.

use anyhow::{Context, Result, bail};
use gpu_target::{Gpu, Viewpoint};
use protocol_ext::reply::hex;
use protocol_ext::thread_id::ThreadId;

use super::profile::ClientProfile;
use super::synthetic::Anchor;
use crate::cuda::warp_of;
use crate::host::arch::{FRAME_POINTER, PC, STACK_POINTER};
use crate::target::Debugger;

/// The registers that go with a stop, which save the client from asking for them.
#[derive(Debug, Clone, Copy)]
pub(super) struct KeyRegisters {
    frame_pointer: u64,
    stack_pointer: u64,
    pc: u64,
}

impl KeyRegisters {
    pub fn of(debugger: &mut Debugger, anchor: &Anchor, thread: ThreadId) -> Result<Self> {
        if let Some((gpu, view)) = lane_of(debugger, thread)? {
            let shown = gpu.host_registers(view)?;
            return Ok(Self { frame_pointer: shown.frame_pointer, stack_pointer: shown.stack_pointer, pc: shown.pc });
        }
        let shown = anchor.registers(debugger.tracer_mut(), thread)?;
        Ok(Self { frame_pointer: shown.frame_pointer(), stack_pointer: shown.stack_pointer(), pc: shown.pc() })
    }

    pub fn pc(self) -> u64 {
        self.pc
    }

    pub fn numbered(self) -> Vec<(usize, u64)> {
        vec![(FRAME_POINTER, self.frame_pointer), (STACK_POINTER, self.stack_pointer), (PC, self.pc)]
    }
}

/// Returns `None` for a host thread.
fn lane_of(debugger: &mut Debugger, thread: ThreadId) -> Result<Option<(&mut Gpu, Viewpoint)>> {
    let Some(warp) = warp_of(thread.tid) else { return Ok(None) };
    let gpu = debugger.gpu(thread.pid).context("there is no such warp")?;
    let view = gpu.viewpoint(warp)?;
    Ok(Some((gpu, view)))
}

fn is_gpu_register(profile: &ClientProfile, number: usize) -> bool {
    number >= profile.host_registers().sizes(true).len()
}

fn size_of_register(profile: &ClientProfile, number: usize) -> Option<usize> {
    let host = profile.host_registers();
    host.sizes(true).nth(number).or_else(|| profile.gpu_registers().size(host.common_number(number)?))
}

/// As many of the register's first bytes as have a value in a lane.
fn read_in_lane(profile: &ClientProfile, gpu: &mut Gpu, view: Viewpoint, number: usize) -> Result<Vec<u8>> {
    let Some(common) = profile.host_registers().common_number(number) else { return Ok(Vec::new()) };
    let mut value = profile.gpu_registers().read(gpu, view, common)?;
    if !value.is_empty() {
        value.resize(size_of_register(profile, number).unwrap_or_default(), 0);
    }
    Ok(value)
}

/// The reply to `g`, which has the host's registers only.
pub(super) fn read_all(
    debugger: &mut Debugger,
    profile: &ClientProfile,
    anchor: &Anchor,
    thread: ThreadId,
) -> Result<Vec<u8>> {
    let sizes = profile.host_registers().sizes(profile.dialect().has_read_description);
    let Some((gpu, view)) = lane_of(debugger, thread)? else {
        let general = anchor.registers(debugger.tracer_mut(), thread)?;
        return Ok(hex(profile.host_registers().read_many(thread.tid, &general, 0..sizes.len())?));
    };
    let (mut payload, filler) = (Vec::new(), if profile.quirks().shows_unavailable_as_value { b'0' } else { b'x' });
    for (number, size) in sizes.enumerate() {
        let start = payload.len();
        payload.extend(hex(read_in_lane(profile, gpu, view, number)?));
        payload.resize(start + 2 * size, filler);
    }
    Ok(payload)
}

/// The reply to `p`.
pub(super) fn read_one(
    debugger: &mut Debugger,
    profile: &ClientProfile,
    anchor: &Anchor,
    thread: ThreadId,
    number: usize,
) -> Result<Vec<u8>> {
    let size = size_of_register(profile, number).context("there is no such register")?;
    let value = match lane_of(debugger, thread)? {
        Some((gpu, view)) => read_in_lane(profile, gpu, view, number)?,
        None if is_gpu_register(profile, number) => Vec::new(),
        None => profile.host_registers().read(thread.tid, &anchor.registers(debugger.tracer_mut(), thread)?, number)?,
    };
    match (value.is_empty(), profile.quirks().shows_unavailable_as_value) {
        (false, _) => Ok(hex(value)),
        (true, false) => Ok(b"xx".repeat(size)),
        (true, true) => bail!("this thread has no such register"),
    }
}

/// Sets the registers from `first` on.
pub(super) fn write(
    debugger: &mut Debugger,
    profile: &ClientProfile,
    anchor: &mut Anchor,
    thread: ThreadId,
    first: usize,
    values: &[u8],
) -> Result<()> {
    if let Some((gpu, view)) = lane_of(debugger, thread)? {
        let number = profile.host_registers().common_number(first).context("a warp has no such register")?;
        return profile.gpu_registers().write(gpu, view, number, values);
    }
    anyhow::ensure!(!is_gpu_register(profile, first), "a host thread has no GPU registers; select a warp first");
    let mut registers = anchor.registers(debugger.tracer_mut(), thread)?;
    profile.host_registers().write(thread.tid, &mut registers, first, values)?;
    Ok(anchor.set_registers(debugger.tracer_mut(), thread, registers)?)
}
