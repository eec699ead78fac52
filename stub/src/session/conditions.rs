//! Testing the client's breakpoint conditions in the lanes of a warp.

use gpu_target::{Client, Gpu, Verdict, Viewpoint};
use protocol_ext::agent::Machine;

use crate::cuda::ClientBreakpoints;
use crate::cuda::registers::GpuRegisters;
use crate::host::arch::{self, FRAME_POINTER};
use crate::transport::Connection;

/// What a moving GPU asks of the client.
pub(super) struct Conditions<'a> {
    breakpoints: &'a ClientBreakpoints,
    registers: &'a GpuRegisters,
    connection: &'a mut Connection,
}

impl<'a> Conditions<'a> {
    pub fn new(
        breakpoints: &'a ClientBreakpoints,
        registers: &'a GpuRegisters,
        connection: &'a mut Connection,
    ) -> Self {
        Self { breakpoints, registers, connection }
    }
}

impl Client for Conditions<'_> {
    fn test(&mut self, gpu: &mut Gpu, view: Viewpoint, address: u64) -> Verdict {
        let Some(point) = self.breakpoints.in_gpu_code(address) else { return Verdict::NotThisWarp };
        let mut lane = Lane { gpu, view, registers: self.registers, depends_on_lane: false };
        match (point.stops(&mut lane), lane.depends_on_lane) {
            (true, _) => Verdict::Stop,
            (false, true) => Verdict::NotThisLane,
            (false, false) => Verdict::NotThisWarp,
        }
    }

    fn interrupted(&mut self) -> bool {
        self.connection.wants_attention()
    }
}

struct Lane<'a> {
    gpu: &'a mut Gpu,
    view: Viewpoint,
    registers: &'a GpuRegisters,
    /// The condition has read something that may differ in another lane, or has printed.
    depends_on_lane: bool,
}

impl Machine for Lane<'_> {
    fn register(&mut self, number: usize) -> Option<Vec<u8>> {
        // The frame pointer serves only to find the windows.
        self.depends_on_lane |= number != FRAME_POINTER;
        // Only gdb sends conditions.
        let number = arch::layout_for_gdb().common_number(number)?;
        self.registers.read(self.gpu, self.view, number).ok().filter(|bytes| !bytes.is_empty())
    }

    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.depends_on_lane |= !gpu_target::is_same_in_every_lane(address);
        self.gpu.read(address, length, Some(self.view)).ok()
    }

    fn print(&mut self, text: &[u8]) {
        self.depends_on_lane = true;
        crate::log::program_output(text);
    }
}
