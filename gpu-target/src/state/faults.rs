//! Exceptions, failed assertions and traps: the one that has happened, and whether the client knows.

use cuda_code::ids::DeviceAddress;
use cuda_code::sass::Region;

use crate::checks::program::CheckedProgram;
use crate::device::types::{Exception, Space, Warp, WarpId};
use crate::findings::{CheckFinding, CheckKind};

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

/// One lane's use of memory. The region is never [`Region::Generic`] where the places of shared and local memory are
/// known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct LaneAccess {
    pub lane: u32,
    pub region: Region,
    pub address: u64,
}

impl LaneAccess {
    pub(crate) fn space(&self, warp: &Warp) -> Space {
        match self.region {
            Region::Global => Space::Global,
            Region::Generic => Space::Generic(warp.slot, self.lane),
            Region::Shared => Space::Shared(warp.slot),
            Region::Local => Space::Local(warp.slot, self.lane),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    /// The warp at fault, unless it has exited.
    pub warp: Option<WarpId>,
    pub device: u32,
    /// The real address of the instruction that caused it, if that is known.
    pub pc: Option<u64>,
    pub name: String,
    pub kind: FaultKind,
    /// A check has stopped the warp before its instruction.
    pub is_of_check: bool,
    /// The driver's number for the exception. A trap has none.
    code: Option<u32>,
}

impl Fault {
    pub(super) fn of_exception(warp: Option<WarpId>, device: u32, exception: Exception) -> Self {
        let (name, kind) = classify(exception.code);
        Self {
            warp,
            device,
            pc: exception.pc.filter(|&pc| pc != 0),
            name,
            kind,
            is_of_check: false,
            code: Some(exception.code),
        }
    }

    pub(super) fn of_trap(warp: WarpId, pc: u64) -> Self {
        let name = "Warp Trap".into();
        Self {
            warp: Some(warp),
            device: warp.device,
            pc: Some(pc),
            name,
            kind: FaultKind::Trap,
            is_of_check: false,
            code: None,
        }
    }

    pub(super) fn of_check(warp: &Warp, kind: CheckKind) -> Self {
        Self { name: kind.title().into(), is_of_check: true, ..Self::of_trap(warp.id, warp.active_pc()) }
    }

    /// Whether the address at fault is in shared or local memory.
    pub fn is_outside_own_memory(&self) -> bool {
        matches!(self.code, Some(4 | 5 | 17 | 18 | 34))
    }

    pub fn is_illegal_instruction(&self) -> bool {
        matches!(self.code, Some(4 | 27))
    }

    /// Whether the driver itself says that a thread's stack was too small.
    pub fn is_named_stack_overflow(&self) -> bool {
        matches!(self.code, Some(2 | 33 | 35))
    }

    /// Whether the program raised it on purpose. The warp then stops at once, and no access is to blame.
    pub fn is_deliberate(&self) -> bool {
        matches!(self.kind, FaultKind::Assertion | FaultKind::Trap)
    }

    /// Qualifies an address with the fault's device.
    pub fn at(&self, address: u64) -> DeviceAddress {
        DeviceAddress { device: self.device, address }
    }
}

/// Gives the driver's number for an exception a name and a kind.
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
        31 => ("Invalid Arrival at an mbarrier", BadInstruction),
        32 => ("Uncorrectable Error in a Cluster Access", BadAddress),
        33 => ("Warp API Stack Overflow", BadAddress),
        36 => ("Tensor Copy Syscall Error", BadInstruction),
        Exception::UNKNOWN => ("Unknown Exception", BadInstruction),
        _ => return (format!("Unknown Exception {code}"), BadInstruction),
    };
    (name.into(), kind)
}

/// Bad addresses that were seen just before a warp used them.
#[derive(Debug)]
struct Foreseen {
    warp: WarpId,
    pc: u64,
    accesses: Vec<LaneAccess>,
}

#[derive(Debug, Default)]
enum Status {
    #[default]
    NoFault,
    Unreported(Fault),
    Reported(Fault),
}

/// Where to learn of the finding that has stopped a kernel.
#[derive(Debug, Clone)]
pub(crate) enum CheckSource {
    Live(CheckedProgram),
    Saved(Box<CheckFinding>),
}

/// Only the first fault counts, because the program cannot go on after one.
#[derive(Debug, Default)]
pub(crate) struct Faults {
    status: Status,
    foreseen: Option<Foreseen>,
    checks: Option<CheckSource>,
}

impl Faults {
    /// No fault, in the same checked program.
    pub(super) fn successor(&self) -> Self {
        Self { checks: self.checks.clone(), ..Self::default() }
    }

    pub fn set_check_source(&mut self, source: CheckSource) {
        self.checks = Some(source);
    }

    pub fn checked_program(&self) -> Option<&CheckedProgram> {
        if let Some(CheckSource::Live(program)) = &self.checks { Some(program) } else { None }
    }

    pub fn has_saved_finding(&self) -> bool {
        matches!(self.checks, Some(CheckSource::Saved(_)))
    }

    /// The finding that a warp has trapped for, or is about to.
    pub fn check_finding(&self) -> Option<CheckFinding> {
        match self.checks.as_ref()? {
            CheckSource::Live(program) => program.stopping_finding(),
            CheckSource::Saved(finding) => Some(*finding.clone()),
        }
    }

    pub fn current(&self) -> Option<&Fault> {
        match &self.status {
            Status::NoFault => None,
            Status::Unreported(fault) | Status::Reported(fault) => Some(fault),
        }
    }

    /// The fault, if the client has been told of it.
    pub fn reported(&self) -> Option<&Fault> {
        self.current().filter(|_| matches!(self.status, Status::Reported(_)))
    }

    /// Returns a fault that the client has not been told of. The caller must tell it.
    pub fn take_unreported(&mut self) -> Option<Fault> {
        let Status::Unreported(fault) = &self.status else { return None };
        let fault = fault.clone();
        self.status = Status::Reported(fault.clone());
        Some(fault)
    }

    pub(super) fn note(&mut self, fault: Fault) {
        if matches!(self.status, Status::NoFault) {
            self.status = Status::Unreported(fault);
        }
    }

    /// Forgets the fault, since a recording can go back to before it.
    pub(super) fn forget(&mut self) {
        self.status = Status::NoFault;
    }

    /// Names the instruction at fault, if the driver has not and `warp` is the one at fault.
    pub fn suggest_pc(&mut self, warp: WarpId, pc: u64) {
        if let Status::Unreported(fault) | Status::Reported(fault) = &mut self.status
            && fault.warp == Some(warp)
        {
            fault.pc.get_or_insert(pc);
        }
    }

    /// Notes the bad addresses that a warp's next instruction will use.
    pub fn foresee(&mut self, warp: &Warp, accesses: Vec<LaneAccess>) {
        self.foreseen = Some(Foreseen { warp: warp.id, pc: warp.active_pc(), accesses });
    }

    /// The bad addresses behind the fault, if they were seen before their use.
    pub fn foreseen_accesses(&self) -> Option<&[LaneAccess]> {
        let (fault, foreseen) = (self.current()?, self.foreseen.as_ref()?);
        let is_same = fault.warp.is_none_or(|warp| warp == foreseen.warp) && fault.pc == Some(foreseen.pc);
        is_same.then_some(&foreseen.accesses)
    }
}
