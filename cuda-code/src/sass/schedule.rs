//! The scheduling fields that end every instruction. The hardware checks no dependency that these do not state.

use super::instruction::Instruction;

const FIRST_BIT: u32 = 105;
const NO_SCOREBOARD: u8 = 7;

/// One of a warp's six counters of unfinished instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scoreboard(u8);

impl Scoreboard {
    /// Returns `None` unless `index` is below [`Self::COUNT`].
    pub fn new(index: u8) -> Option<Self> {
        (index < Self::COUNT).then_some(Self(index))
    }

    /// How many a warp has.
    pub const COUNT: u8 = 6;

    /// Which of them it is.
    pub fn index(self) -> u8 {
        self.0
    }
}

/// A set of scoreboards.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Scoreboards(u8);

impl Scoreboards {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// All six.
    pub const ALL: Self = Self(0x3f);

    /// The same set with one more member.
    pub fn with(self, scoreboard: Scoreboard) -> Self {
        Self(self.0 | 1 << scoreboard.0)
    }

    /// Whether `scoreboard` is a member.
    pub fn contains(self, scoreboard: Scoreboard) -> bool {
        self.with(scoreboard) == self
    }
}

/// When an instruction issues, and what later instructions can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Schedule {
    /// The cycles before the warp's next instruction may issue, at most 15.
    pub stall: u8,
    /// Whether the scheduler should prefer another warp next. A stall of 0, or of more than 11, needs it.
    pub yields: bool,
    /// The scoreboard that is busy until the results are written.
    pub until_written: Option<Scoreboard>,
    /// The scoreboard that is busy until the operands are read.
    pub until_read: Option<Scoreboard>,
    /// The scoreboards that must be idle before it issues.
    pub waits: Scoreboards,
}

impl Schedule {
    /// A schedule that uses no scoreboard.
    pub fn stall(cycles: u8) -> Self {
        let stall = cycles.min(15);
        Self { stall, yields: !(1..=11).contains(&stall), until_written: None, until_read: None, waits: Scoreboards(0) }
    }
}

impl Instruction {
    /// Its scheduling fields.
    pub fn schedule(self) -> Schedule {
        let field = |first, count| self.field(FIRST_BIT + first, count) as u8;
        Schedule {
            stall: field(0, 4),
            yields: field(4, 1) == 0,
            until_written: Scoreboard::new(field(5, 3)),
            until_read: Scoreboard::new(field(8, 3)),
            waits: Scoreboards(field(11, 6)),
        }
    }

    /// The same instruction with other scheduling fields.
    pub fn with_schedule(self, schedule: Schedule) -> Self {
        let index = |scoreboard: Option<Scoreboard>| scoreboard.map_or(NO_SCOREBOARD, |scoreboard| scoreboard.0).into();
        self.with_field(FIRST_BIT, 4, schedule.stall.min(15).into())
            .with_field(FIRST_BIT + 4, 1, (!schedule.yields).into())
            .with_field(FIRST_BIT + 5, 3, index(schedule.until_written))
            .with_field(FIRST_BIT + 8, 3, index(schedule.until_read))
            .with_field(FIRST_BIT + 11, 6, schedule.waits.0.into())
    }

    /// A bit for each operand that it keeps in a cache for the next instruction.
    pub fn reuse_flags(self) -> u8 {
        // Outside the arithmetic units these bits mean other things.
        if self.opcode().is_arithmetic() { self.field(FIRST_BIT + 17, 4) as u8 } else { 0 }
    }

    /// The same instruction with other reuse flags, if it is of a kind that has them.
    pub fn with_reuse_flags(self, flags: u8) -> Self {
        if self.opcode().is_arithmetic() { self.with_field(FIRST_BIT + 17, 4, flags.into()) } else { self }
    }

    /// The same operation with the scheduling fields and reuse flags of `other`.
    pub(crate) fn scheduled_as(self, other: Self) -> Self {
        self.with_field(FIRST_BIT, 128 - FIRST_BIT, other.field(FIRST_BIT, 128 - FIRST_BIT))
    }
}
