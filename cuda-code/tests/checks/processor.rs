//! A model of the processor that runs one block. It knows only the instructions of `checked.cu` and of the checks.
//!
//! It also fails where an instruction uses a register that a scoreboard, which it has not waited for, still guards.

use std::collections::HashMap;

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::sass::{Effect, Flow, Input, Instruction, Opcode, Region, Scoreboard, Wait};

pub const STACK_TOP: u32 = 0xff_fdc0;
const TURN: usize = 50;

#[derive(Default)]
pub struct Memory(HashMap<u64, u8>);

impl Memory {
    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        (address..).take(size).map(|at| self.0.get(&at).copied().unwrap_or(0)).collect()
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.0.extend((address..).zip(bytes.iter().copied()));
    }

    pub fn word(&self, address: u64) -> u32 {
        u32::from_le_bytes(self.read(address, 4).try_into().unwrap())
    }
}

#[derive(Default)]
struct Lane {
    registers: HashMap<(Bank, u32), u32>,
    local: Memory,
    /// There is none once it has exited.
    pc: Option<u64>,
    /// The barrier at which it waits.
    barrier: Option<u32>,
    /// The registers that unfinished instructions write or read, with their scoreboards.
    unwritten: Vec<(Scoreboard, (Bank, u32))>,
    unread: Vec<(Scoreboard, (Bank, u32))>,
}

pub struct Block<'a> {
    pub code: &'a dyn Fn(u64) -> Instruction,
    pub constants: &'a Memory,
    pub global: &'a mut Memory,
    pub index: u32,
    pub threads: u32,
}

struct Running<'a, 'b> {
    block: &'a mut Block<'b>,
    lanes: Vec<Lane>,
    shared: Memory,
    arrivals: HashMap<u32, u32>,
    /// The registers that the instruction has read in this lane.
    reads: Vec<(Bank, u32)>,
}

fn field(instruction: Instruction, first: u32, count: u32) -> u32 {
    (instruction.bits >> first) as u32 & u32::MAX >> (32 - count)
}

impl Running<'_, '_> {
    fn get(&mut self, thread: usize, bank: Bank, index: u32) -> u32 {
        let is_constant = index == bank.size() || index == 255;
        let lane = &self.lanes[thread];
        assert!(lane.unwritten.iter().all(|(_, own)| *own != (bank, index)), "{} is read early", bank.name_of(index));
        self.reads.push((bank, index));
        // What has never been written must not matter.
        let unwritten = if bank.is_predicate() { thread as u32 % 2 } else { 0xdead_0000 + index };
        if is_constant {
            bank.is_predicate().into()
        } else {
            lane.registers.get(&(bank, index)).copied().unwrap_or(unwritten)
        }
    }

    fn holds(&mut self, thread: usize, instruction: Instruction, first: u32, is_uniform: bool) -> bool {
        let bank = if is_uniform { Bank::UniformPredicate } else { Bank::Predicate };
        (self.get(thread, bank, field(instruction, first, 3)) != 0) != (field(instruction, first + 3, 1) == 1)
    }

    fn input(&mut self, thread: usize, input: Input) -> u32 {
        match input {
            Input::Register(bank, index) => self.get(thread, bank, index),
            Input::Constant(_, offset, _) => self.block.constants.word(offset),
            Input::Special(0x00) => thread as u32 % 32,
            Input::Special(0x21) => thread as u32,
            Input::Special(0x25) => self.block.index,
            Input::Special(0x39) => (1 << (thread % 32)) - 1,
            Input::Special(_) => 0,
        }
    }

    fn floats(&mut self, thread: usize, instruction: Instruction) -> [f32; 2] {
        let (form, signed) = (field(instruction, 9, 3), |bits: u32, is_absolute, is_negated| {
            f32::from_bits(
                (bits & !(field(instruction, is_absolute, 1) << 31)) ^ field(instruction, is_negated, 1) << 31,
            )
        });
        let second = match form {
            2 | 4 => f32::from_bits(field(instruction, 32, 32)),
            3 | 5 => signed(self.block.constants.word(field(instruction, 38, 16).into()), 62, 63),
            _ => signed(
                self.get(thread, if form == 1 { Bank::General } else { Bank::Uniform }, field(instruction, 32, 8)),
                62,
                63,
            ),
        };
        [signed(self.get(thread, Bank::General, field(instruction, 24, 8)), 73, 72), second]
    }

    fn access(&mut self, thread: usize, instruction: Instruction) -> Vec<((Bank, u32), u32)> {
        let access = instruction.access().unwrap();
        let mut part = |bank, operand: Option<cuda_code::sass::Operand>| {
            operand.map_or(0, |own| {
                let high = if own.is_wide { self.get(thread, bank, own.index + 1) } else { 0 };
                u64::from(high) << 32 | u64::from(self.get(thread, bank, own.index))
            })
        };
        let address =
            (part(Bank::General, access.register) * access.scale).wrapping_add(part(Bank::Uniform, access.uniform));
        let (mut address, size) = (address.wrapping_add_signed(access.offset), access.size as usize);
        assert!(address.is_multiple_of(access.size.into()), "{address:#x} is misaligned");
        let words = if access.effect == Effect::Load { 0..0 } else { 0..access.size.div_ceil(4) };
        let first = field(instruction, 32, 8);
        let value = Vec::from_iter(
            words.flat_map(|word| self.get(thread, Bank::General, (first + word).min(255)).to_le_bytes()),
        );
        let memory = match access.region {
            Region::Shared => &mut self.shared,
            Region::Local => &mut self.lanes[thread].local,
            _ => &mut *self.block.global,
        };
        address &= if matches!(access.region, Region::Shared | Region::Local) { 0xff_ffff } else { u64::MAX };
        let mut old = memory.read(address, size);
        match access.effect {
            Effect::Load => {}
            Effect::Atomic if field(instruction, 87, 4) == 0 => memory.write(
                address,
                &memory.word(address).wrapping_add(u32::from_le_bytes(value[..4].try_into().unwrap())).to_le_bytes(),
            ),
            _ => memory.write(address, &value[..size]),
        }
        old.resize(if access.effect == Effect::Store { 0 } else { size.next_multiple_of(4) }, 0);
        let words = old.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        (field(instruction, 16, 8)..).zip(words).map(|(index, word)| ((Bank::General, index), word)).collect()
    }

    fn results(&mut self, thread: usize, instruction: Instruction, votes: u32) -> Vec<((Bank, u32), u32)> {
        let (destination, is_uniform) = ((Bank::General, field(instruction, 16, 8)), instruction.is_uniform());
        let outcome = (if is_uniform { Bank::UniformPredicate } else { Bank::Predicate }, field(instruction, 81, 3));
        match instruction.opcode() {
            _ if instruction.access().is_some() => self.access(thread, instruction),
            Opcode::VOTE => vec![(destination, votes), (outcome, (votes != 0).into())],
            Opcode::FMUL => vec![(destination, self.floats(thread, instruction).iter().product::<f32>().to_bits())],
            Opcode::FADD => vec![(destination, self.floats(thread, instruction).iter().sum::<f32>().to_bits())],
            Opcode::FSEL => {
                let index = usize::from(!self.holds(thread, instruction, 87, false));
                vec![(destination, self.floats(thread, instruction)[index].to_bits())]
            }
            Opcode::FSETP => {
                let [first, second] = self.floats(thread, instruction);
                let is_so =
                    field(instruction, first.partial_cmp(&second).map_or(79, |order| (77 + order as i32) as u32), 1)
                        == 1;
                let other = self.holds(thread, instruction, 87, false);
                vec![(outcome, if field(instruction, 74, 2) == 0 { is_so && other } else { is_so || other }.into())]
            }
            Opcode::PLOP3 | Opcode::UPLOP3 => {
                let places = [(87, is_uniform), (77, is_uniform), (68, is_uniform || field(instruction, 67, 1) == 1)];
                let row = places
                    .iter()
                    .fold(0, |row, &(at, own)| row << 1 | u32::from(self.holds(thread, instruction, at, own)));
                vec![(outcome, (field(instruction, 72, 5) << 3 | field(instruction, 64, 3)) >> row & 1)]
            }
            other if other.is_control() || matches!(other, Opcode::NOP | Opcode::BAR | Opcode::MEMBAR) => Vec::new(),
            Opcode::ERRBAR | Opcode::CGAERRBAR => Vec::new(),
            _ => {
                let near = (destination.1..destination.1 + 4)
                    .flat_map(|index| [(Bank::General, index), (Bank::Uniform, index)]);
                let all =
                    near.chain((0..7).flat_map(|index| [(Bank::Predicate, index), (Bank::UniformPredicate, index)]));
                let written = all.filter(|&(bank, index)| index < bank.size() && instruction.may_write(bank, index));
                let results = written.filter_map(|own| {
                    Some((own, instruction.result(own.0, own.1, &mut |input| Some(self.input(thread, input)))?))
                });
                let results = Vec::from_iter(results);
                assert!(!results.is_empty() || instruction.opcode() == Opcode::MOV, "{instruction:x?} is not modelled");
                results
            }
        }
    }

    fn execute(&mut self, thread: usize, instruction: Instruction, votes: u32) {
        self.reads.clear();
        let (results, schedule) = (self.results(thread, instruction, votes), instruction.schedule());
        let lane = &mut self.lanes[thread];
        let read = self.reads.iter().filter(|own| own.0 == Bank::General && own.1 != 255);
        let is_in_order =
            |(scoreboard, _): &&(Scoreboard, _)| schedule.until_written.is_some_and(|own| own == *scoreboard);
        for (register, value) in results.into_iter().filter(|((bank, index), _)| *index != bank.size()) {
            // The compiler knows which of the queues keep their order, so only the arithmetic is held to this.
            let mut busy = lane
                .unwritten
                .iter()
                .chain(&lane.unread)
                .filter(|own| !is_in_order(own) && instruction.opcode().is_arithmetic());
            assert!(busy.all(|(_, own)| *own != register), "{register:?} is written early at {:x?}", lane.pc);
            lane.registers.insert(register, value);
            lane.unread.retain(|(_, own)| *own != register);
            lane.unwritten.extend(schedule.until_written.map(|scoreboard| (scoreboard, register)));
        }
        lane.unread.extend(read.filter_map(|&own| Some((schedule.until_read?, own))));
    }

    fn arrive(&mut self, threads: &[usize], instruction: Instruction) {
        let (barrier, expected) = (field(instruction, 54, 4), field(instruction, 42, 12));
        let waits = matches!(instruction.wait(), Some(Wait::Block { .. }));
        threads.iter().for_each(|&thread| self.lanes[thread].barrier = waits.then_some(barrier));
        let arrived = self.arrivals.entry(barrier).or_default();
        *arrived += threads.len() as u32;
        if *arrived == if expected == 0 { self.block.threads } else { expected } {
            *arrived = 0;
            self.lanes.iter_mut().filter(|lane| lane.barrier == Some(barrier)).for_each(|lane| lane.barrier = None);
        }
    }

    /// Executes one instruction in the lanes of a warp that are with `leader`. Returns true at a trap.
    fn step(&mut self, leader: usize) -> bool {
        let (pc, first) = (self.lanes[leader].pc.unwrap(), leader / 32 * 32);
        let instruction = (self.block.code)(pc);
        let is_here = |lane: &Lane| lane.pc == Some(pc) && lane.barrier.is_none();
        let mask = (0..32).filter(|lane| is_here(&self.lanes[first + lane])).fold(0, |mask, lane| mask | 1 << lane);
        let mut threads = Vec::new();
        for thread in lanes_in(mask).map(|lane| first + lane as usize) {
            let (lane, waits) = (&mut self.lanes[thread], instruction.schedule().waits);
            [&mut lane.unwritten, &mut lane.unread]
                .into_iter()
                .for_each(|all| all.retain(|(own, _)| !waits.contains(*own)));
            lane.pc = Some(pc + 16);
            threads.extend(self.holds(thread, instruction, 12, instruction.is_uniform()).then_some(thread));
        }
        let voters = threads.iter().filter(|_| instruction.opcode() == Opcode::VOTE);
        let votes =
            voters.fold(0, |all, &thread| all | u32::from(self.holds(thread, instruction, 87, false)) << (thread % 32));
        let as_branch =
            Instruction { bits: instruction.bits & !0x1ff | u128::from(Opcode::BRA.number()), ..instruction };
        for &thread in &threads {
            self.execute(thread, instruction, votes);
            let Flow::Branch(distance) = as_branch.flow() else { unreachable!() };
            let target = (pc + 16).wrapping_add_signed(distance);
            self.lanes[thread].pc = match instruction.opcode() {
                Opcode::EXIT => None,
                Opcode::BRA if field(instruction, 91, 1) == 1 && !self.holds(thread, instruction, 24, true) => {
                    Some(pc + 16)
                }
                Opcode::BRA | Opcode::CALL_REL if self.holds(thread, instruction, 87, false) => Some(target),
                Opcode::RET => {
                    let [low, high] =
                        [0, 1].map(|word| self.get(thread, Bank::General, field(instruction, 24, 8) + word));
                    Some(target.wrapping_add(u64::from(high) << 32 | u64::from(low)))
                }
                _ => Some(pc + 16),
            };
        }
        if instruction.opcode() == Opcode::BAR && !threads.is_empty() {
            self.arrive(&threads, instruction);
        }
        instruction.opcode() == Opcode::BPT && !threads.is_empty()
    }
}

impl Block<'_> {
    /// Runs the warps in turns until all have exited, or one traps. Returns whether one did.
    pub fn run(&mut self) -> bool {
        let lanes = (0..self.threads).map(|_| Lane { pc: Some(0), ..Lane::default() }).collect();
        let (shared, arrivals, reads) = Default::default();
        let mut running = Running { block: self, lanes, shared, arrivals, reads };
        for warp in (0..running.lanes.len() / 32).cycle().take(100_000) {
            let can_run = |lanes: &[Lane], thread: usize| lanes[thread].pc.is_some() && lanes[thread].barrier.is_none();
            for _ in 0..TURN {
                // The highest lanes go first, which keeps a warp in a trampoline together.
                let leader = (32 * warp..32 * warp + 32).filter(|&thread| can_run(&running.lanes, thread));
                let leader = leader.max_by_key(|&thread| running.lanes[thread].pc);
                if leader.is_some_and(|leader| running.step(leader)) {
                    return true;
                }
            }
            if running.lanes.iter().all(|lane| lane.pc.is_none()) {
                return false;
            }
        }
        panic!("the block does not end");
    }
}
