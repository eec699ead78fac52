//! One section of code while checks are added to it.

use std::collections::HashMap;
use std::ops::Range;

use check_layout::parameter::Plan;
use check_layout::record::Site as SiteWord;

use super::routine::{Location, REGISTERS_NEEDED, Routine};
use super::site::{Needs, Site};
use super::stack::stack_start;
use super::tally::{Check, Gap, Tally};
use crate::ids::Bank;
use crate::rewrite::code::Code;
use crate::rewrite::flow_graph::FlowGraph;
use crate::rewrite::liveness::Liveness;
use crate::rewrite::movable::Movable;
use crate::rewrite::signature::Signature;
use crate::rewrite::spare_registers::{count_with, unused_registers};
use crate::rewrite::trampoline::{Patch, routines_offset};
use crate::sass::{INSTRUCTION_SIZE, Instruction, Registers};

/// What the checks must know of a section, apart from its code.
#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub location: Location,
    /// A function that is not a kernel has none.
    pub signature: Option<Signature>,
    /// The most bytes that the added parameter can have.
    pub room: u32,
    /// Whether its instructions have lines, so that it matters at which of them a warp stops.
    pub has_lines: bool,
    /// Whether the module has functions in sections of their own.
    pub has_separate_functions: bool,
    /// The compiler's own functions in it, such as those that divide.
    pub helpers: Vec<Range<u64>>,
}

/// What is to be done to a section.
#[derive(Debug, Default)]
pub(super) struct Additions {
    pub patches: Vec<Patch>,
    pub routines: Vec<Instruction>,
    pub plan: Plan,
    pub tally: Tally,
    /// The count of registers that the added code needs.
    pub registers: u32,
}

pub(super) struct Section<'a> {
    pub code: Code<'a>,
    pub graph: &'a FlowGraph,
    pub setting: &'a Setting,
    liveness: Liveness,
    movable: Movable<'a>,
    /// The registers that the program uses nowhere.
    unused: Registers,
    /// From this offset on the stack pointer is set.
    stack_from: Option<u64>,
    routine_offsets: HashMap<&'static str, u64>,
    additions: Additions,
}

impl<'a> Section<'a> {
    pub fn new(code: Code<'a>, graph: &'a FlowGraph, setting: &'a Setting) -> Self {
        let (stack_from, first) = stack_start(code, setting.signature.is_some());
        Self {
            code,
            graph,
            setting,
            liveness: Liveness::in_graph(code, graph),
            movable: Movable::new(code),
            unused: setting.signature.map_or(Registers::NONE, |own| unused_registers(code, own.registers)),
            stack_from,
            routine_offsets: HashMap::new(),
            additions: Additions {
                patches: Vec::from_iter(first),
                registers: REGISTERS_NEEDED,
                ..Additions::default()
            },
        }
    }

    pub fn plan(&mut self) -> &mut Plan {
        &mut self.additions.plan
    }

    /// Whether code can be added before the instruction at `offset`.
    pub fn can_check(&self, offset: u64) -> Result<(), Gap> {
        self.stack_from.filter(|&start| start <= offset).ok_or(Gap::Unusual)?;
        SiteWord::INDEX.with(offset / INSTRUCTION_SIZE).ok_or(Gap::TooLong)?;
        self.movable.check(offset).map_err(|_| Gap::InSequence)
    }

    pub fn count(&mut self, check: Check, outcome: Result<(), Gap>, number: usize) {
        self.additions.tally.count(check, outcome, number);
    }

    /// Starts the code for an instruction that [can be checked](Self::can_check).
    pub fn site(&mut self, offset: u64, instruction: Instruction, needs: Needs) -> Site {
        let site = Site::new(self.code, offset, instruction, self.liveness.idle_before(offset) | self.unused, needs);
        // A warp that has raised its own count uses registers beyond the kernel's. Counting those would fail the launch.
        let new = site.registers.iter().filter(|&&index| self.unused.contains(Bank::General, index));
        self.additions.registers = self.additions.registers.max(count_with(new.copied()));
        site
    }

    pub fn add(&mut self, patch: Patch) {
        self.additions.patches.push(patch);
    }

    /// The offset of the routine of this name. `write` makes its body the first time.
    pub fn routine(&mut self, name: &'static str, write: impl FnOnce(&mut Routine)) -> u64 {
        *self.routine_offsets.entry(name).or_insert_with(|| {
            let offset = routines_offset(self.code) + self.additions.routines.len() as u64 * INSTRUCTION_SIZE;
            let mut routine = Routine::start(self.setting.location);
            write(&mut routine);
            self.additions.routines.extend(routine.finish(offset));
            offset
        })
    }

    pub fn finish(self) -> Additions {
        self.additions
    }
}

/// The word that names an instruction to a routine, with the number of bytes that it uses.
pub(super) fn site_word(offset: u64, size: u32, detail: u32) -> u32 {
    let fields = [(SiteWord::INDEX, offset / INSTRUCTION_SIZE), (SiteWord::LAST_BYTE, (size - 1).into())];
    fields.into_iter().chain([(SiteWord::DETAIL, detail.into())]).filter_map(|(field, value)| field.with(value)).sum()
}
