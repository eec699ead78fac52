//! Exceptions, failed assertions and traps: noticing them, and saying what happened.

use super::accesses::Touch;
use super::frames::Frame;
use super::{Gpu, Handle, Stop, Viewpoint};
use crate::Result;
use crate::device::{Exception, Warp, WarpId};
use crate::image::Code;
use cuda_code::ids::has_lane;
use cuda_code::sass::{Access, Effect, Flow, INSTRUCTION_SIZE, Region};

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
    pub warp: Option<WarpId>,
    pub device: u32,
    /// The instruction that caused it.
    pub pc: Option<u64>,
    pub name: String,
    pub kind: FaultKind,
    pub reported: bool,
}

/// Which lanes caused a memory fault.
#[derive(Debug, Clone)]
pub enum Culprits {
    /// Their addresses were checked just before the instruction.
    Seen(Access, Vec<Touch>),
    /// Worked out afterwards, from the instructions before it and the registers that are left.
    Inferred(Access, Vec<Touch>),
    /// With the reason.
    Unknown(String),
}

impl Culprits {
    /// The lanes with their addresses, as far as they are known.
    pub fn touches(&self) -> &[Touch] {
        match self {
            Self::Seen(_, touches) | Self::Inferred(_, touches) => touches,
            Self::Unknown(_) => &[],
        }
    }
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
            Some(warp) => {
                let culprit = self.culprits().and_then(|found| Some(found.touches().first()?.lane));
                Some(
                    self.stop_in(warp.id, culprit.filter(|&lane| has_lane(warp.valid, lane)).unwrap_or(warp.leader()))?,
                )
            }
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

    /// `None` unless a load, store or atomic has faulted.
    pub fn culprits(&mut self) -> Option<Culprits> {
        let fault = self.fault.clone().filter(|fault| !matches!(fault.kind, FaultKind::Assertion | FaultKind::Trap))?;
        let then = self.code_at(fault.device, fault.pc?)?;
        let access = then.instruction()?.access()?;
        if let Some((_, _, touches)) = self
            .own_stops
            .suspect
            .clone()
            .filter(|(id, pc, _)| fault.warp.is_none_or(|own| own == *id) && fault.pc == Some(*pc))
        {
            return Some(Culprits::Seen(access, touches));
        }
        let unknown = |reason: &str| Some(Culprits::Unknown(reason.into()));
        let Some(warp) = fault.warp.and_then(|id| self.find(id).ok()?) else { return unknown("the warp has exited") };
        let touches = match self.past_touches(&warp, &then)? {
            Ok(touches) => touches,
            Err(reason) => return unknown(&reason),
        };
        let mut bad = self.bad_touches(&warp, touches, access.size);
        if fault.kind == FaultKind::Misaligned {
            bad.retain(|touch| touch.address % u64::from(access.size) != 0);
        } else if !self.device.holds_memory() && self.device.replay().is_none() {
            return unknown("a light dump does not say which memory exists");
        }
        if bad.is_empty() { unknown("every lane's address looks valid") } else { Some(Culprits::Inferred(access, bad)) }
    }

    fn describe_culprits(&mut self, culprits: &Culprits, warp: Option<&Warp>) -> String {
        let (access, touches, note) = match culprits {
            Culprits::Seen(access, touches) => (access, touches, ""),
            Culprits::Inferred(access, touches) => (access, touches, " (inferred)"),
            Culprits::Unknown(reason) => {
                return format!("The lane is unknown: {reason}. `autostep` on that line finds it.\n");
            }
        };
        let Touch { lane, region, address } = touches[0];
        let thread = warp.and_then(|warp| Some(format!(", thread {},", warp.thread(lane, &self.grid(warp.id).ok()?))));
        let verb = match access.effect {
            Effect::Load => "loaded",
            Effect::Store => "stored",
            Effect::Atomic => "updated",
        };
        let space = match region {
            Region::Shared => "shared address ",
            Region::Local => "local address ",
            Region::Global | Region::Generic => "",
        };
        let others = match touches.len() {
            1 => String::new(),
            _ => format!(
                " Other lanes with bad addresses: {}.",
                crate::ranges(touches[1..].iter().map(|touch| touch.lane))
            ),
        };
        format!(
            "Lane {lane}{} {verb} {} bytes at {space}{address:#x}{note}.{others}\n",
            thread.unwrap_or_default(),
            access.size
        )
    }

    /// The PC to show for a lane: its own, unless a fault has stopped it in the driver's patch for an instruction.
    pub(super) fn shown_pc(&mut self, warp: &Warp, lane: u32) -> u64 {
        let at_fault = warp
            .exception
            .and_then(|exception| exception.pc)
            .filter(|_| !self.modules.is_code(warp.id.device, warp.pc(lane)));
        self.stable_address(
            warp.id.device,
            at_fault.filter(|&pc| self.modules.is_code(warp.id.device, pc)).unwrap_or(warp.pc(lane)),
        )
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
            Some(code) => text += &format!(" {} (PC {:#x})\n", code.describe(), code.address()),
            None => text += "; the driver does not know at which instruction\n",
        }
        let culprits = self.culprits();
        text.extend(culprits.as_ref().map(|culprits| self.describe_culprits(culprits, warp.as_ref())));
        match frame {
            Some(_) if matches!(culprits, Some(Culprits::Seen(..))) => {}
            Some(frame) if culprit.is_some() && !self.modules.is_code(fault.device, frame.pc) => {
                text +=
                    "The warp ran on into code with no symbols, so it is shown at the fault, without its variables.\n";
            }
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
