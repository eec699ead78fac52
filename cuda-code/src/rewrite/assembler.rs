//! Strings added instructions together, with their branches and their scheduling fields.
//!
//! Each instruction waits for the earlier ones that it depends on. At a branch or a label it waits for all of them, so
//! that no dependency crosses one.

use crate::ids::Bank;
use crate::sass::encode_data::{Guard, RZ};
use crate::sass::logic::Side;
use crate::sass::{Encoder, INSTRUCTION_SIZE, Instruction, Opcode, Registers, Schedule, Scoreboard, Scoreboards};

// These are the cycles after which a result can be used. Each is at least the longest that nvcc was seen to allow.
const REGISTER_LATENCY: u32 = 7;
const SLOW_LATENCY: u32 = 13;
/// Integer arithmetic can read the predicate of a comparison or a carry this early.
const CHAINED_PREDICATE_LATENCY: u32 = 5;
/// A scoreboard is busy only this long after the instruction that raises it.
const SCOREBOARD_DELAY: u8 = 2;
const LONGEST_STALL: u8 = 15;

#[derive(Debug, Clone, Copy)]
pub(super) struct Label(usize);

/// The result of an instruction that takes a fixed time.
#[derive(Debug)]
struct Timed {
    registers: Registers,
    /// The cycle from which integer arithmetic can read it, and that from which anything can.
    ready: [u32; 2],
}

#[derive(Debug)]
pub(super) struct Assembler {
    encoder: Encoder,
    list: Vec<Instruction>,
    labels: Vec<usize>,
    branches: Vec<(usize, Label)>,
    /// The cycle in which the last instruction issues.
    cycle: u32,
    timed: Vec<Timed>,
    /// The registers that queued instructions will write.
    unwritten: Registers,
    /// The registers that those instructions will read, and the registers that stores will.
    unread: [Registers; 2],
    /// The scoreboards of those two kinds of instruction.
    scoreboards: [Scoreboard; 2],
    /// The next instruction waits for these too.
    waits: Scoreboards,
    /// Where arithmetic cannot read a constant, it is loaded into this register first.
    constant_register: Option<u32>,
}

/// Whether arithmetic can have an operand in constant memory.
pub(super) fn reads_constants(architecture: u32) -> bool {
    architecture < 100
}

/// Whether it may take any time, so that only a scoreboard tells when it is done.
pub(super) fn is_queued(instruction: Instruction) -> bool {
    match instruction.opcode() {
        Opcode::NOP | Opcode::BAR | Opcode::MEMBAR | Opcode::ERRBAR | Opcode::DEPBAR | Opcode::ENDCOLLECTIVE => false,
        Opcode::DADD | Opcode::DMUL | Opcode::DFMA => !matches!(instruction.architecture, 90..110),
        other => !other.is_arithmetic() && !other.is_control() && !other.is_uniform() && !other.is_warpgroup(),
    }
}

impl Assembler {
    pub fn new(encoder: Encoder, constant_register: Option<u32>) -> Self {
        let scoreboards = [5, 4].map(|index| Scoreboard::new(index).expect("a warp has six"));
        let (list, labels, branches, timed, unwritten, unread, waits) = Default::default();
        Self {
            encoder,
            list,
            labels,
            branches,
            cycle: 0,
            timed,
            unwritten,
            unread,
            scoreboards,
            waits,
            constant_register,
        }
    }

    /// Chooses the scoreboard for results. Waiting on one also waits for the program's own uses of it.
    pub fn use_scoreboard(&mut self, scoreboard: Scoreboard) {
        self.scoreboards[0] = scoreboard;
    }

    /// The number of instructions so far.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.settle();
        self.labels[label.0] = self.list.len();
    }

    pub fn branch_if(&mut self, guard: Guard, label: Label) {
        self.branches.push((self.list.len(), label));
        self.push_if(guard, self.encoder.branch(0));
    }

    pub fn branch(&mut self, label: Label) {
        self.branch_if(None, label);
    }

    /// A word of constant bank 0 as an operand. It is good until the next call.
    pub fn constant(&mut self, offset: u32) -> Side {
        let Some(register) = self.constant_register else { return Side::constant(offset) };
        self.push(self.encoder.load_constant(register, 1, RZ, offset));
        Side::register(register)
    }

    /// Waits until nothing that the program has started with a scoreboard is still using a register.
    pub fn wait_for_program(&mut self) {
        self.waits = Scoreboards::ALL;
    }

    /// Lets the longest of the program's instructions that have no scoreboard finish.
    pub fn pause(&mut self) {
        for _ in 0..2 {
            self.push(self.encoder.nop());
            self.delay_until(self.cycle + u32::from(LONGEST_STALL));
        }
    }

    pub fn push_if(&mut self, guard: Guard, instruction: Instruction) {
        self.push(instruction.with_guard(guard));
    }

    pub fn push(&mut self, instruction: Instruction) {
        let opcode = instruction.opcode();
        let (reads, writes) = match opcode.is_control() {
            true => (Registers::ALL, Registers::ALL),
            false => (instruction.usage().reads, instruction.written()),
        };
        let guard =
            instruction.guard().map_or(Registers::NONE, |(index, _)| Registers::span(Bank::Predicate, index, 1));
        let is_chained = matches!(opcode, Opcode::ISETP | Opcode::FSETP | Opcode::IADD3 | Opcode::SEL);
        self.wait_for(reads, writes, |set| is_chained && !set.meets(guard));

        let mut schedule = Schedule { waits: std::mem::take(&mut self.waits), ..Schedule::stall(1) };
        self.cycle += self.list.last().map_or(0, |last| last.schedule().stall.into());
        let general = Registers::span(Bank::General, 0, Bank::General.size());
        if is_queued(instruction) {
            let is_store = !writes.meets(general);
            let scoreboard = if is_store { &mut schedule.until_read } else { &mut schedule.until_written };
            *scoreboard = Some(self.scoreboards[usize::from(is_store)]);
            self.unwritten = self.unwritten | writes;
            self.unread[usize::from(is_store)] = self.unread[usize::from(is_store)] | reads & general;
            schedule.stall = SCOREBOARD_DELAY;
        }
        if opcode.is_control() || matches!(opcode, Opcode::BAR | Opcode::MEMBAR) {
            schedule.stall = 6;
        } else if opcode.is_arithmetic() {
            let is_quick = matches!(opcode, Opcode::MOV | Opcode::FADD | Opcode::FMUL | Opcode::FFMA | Opcode::IMAD)
                || matches!(opcode, Opcode::IADD3 | Opcode::LEA | Opcode::LOP3 | Opcode::SHF | Opcode::SEL);
            let register = if is_quick { REGISTER_LATENCY } else { SLOW_LATENCY };
            let chained = if is_chained { CHAINED_PREDICATE_LATENCY } else { SLOW_LATENCY };
            let both = [(writes & general, [register; 2]), (writes & !general, [chained, SLOW_LATENCY])];
            let timed =
                both.map(|(registers, latency)| Timed { registers, ready: latency.map(|own| self.cycle + own) });
            self.timed.retain(|earlier| earlier.ready[1] > self.cycle);
            self.timed.extend(timed.into_iter().filter(|own| own.registers != Registers::NONE));
        }
        self.list.push(instruction.with_reuse_flags(0).with_schedule(schedule));
    }

    /// Holds the next instruction until it can read and write these registers.
    fn wait_for(&mut self, reads: Registers, writes: Registers, reads_early: impl Fn(Registers) -> bool) {
        let needed = self.timed.iter().filter(|earlier| earlier.registers.meets(reads | writes));
        let ready = needed.map(|earlier| earlier.ready[usize::from(!reads_early(earlier.registers))]).max();
        self.delay_until(ready.unwrap_or(0));
        if self.unwritten.meets(reads | writes) || self.unread[0].meets(writes) {
            self.waits = self.waits.with(self.scoreboards[0]);
            (self.unwritten, self.unread[0]) = Default::default();
        }
        if self.unread[1].meets(writes) {
            (self.waits, self.unread[1]) = (self.waits.with(self.scoreboards[1]), Registers::NONE);
        }
    }

    fn delay_until(&mut self, cycle: u32) {
        let Some(last) = self.list.last_mut() else { return };
        let (old, needed) = (last.schedule(), Schedule::stall(cycle.saturating_sub(self.cycle) as u8));
        if needed.stall > old.stall {
            *last = last.with_schedule(Schedule { stall: needed.stall, yields: needed.yields, ..old });
        }
    }

    fn settle(&mut self) {
        self.wait_for(Registers::ALL, Registers::ALL, |_| false);
    }

    /// The instructions. When the last has issued and stalled, all are done.
    pub fn finish(mut self) -> Vec<Instruction> {
        self.settle();
        if self.waits != Scoreboards::NONE {
            self.push(self.encoder.nop());
        }
        for (index, label) in self.branches {
            let distance = (self.labels[label.0] as i64 - index as i64 - 1) * INSTRUCTION_SIZE as i64;
            self.list[index] = self.list[index].with_distance(distance);
        }
        self.list
    }
}
