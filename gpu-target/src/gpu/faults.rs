//! Exceptions, failed assertions and traps: noticing them, and saying what happened.

use super::frames::Frame;
use super::{Gpu, Handle, Stop, Viewpoint};
use crate::Result;
use crate::device::{Exception, Warp, WarpId};
use crate::modules::Code;
use crate::sass::{Flow, INSTRUCTION_SIZE};
use crate::shadow::names;

const ASSERT: u32 = 12;

/// The host signal that a fault most resembles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FaultKind {
    BadAddress,
    Misaligned,
    BadInstruction,
    Assertion,
    Trap,
}

#[derive(Debug, Clone)]
pub(super) struct Fault {
    /// `None` when the warp has exited.
    warp: Option<WarpId>,
    device: u32,
    /// The instruction that caused it.
    pc: Option<u64>,
    name: String,
    pub kind: FaultKind,
    pub reported: bool,
}

fn classify(code: u32) -> (String, FaultKind) {
    use FaultKind::*;
    let (name, kind) = match code {
        1 => ("Lane Illegal Address", BadAddress),
        2 | 35 => ("User Stack Overflow", BadAddress),
        3 | 9 => ("Hardware Stack Overflow", BadAddress),
        4 | 25..=28 => ("Warp Illegal Instruction", BadInstruction),
        5 => ("Warp Out-of-range Address", BadAddress),
        6 => ("Warp Misaligned Address", Misaligned),
        7 => ("Warp Invalid Address Space", BadAddress),
        8 | 23 | 24 => ("Warp Invalid PC", BadInstruction),
        10 => ("Device Illegal Address", BadAddress),
        11 => ("Lane Misaligned Address", Misaligned),
        ASSERT => ("Warp Assert", Assertion),
        13 => ("Lane Syscall Error", BadInstruction),
        14 | 30 => ("Warp Illegal Address", BadAddress),
        15 | 16 => ("Invalid System-wide Atomic", BadAddress),
        17 => ("Cluster Out-of-range Address", BadAddress),
        18 | 34 => ("Cluster Target Block Not Present", BadAddress),
        19 => ("Stack Canary Overwritten", Assertion),
        20 => ("Tensor Memory Access Violation", BadAddress),
        21 => ("Tensor Memory Leak", Assertion),
        22 => ("Call Requires a Newer Driver", BadInstruction),
        29 => ("Warp Invalid Constant Address", BadAddress),
        _ => return (format!("Unknown Exception {code}"), BadInstruction),
    };
    (name.into(), kind)
}

impl Fault {
    fn new(warp: Option<WarpId>, device: u32, exception: Exception) -> Self {
        let (name, kind) = classify(exception.code);
        Self { warp, device, pc: exception.pc.filter(|&pc| pc != 0), name, kind, reported: false }
    }
}

fn describe(code: &Code) -> String {
    let cubin = &code.image.cubin;
    let inlined = cubin.lines.position(code.offset).and_then(|position| position.inside);
    let name = inlined.map(|call| &cubin.lines.calls[call].name).or(code.function().map(|function| &function.name));
    let function = name.map_or("??".into(), |name| names::demangle(name));
    code.source().map_or(format!("in {function}"), |(file, line)| format!("in {function} at {file}:{line}"))
}

impl Gpu {
    /// Notes an exception in any warp, or one left by a warp that has exited.
    pub(super) fn look_for_exceptions(&mut self) -> Result<()> {
        let live =
            self.warps()?.values().find_map(|warp| Some(Fault::new(Some(warp.id), warp.id.device, warp.exception?)));
        let exited = self.snapshot.exceptions.first().map(|&(device, exception)| Fault::new(None, device, exception));
        self.fault = self.fault.take().or(live).or(exited);
        Ok(())
    }

    /// Notes a trap if one is what stopped `warp`, which the caller knows is not at a breakpoint.
    pub(super) fn look_for_trap(&mut self, warp: &Warp) {
        let pc = warp.active_pc().wrapping_sub(INSTRUCTION_SIZE);
        if self.fault.is_none()
            && warp.trapped
            && self.code_at(warp.id.device, pc).and_then(|code| code.flow()) == Some(Flow::Trap)
        {
            let (name, kind) = ("Warp Trap".into(), FaultKind::Trap);
            self.fault =
                Some(Fault { warp: Some(warp.id), device: warp.id.device, pc: Some(pc), name, kind, reported: false });
        }
    }

    /// The stop for a fault that the client has not heard of.
    pub(super) fn report_fault(&mut self) -> Result<Option<Stop>> {
        let Some(fault) = self.fault.as_mut().filter(|fault| !fault.reported) else { return Ok(None) };
        fault.reported = true;
        let (warp, kind, name) = (fault.warp, fault.kind, fault.name.clone());
        let warp = match warp.map(|id| self.find(id)).transpose()?.flatten() {
            Some(warp) => Some(self.stop_in(warp.id, warp.leader())?),
            None => None,
        };
        Ok(Some(Stop::Fault { warp, kind, name }))
    }

    /// Whether a fault has happened. The driver forgets one when it is resumed or detached, and the program would see
    /// success, so the process must not run again.
    pub fn fatal_fault(&self) -> Option<FaultKind> {
        self.fault.as_ref().map(|fault| fault.kind)
    }

    /// The same, once the client has been told of it.
    pub fn reported_fault(&self) -> Option<FaultKind> {
        self.fault.as_ref().filter(|fault| fault.reported).map(|fault| fault.kind)
    }

    /// The name of the fault, if it is in this warp.
    pub fn fault_name(&mut self, warp: Handle) -> Option<String> {
        let id = self.warp(warp).ok()?.id;
        self.fault.as_ref().filter(|fault| fault.warp == Some(id)).map(|fault| fault.name.clone())
    }

    /// The fault's name and place, in a few lines.
    pub fn explain_fault(&mut self) -> Option<String> {
        let fault = self.fault.clone()?;
        let warp = fault.warp.and_then(|id| self.find(id).ok()?);
        // An assertion or a trap stops inside a helper with no source. The place that matters is its caller's.
        let frame = warp.as_ref().map(|warp| Frame::innermost(warp, warp.leader()));
        let callers: Vec<Code> =
            (1..).map_while(|level| self.frame_code(Frame { level, ..frame? }).ok()).take(4).collect();
        let culprit = fault.pc.or(frame.map(|frame| frame.pc)).and_then(|pc| self.code_at(fault.device, pc));
        let is_exact = matches!(fault.kind, FaultKind::Assertion | FaultKind::Trap);
        let with_source =
            culprit.iter().chain(callers.iter().filter(|_| is_exact)).find(|code| code.source().is_some());

        let mut text = format!("CUDA Exception: {}", fault.name);
        match with_source.or(culprit.as_ref()).filter(|_| is_exact || fault.pc.is_some()) {
            Some(code) => text += &format!(" {} (PC {:#x})\n", describe(code), code.address()),
            None => text += "; the driver does not know at which instruction\n",
        }
        match frame {
            None => text += "The warp has exited since, so it has no frames to show.\n",
            Some(frame) if !is_exact && fault.pc.is_some_and(|pc| pc != frame.pc) => {
                text += "The warp ran on before it stopped, so its frames and values are from a later point.\n";
            }
            Some(_) => {}
        }
        Some(text)
    }

    /// The instruction that caused the exception in a warp.
    pub fn error_pc(&mut self, view: Viewpoint) -> Option<u64> {
        let warp = self.warp(view.warp).ok()?;
        let own_fault = self.fault.as_ref().filter(|fault| fault.warp == Some(warp.id));
        let pc = own_fault.map_or(warp.exception.and_then(|exception| exception.pc), |fault| fault.pc)?;
        Some(self.stable_address(warp.id.device, pc))
    }
}
