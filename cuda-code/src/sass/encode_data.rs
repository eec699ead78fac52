//! Makes the instructions that compute and move data. Their scheduling fields are left to the caller.

use super::arithmetic::Input;
use super::encode::Encoder;
use super::instruction::Instruction;
use super::logic::Side;
use super::opcode::Opcode;

/// The register that is always zero.
pub(crate) const RZ: u32 = 255;
/// The predicate that always holds.
pub(crate) const PT: u32 = 7;

/// A predicate and the value that it must have. `None` always holds.
pub(crate) type Guard = Option<(u32, bool)>;

pub(crate) const NEVER: Guard = Some((PT, false));

/// The orders for which a comparison holds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Order {
    Less = 1,
    Equal,

    Greater = 4,
    Unequal,
    NotLess,
    Unordered = 8,
    NotLessOrUnordered = 14,
}

/// How a comparison's outcome is joined with another predicate.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Join {
    Alone,
    And(Guard),
    Or(Guard),
}

/// The truth tables of the three inputs of [`Encoder::bitwise`] and [`Encoder::combine`].
pub(crate) const INPUTS: [u8; 3] = [0xf0, 0xcc, 0xaa];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Special {
    Lane = 0x00,
    ThreadX = 0x21,
    ThreadY,
    ThreadZ,
    BlockX = 0x25,
    BlockY,
    BlockZ,
    LowerLanes = 0x39,
}

/// Who is sure to see an access to global memory at once.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scope {
    Block = 5,
    Device = 7,
    System = 10,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Atomic {
    Add = 0,
    Exchange = 8,
}

/// The pair of registers that holds an address in global memory, and a distance from it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Global(pub u32, pub usize);

impl Instruction {
    fn with_register(self, first: u32, index: u32) -> Self {
        self.with_field(first, 8, index.into())
    }

    /// `forms` are those for an immediate, a constant and a uniform register.
    fn with_side(self, side: Side, forms: [u64; 3]) -> Self {
        match (side.plain_register(), side) {
            (Some(index), _) => self.with_field(9, 3, 1).with_register(32, index),
            (_, Side::Immediate(value)) => self.with_field(9, 3, forms[0]).with_immediate(value),
            (_, Side::Read(Input::Constant(bank, offset, _))) => {
                self.with_field(9, 3, forms[1]).with_field(38, 16, offset).with_field(54, 5, bank.into())
            }
            (_, Side::Read(Input::Register(_, index))) => {
                self.with_field(9, 3, forms[2]).with_register(32, index).with_field(91, 1, 1)
            }
            (_, Side::Read(Input::Special(_))) => unreachable!("only S2R reads a special register"),
        }
    }

    fn with_outcome(self, predicate: u32) -> Self {
        self.with_field(81, 3, predicate.into())
    }

    fn with_words(self, count: u32) -> Self {
        self.with_field(73, 3, (4 + count.ilog2()).into())
    }

    fn with_join(self, join: Join) -> Self {
        match join {
            Join::Alone => self.with_condition(87, None),
            Join::And(other) => self.with_condition(87, other),
            Join::Or(other) => self.with_condition(87, other).with_field(74, 2, 1),
        }
    }

    /// The same `ISETP` as the upper half of a long comparison, whose lower half has set `lower`.
    pub(crate) fn extending(self, lower: u32) -> Self {
        self.with_field(72, 1, 1).with_condition(68, Some((lower, true)))
    }

    /// The same atomic on a pair of words.
    pub(crate) fn on_pair(self) -> Self {
        self.with_field(73, 3, 2)
    }

    /// The same `IADD3` as the lower half of a long sum.
    pub(crate) fn with_carry_out(self, predicate: u32) -> Self {
        self.with_outcome(predicate)
    }

    /// The same `IADD3` as the upper half of a long sum.
    pub(crate) fn with_carry_in(self, predicate: u32) -> Self {
        self.with_field(74, 1, 1).with_condition(87, Some((predicate, true)))
    }
}

// Arithmetic. Registers are given by their indices, and all integers are unsigned.
impl Encoder {
    fn binary(self, opcode: Opcode, first: u32, second: Side) -> Instruction {
        self.start(opcode, 0, 0).with_register(24, first).with_side(second, [4, 5, 6])
    }

    /// At most one of the later operands may be other than a register.
    fn ternary(self, opcode: Opcode, result: u32, first: u32, second: Side, third: Side) -> Instruction {
        let operation = match (second.plain_register(), third.plain_register()) {
            (_, Some(third)) => self.binary(opcode, first, second).with_register(64, third),
            (Some(second), None) => {
                self.start(opcode, 0, 0).with_register(24, first).with_side(third, [2, 3, 7]).with_register(64, second)
            }
            (None, None) => unreachable!("no instruction has two such operands"),
        };
        operation.with_destination(result)
    }

    pub(crate) fn copy(self, result: u32, value: Side) -> Instruction {
        self.binary(Opcode::MOV, 0, value).with_destination(result).with_field(72, 4, 15)
    }

    pub(crate) fn select(self, result: u32, condition: Guard, then: u32, otherwise: Side) -> Instruction {
        self.binary(Opcode::SEL, then, otherwise).with_destination(result).with_condition(87, condition)
    }

    pub(crate) fn add(self, result: u32, first: u32, second: Side) -> Instruction {
        let sum = self.ternary(Opcode::IADD3, result, first, second, Side::ZERO);
        sum.with_condition(77, NEVER).with_outcome(PT).with_field(84, 3, PT.into()).with_condition(87, NEVER)
    }

    pub(crate) fn subtract(self, result: u32, first: u32, second: u32) -> Instruction {
        self.add(result, first, Side::register(second)).with_field(63, 1, 1)
    }

    pub(crate) fn multiply_add(self, result: u32, first: u32, factor: Side, addend: Side) -> Instruction {
        self.ternary(Opcode::IMAD, result, first, factor, addend).with_outcome(PT).with_condition(87, NEVER)
    }

    /// The result and the addend are pairs.
    pub(crate) fn multiply_add_wide(self, result: u32, first: u32, factor: Side, addend: u32) -> Instruction {
        let sum = self.ternary(Opcode::IMAD_WIDE, result, first, factor, Side::register(addend));
        sum.with_outcome(PT).with_condition(87, NEVER)
    }

    pub(crate) fn shift_add(self, result: u32, first: u32, shift: u32, addend: Side) -> Instruction {
        let sum = self.ternary(Opcode::LEA, result, first, addend, Side::ZERO).with_field(75, 5, shift.into());
        sum.with_outcome(PT).with_condition(87, NEVER)
    }

    pub(crate) fn shift_left(self, result: u32, value: u32, distance: Side) -> Instruction {
        self.ternary(Opcode::SHF, result, value, distance, Side::ZERO).with_field(73, 2, 3)
    }

    pub(crate) fn shift_right(self, result: u32, value: u32, distance: u32) -> Instruction {
        let shift = self.ternary(Opcode::SHF, result, RZ, Side::Immediate(distance), Side::register(value));
        shift.with_field(73, 2, 3).with_field(76, 1, 1).with_field(80, 1, 1)
    }

    pub(crate) fn shift_right_with_sign(self, result: u32, value: u32, distance: u32) -> Instruction {
        self.shift_right(result, value, distance).with_field(73, 2, 2)
    }

    /// `table` is a function of [`INPUTS`].
    pub(crate) fn bitwise(self, result: u32, first: u32, second: Side, third: u32, table: u8) -> Instruction {
        let operation = self.ternary(Opcode::LOP3, result, first, second, Side::register(third));
        operation.with_field(72, 8, table.into()).with_outcome(PT).with_condition(87, NEVER)
    }

    pub(crate) fn and(self, result: u32, first: u32, second: Side) -> Instruction {
        self.bitwise(result, first, second, RZ, INPUTS[0] & INPUTS[1])
    }

    pub(crate) fn or(self, result: u32, first: u32, second: Side) -> Instruction {
        self.bitwise(result, first, second, RZ, INPUTS[0] | INPUTS[1])
    }
}

// Predicates.
impl Encoder {
    fn comparison(self, opcode: Opcode, outcome: u32, first: u32, orders: u8, second: Side) -> Instruction {
        let comparison = self.binary(opcode, first, second).with_field(76, 4, orders.into());
        comparison.with_outcome(outcome).with_field(84, 3, PT.into())
    }

    pub(crate) fn compare(self, outcome: u32, first: u32, order: Order, second: Side, join: Join) -> Instruction {
        self.compare_integers(outcome, first, order as u8, second, join, false)
    }

    /// `orders` has the bits of [`Order`].
    pub(crate) fn compare_integers(
        self,
        outcome: u32,
        first: u32,
        orders: u8,
        second: Side,
        join: Join,
        is_signed: bool,
    ) -> Instruction {
        let comparison = self.comparison(Opcode::ISETP, outcome, first, orders, second).with_condition(68, None);
        comparison.with_field(73, 1, is_signed.into()).with_join(join)
    }

    /// `orders` has the bits of [`Order`].
    pub(crate) fn compare_floats(self, outcome: u32, first: u32, orders: u8, second: Side, join: Join) -> Instruction {
        self.comparison(Opcode::FSETP, outcome, first, orders, second).with_join(join)
    }

    /// Compares the magnitude of a float with infinity.
    pub(crate) fn compare_with_infinity(self, outcome: u32, value: u32, order: Order, join: Join) -> Instruction {
        let infinity = Side::Immediate(f32::INFINITY.to_bits());
        self.compare_floats(outcome, value, order as u8, infinity, join).with_field(73, 1, 1)
    }

    /// `table` is a function of [`INPUTS`].
    pub(crate) fn combine(self, outcome: u32, inputs: [Guard; 3], table: u8) -> Instruction {
        let places = [87, 77, 68].into_iter().zip(inputs);
        let operation = places.fold(self.start(Opcode::PLOP3, 4, 0), |sum, (at, input)| sum.with_condition(at, input));
        let operation = operation.with_field(64, 3, (table & 7).into()).with_field(72, 5, (table >> 3).into());
        operation.with_outcome(outcome).with_field(84, 3, PT.into())
    }

    /// Copies a uniform predicate to a lane's own.
    pub(crate) fn copy_uniform_predicate(self, outcome: u32, uniform: Guard) -> Instruction {
        self.combine(outcome, [None, None, uniform], INPUTS[0] & INPUTS[1] & INPUTS[2]).with_field(67, 1, 1)
    }

    /// `lanes` gets a bit for each lane in which the condition holds, and `outcome` whether there is one.
    pub(crate) fn vote(self, lanes: u32, outcome: u32, condition: Guard) -> Instruction {
        let vote = self.start(Opcode::VOTE, 4, 0).with_destination(lanes).with_field(72, 2, 1);
        vote.with_outcome(outcome).with_condition(87, condition)
    }

    pub(crate) fn save_predicates(self, result: u32) -> Instruction {
        self.binary(Opcode::P2R, RZ, Side::Immediate(0x7f)).with_destination(result)
    }

    /// `mask` has a bit for each predicate that is set.
    pub(crate) fn restore_predicates(self, saved: u32, mask: u32) -> Instruction {
        self.binary(Opcode::R2P, saved, Side::Immediate(mask))
    }
}

// Memory. `words` is 1, 2 or 4. Accesses to global memory have the form that needs no uniform register.
impl Encoder {
    pub(crate) fn read_special(self, result: u32, special: Special) -> Instruction {
        self.start(Opcode::S2R, 4, 0).with_destination(result).with_field(72, 8, special as u64)
    }

    /// Loads from constant bank 0, at `offset` plus the value of `index`.
    pub(crate) fn load_constant(self, result: u32, words: u32, index: u32, offset: u32) -> Instruction {
        self.binary(Opcode::LDC, index, Side::constant(offset)).with_destination(result).with_words(words)
    }

    fn transfer(self, opcode: Opcode, form: u64, address: u32, offset: i64, words: u32) -> Instruction {
        let access = self.start(opcode, form, 0).with_register(24, address).with_field(40, 24, offset as u64);
        access.with_words(words).with_field(84, 3, 1)
    }

    pub(crate) fn load_local(self, result: u32, words: u32, address: u32, offset: i32) -> Instruction {
        self.transfer(Opcode::LDL, 4, address, offset.into(), words).with_destination(result)
    }

    pub(crate) fn store_local(self, address: u32, offset: i32, value: u32, words: u32) -> Instruction {
        self.transfer(Opcode::STL, 1, address, offset.into(), words).with_register(32, value)
    }

    fn global(self, opcode: Opcode, Global(pair, offset): Global, words: u32, scope: Scope) -> Instruction {
        self.transfer(opcode, 1, pair, offset as i64, words).with_field(72, 1, 1).with_field(77, 4, scope as u64)
    }

    pub(crate) fn load_global(self, result: u32, words: u32, place: Global, scope: Scope) -> Instruction {
        self.global(Opcode::LDG, place, words, scope).with_destination(result).with_outcome(PT)
    }

    pub(crate) fn store_global(self, place: Global, value: u32, words: u32, scope: Scope) -> Instruction {
        self.global(Opcode::STG, place, words, scope).with_register(32, value)
    }

    pub(crate) fn atomic(self, result: u32, atomic: Atomic, place: Global, value: u32, scope: Scope) -> Instruction {
        let update = self.global(Opcode::ATOMG, place, 1, scope).with_field(73, 3, 0).with_field(87, 4, atomic as u64);
        update.with_destination(result).with_register(32, value).with_outcome(PT)
    }
}
