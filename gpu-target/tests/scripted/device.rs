//! A device with one block of warps, whose lanes never diverge. It keeps a list of the calls that control it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gpu_target::cubin::Outline;
use gpu_target::device::{
    Bank, Device, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId,
};
use gpu_target::{Dim3, Error, Result};

use crate::cubin::{Op, SECTION, assemble};

/// The real address of the first instruction.
const CODE: u64 = 0x7000_0000_0000;
/// The start of the one page of global memory. Unless a test says otherwise, each thread stores to its own word of it.
pub const MEMORY: u64 = 0x7100_0000_0000;
/// A warp that has executed this many instructions in one run is left where it is.
const LONGEST_RUN: usize = 100;
const WARP_ILLEGAL_ADDRESS: u32 = 14;

/// A call that controls the device. Warps are given by their number in the block, and code by an instruction's index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Call {
    Halt,
    Resume,
    SetBreakpoints(Vec<usize>),
    Step(u32),
    RunUntil(Vec<u32>, usize),
}

#[derive(Debug, Default, Clone, Copy)]
struct WarpState {
    next: usize,
    count: u32,
    is_below: bool,
    has_exited: bool,
    trapped: bool,
    exception: Option<Exception>,
}

/// What a test can set up and look at.
#[derive(Default)]
pub struct Script {
    pub calls: Vec<Call>,
    /// The threads that store somewhere other than their own word.
    pub stray_stores: HashMap<u32, u64>,
    /// Reads of memory fail as if the driver had died.
    pub loses_reads: bool,
    /// Requests for the resident warps fail as if the driver had died.
    pub loses_warps: bool,
    /// The driver refuses to change its breakpoints.
    pub refuses_breakpoints: bool,
    /// Each count is off by so much, as if the hardware differed from the model.
    pub miscount: u32,
    /// A run of several warps ends when the first arrives. The others have then made so many steps.
    pub steps_of_late_warps: Option<usize>,
    program: Vec<Op>,
    warps: Vec<WarpState>,
    breakpoints: Vec<usize>,
    memory: Vec<u8>,
    events: Vec<Event>,
}

fn address_of(index: usize) -> u64 {
    CODE + 16 * index as u64
}

fn index_of(address: u64) -> usize {
    ((address - CODE) / 16) as usize
}

impl Script {
    /// There is one warp for each of `starts`, which says where in the program it is.
    pub fn new(program: &[Op], starts: &[usize]) -> Self {
        let warps = starts.iter().map(|&next| WarpState { next, ..Default::default() }).collect();
        Self { program: program.into(), warps, memory: vec![0; 4096], ..Self::default() }
    }

    /// Loads the program. Each `handle` has a cubin of its own.
    pub fn load(&mut self, handle: u64) {
        let (module, outline) =
            (ModuleId { device: 0, handle }, Outline::parse(&assemble(&self.program, handle)).unwrap());
        self.events.extend([Event::ModuleLoaded(module, outline), Event::CodePlaced(module, vec![(SECTION, CODE)])]);
    }

    pub fn unload(&mut self, handle: u64) {
        self.events.push(Event::ModuleUnloaded(ModuleId { device: 0, handle }));
    }

    /// Where each warp is, unless it has exited.
    pub fn positions(&self) -> Vec<Option<usize>> {
        self.warps.iter().map(|warp| (!warp.has_exited).then_some(warp.next)).collect()
    }

    fn store_address(&self, thread: u32) -> u64 {
        self.stray_stores.get(&thread).copied().unwrap_or(MEMORY + 4 * u64::from(thread))
    }

    fn memory_at(&mut self, address: u64, length: usize) -> Option<&mut [u8]> {
        self.memory.get_mut(address.checked_sub(MEMORY)? as usize..)?.get_mut(..length)
    }

    fn execute(&mut self, number: usize) {
        let WarpState { next: index, count, is_below, .. } = self.warps[number];
        let mut after = WarpState { next: index + 1, count, is_below, ..WarpState::default() };
        match self.program[index] {
            Op::Nop | Op::Barrier | Op::BarrierOfTwoWarps => {}
            Op::Branch(target) => after.next = target,
            Op::Count => after.count += 1 + self.miscount,
            Op::CompareCount(limit) => after.is_below = count < limit,
            Op::BranchIfBelow(target) => after.next = if is_below { target } else { index + 1 },
            Op::Trap => after.trapped = true,
            Op::Exit => after.has_exited = true,
            Op::Store => {
                for thread in 32 * number as u32..32 * (number as u32 + 1) {
                    match self.memory_at(self.store_address(thread), 4) {
                        Some(word) => word.copy_from_slice(&thread.to_le_bytes()),
                        None => {
                            after.exception =
                                Some(Exception { code: WARP_ILLEGAL_ADDRESS, pc: Some(address_of(index)) })
                        }
                    }
                }
            }
        }
        self.warps[number] = after;
    }

    /// Returns whether the warp stopped by itself.
    fn run(&mut self, number: usize, until: Option<usize>) -> bool {
        for _ in 0..LONGEST_RUN {
            if self.warps[number].has_exited {
                return true;
            }
            self.execute(number);
            let warp = &mut self.warps[number];
            warp.trapped |= !warp.has_exited && self.breakpoints.contains(&warp.next);
            if warp.trapped || warp.exception.is_some() || Some(warp.next) == until {
                return true;
            }
        }
        false
    }
}

/// The test keeps a clone, to reach the script after the device has been connected.
#[derive(Clone)]
pub struct Scripted(pub Rc<RefCell<Script>>);

impl Device for Scripted {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Ok(vec![Hardware { name: "Scripted".into(), architecture: "sm_90".into(), sms: 1, warps_per_sm: 64 }])
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        Ok(std::mem::take(&mut self.0.borrow_mut().events))
    }

    fn image(&mut self, module: ModuleId, _relocated: bool) -> Result<Vec<u8>> {
        Ok(assemble(&self.0.borrow().program, module.handle))
    }

    fn residents(&mut self) -> Result<Residents> {
        let script = self.0.borrow();
        if script.loses_warps {
            return Err(Error::Lost("scripted".into()));
        }
        let live = (0..).zip(&script.warps).filter(|(_, state)| !state.has_exited);
        let warps = live.map(|(rank, state)| Warp {
            id: WarpId { device: 0, grid: 1, block: Dim3::default(), rank },
            slot: Slot { device: 0, sm: 0, warp: rank },
            valid: !0,
            active: !0,
            trapped: state.trapped,
            pcs: vec![address_of(state.next)],
            exception: state.exception,
        });
        Ok(Residents { warps: warps.collect(), exceptions: Vec::new() })
    }

    fn grid(&mut self, _device: u32, _grid: u64) -> Result<Grid> {
        let (grid_dim, block_dim) = (Dim3::new(1, 1, 1), Dim3::new(32 * self.0.borrow().warps.len() as u32, 1, 1));
        Ok(Grid {
            entry: CODE,
            grid_dim,
            block_dim,
            cluster_dim: Dim3::default(),
            context: 0,
            apertures: None,
            dynamic_shared: None,
        })
    }

    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let (script, thread) = (self.0.borrow(), 32 * slot.warp + lane);
        let (address, state) = (script.store_address(thread), script.warps[slot.warp as usize]);
        Ok(match bank {
            Bank::General => vec![state.count, 0, address as u32, (address >> 32) as u32, 0, thread],
            Bank::Predicate => vec![state.is_below.into()],
            Bank::Uniform | Bank::UniformPredicate => Vec::new(),
        })
    }

    fn return_addresses(&mut self, _slot: Slot, _lane: u32) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    fn read(&mut self, _space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut script = self.0.borrow_mut();
        if script.loses_reads {
            return Err(Error::Lost("scripted".into()));
        }
        script.memory_at(address, length).map(|bytes| bytes.to_vec()).ok_or(Error::Unavailable("that memory".into()))
    }

    fn halt(&mut self) -> Result<()> {
        self.0.borrow_mut().calls.push(Call::Halt);
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        let mut script = self.0.borrow_mut();
        script.calls.push(Call::Resume);
        for number in 0..script.warps.len() {
            script.run(number, None);
        }
        if script.warps.iter().any(|warp| warp.trapped || warp.exception.is_some()) {
            script.events.push(Event::Halted);
        }
        Ok(())
    }

    fn set_breakpoints(&mut self, breakpoints: &[(u32, u64)]) -> Result<()> {
        let mut script = self.0.borrow_mut();
        if script.refuses_breakpoints {
            return Err(Error::Driver { call: "unsetBreakpoint".into(), code: 8 });
        }
        let indices: Vec<usize> = breakpoints.iter().map(|&(_, address)| index_of(address)).collect();
        script.calls.push(Call::SetBreakpoints(indices.clone()));
        script.breakpoints = indices;
        Ok(())
    }

    /// A step over a barrier takes along the other warps that wait at it.
    fn step(&mut self, slot: Slot) -> Result<bool> {
        let mut script = self.0.borrow_mut();
        script.calls.push(Call::Step(slot.warp));
        let (own, index) = (slot.warp as usize, script.warps[slot.warp as usize].next);
        let moves = |&number: &usize| {
            number == own || (script.program[index] == Op::Barrier && script.warps[number].next == index)
        };
        let movers: Vec<usize> = (0..script.warps.len()).filter(moves).collect();
        movers.iter().for_each(|&number| script.execute(number));
        Ok(movers.len() > 1)
    }

    fn run_until(&mut self, slots: &[Slot], pc: u64, _may_spin: bool) -> Result<bool> {
        let mut script = self.0.borrow_mut();
        script.calls.push(Call::RunUntil(slots.iter().map(|slot| slot.warp).collect(), index_of(pc)));
        let (runners, late) = slots.split_at(if script.steps_of_late_warps.is_some() { 1 } else { slots.len() });
        for slot in late {
            for _ in 0..script.steps_of_late_warps.unwrap_or(0) {
                script.execute(slot.warp as usize);
            }
        }
        let stopped: Vec<bool> =
            runners.iter().map(|slot| script.run(slot.warp as usize, Some(index_of(pc)))).collect();
        Ok(!stopped.contains(&false))
    }
}
