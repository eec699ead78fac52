//! Computing one warp's next steps, while the GPU stands still.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use cuda_code::cubin::Patches;
use cuda_code::ids::{Bank, SectionIndex};
use cuda_code::model::{Control, SeenResults, Surroundings, WarpRegisters, Write, execute};
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Input, Instruction, Opcode, Region};

use super::memory::{BlockMemory, MemoryUse};
use super::state::WarpState;
use crate::device::types::{Grid, Warp};
use crate::error::Result;
use crate::inspect::accesses::{access_of_lane, shared_size};
use crate::inspect::inputs::{constant, special_register};
use crate::modules::code::Code;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// One instruction's outcome.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    /// The real PC after it, and then each return address.
    pub stack: Vec<u64>,
    pub writes: Vec<Write>,
    pub memory: MemoryUse,
}

/// A warp as the device has it, and the steps that it will make.
#[derive(Debug, Clone)]
pub(crate) struct Path {
    pub warp: Warp,
    pub steps: Vec<Step>,
}

/// How far a path may go.
pub(super) struct Bounds<'a> {
    pub steps: usize,
    /// Whether it may go round a loop again, to find the loop's end.
    pub follows_loops: bool,
    /// Whether a warp with this PC and these return addresses is in the code that is recorded.
    pub includes: &'a dyn Fn(&mut Machine, &[u64]) -> bool,
}

/// What stays the same throughout a launch.
#[derive(Default)]
pub(super) struct Launch {
    pub seen: SeenResults,
    patches: HashMap<(usize, SectionIndex), Option<Rc<Patches>>>,
    constants: HashMap<(u32, u64, u32), Option<u32>>,
}

impl Launch {
    fn patches(&mut self, machine: &mut Machine, code: &Code, device: u32) -> Option<Rc<Patches>> {
        let section = code.image.cubin.section_at(code.offset)?;
        let parse =
            || Patches::parse(&machine.source().relocated_image(code.number, device).ok()?, section).ok().map(Rc::new);
        self.patches.entry((code.number, section.index)).or_insert_with(parse).clone()
    }
}

/// All that one instruction can see besides registers.
struct View<'a> {
    machine: &'a mut Machine,
    memory: &'a mut BlockMemory,
    constants: &'a mut HashMap<(u32, u64, u32), Option<u32>>,
    limits: &'a Limits<'a>,
    code: (&'a Code, &'a Patches),
    uses: MemoryUse,
    /// The stores of this instruction's earlier lanes.
    stores: Vec<(LaneAccess, Vec<u8>)>,
}

/// What settles the addresses that a warp may use.
struct Limits<'a> {
    warp: &'a Warp,
    grid: Grid,
    /// The image of the kernel, whose constants the launch has.
    image: Option<usize>,
    shared_size: u64,
}

impl View<'_> {
    /// Returns `None` for an access that would fault.
    fn locate(&self, instruction: Instruction, lane: u32, registers: &WarpRegisters) -> Option<LaneAccess> {
        let (access, register) =
            (instruction.access()?, |bank: Bank, index| registers.get(bank, index, lane).ok_or(()));
        let place = access_of_lane(instruction, access, lane, &self.limits.grid, register).ok()??;
        let is_inside =
            place.region != Region::Shared || place.address + u64::from(access.size) <= self.limits.shared_size;
        (is_inside && place.address.is_multiple_of(access.size.into())).then_some(place)
    }
}

impl Surroundings for View<'_> {
    fn input(&mut self, lane: u32, input: Input) -> Option<u32> {
        let (Limits { warp, grid, image, .. }, (code, patches)) = (self.limits, self.code);
        match input {
            Input::Special(number) => special_register(warp, lane, grid, number),
            Input::Constant(bank, offset, size) if *image == Some(code.number) => {
                let read = || constant(self.machine, warp, (&code.image.cubin, patches), (bank, offset), size as usize);
                *self.constants.entry((bank, offset, size)).or_insert_with(read)
            }
            _ => None,
        }
    }

    fn load(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &mut [u8]) -> Option<()> {
        let place = self.locate(instruction, lane, registers)?;
        self.memory.load((self.machine, self.limits.warp), place, bytes, &mut self.uses)
    }

    fn store(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &[u8]) -> Option<()> {
        let place = self.locate(instruction, lane, registers)?;
        // Which of two lanes' values stays at one address is not defined.
        let is_rival = |(other, own): &(LaneAccess, Vec<u8>)| {
            (other.region, other.address) == (place.region, place.address) && own != bytes
        };
        if place.region != Region::Local {
            (!self.stores.iter().any(is_rival)).then(|| self.stores.push((place, bytes.into())))?;
        }
        self.memory.store((self.machine, self.limits.warp), place, bytes, &mut self.uses)
    }
}

/// Computes the paths of a block's warps, one after the other.
pub(super) struct PathFinder<'a> {
    pub machine: &'a mut Machine,
    pub launch: &'a mut Launch,
    pub memory: BlockMemory,
}

impl PathFinder<'_> {
    /// Also returns how many more steps were computed in vain. The driver stops a warp the first time that it comes to an
    /// address, so a path has to end at one where the warp has not been.
    pub fn find(&mut self, warp: &Warp, mut state: WarpState, bounds: &Bounds) -> Result<(Path, usize)> {
        let grid = self.machine.grid(warp.id)?;
        // An address in a cluster's shared memory may be another block's.
        let shared_size =
            shared_size(self.machine, warp)?.filter(|_| grid.blocks_in_cluster() == 1).unwrap_or(0).into();
        let image = self.machine.code_at(warp.id.at(grid.entry)).map(|kernel| kernel.number);
        let limits = Limits { warp, grid, image, shared_size };
        let (mut steps, mut length, mut visited) = (Vec::new(), 0, HashSet::from([state.stack[0]]));
        let (mut next, mut is_in_collective) = (self.machine.code_at(warp.place()), false);
        while let Some(code) =
            next.filter(|_| steps.len() < bounds.steps && (bounds.includes)(self.machine, &state.stack))
        {
            let Some((step, instruction)) = self.step(&code, &state, &limits) else { break };
            step.writes.iter().for_each(|write| state.registers.apply(write));
            state.stack.clone_from(&step.stack);
            steps.push(step);
            is_in_collective =
                instruction.starts_collective() || is_in_collective && instruction.opcode() != Opcode::ENDCOLLECTIVE;
            next = self.machine.code_at(warp.id.at(state.stack[0]));
            let can_stop =
                !is_in_collective && next.as_ref().and_then(Code::flow).is_some_and(|flow| flow != Flow::Converge);
            match visited.insert(state.stack[0]) {
                true if can_stop => length = steps.len(),
                false if !bounds.follows_loops => break,
                _ => {}
            }
        }
        let in_vain = steps.drain(length..).len();
        Ok((Path { warp: warp.clone(), steps }, in_vain))
    }

    fn step(&mut self, code: &Code, state: &WarpState, limits: &Limits) -> Option<(Step, Instruction)> {
        let (compiled, patches) =
            (code.instruction()?, self.launch.patches(self.machine, code, limits.warp.id.device)?);
        // At these the hardware may turn to the waiting lanes, or join them with the others.
        if !state.waiting.is_empty() && (compiled.flow() == Flow::Converge || compiled.opcode() == Opcode::YIELD) {
            return None;
        }
        let callee = patches.callees.get(&code.offset).copied();
        let instruction = if callee.is_some() { compiled } else { patches.apply(code.offset, compiled)? };
        let (machine, memory, constants) = (&mut *self.machine, &mut self.memory, &mut self.launch.constants);
        let (uses, stores) = Default::default();
        let mut view = View { machine, memory, constants, limits, code: (code, &patches), uses, stores };
        let outcome = execute(instruction, &state.registers, &self.launch.seen, &mut view)?;
        let (memory, mut stack) = (view.uses, state.stack.clone());
        stack[0] += INSTRUCTION_SIZE;
        match outcome.control {
            Control::Next => {}
            Control::Branch(distance) => stack[0] = stack[0].wrapping_add_signed(distance),
            Control::Call(distance) => {
                let target = distance.map(|distance| stack[0].wrapping_add_signed(distance)).or(callee)?;
                // The compiler also calls within a section, as a jump or for a routine that has no frame.
                let entered = self.machine.code_at(limits.warp.id.at(target))?;
                (entered.image.cubin.section_at(entered.offset)?.range.start == entered.offset)
                    .then(|| stack.insert(0, target))?;
            }
            Control::Return(target) => (stack.get(1) == Some(&target)).then(|| stack.remove(0)).map(drop)?,
        }
        Some((Step { stack, writes: outcome.writes, memory }, instruction))
    }
}
