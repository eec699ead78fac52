//! Decoding of GPU instructions, from sm_70 on: where control can go, what memory is used, and which registers change.

mod access;
mod arithmetic;
mod bulk;
mod division;
mod encode;
pub(crate) mod encode_data;
mod float;
mod float_arithmetic;
mod instruction;
pub(crate) mod logic;
mod opcode;
mod registers;
mod schedule;
mod usage;
mod wait;
mod writes;

pub use access::{Access, Effect, Operand, Region};
pub use arithmetic::Input;
pub use bulk::{BulkCopy, BulkPlace};
pub use encode::Encoder;
pub use float::Format;
pub(crate) use float::{FloatOperand, FloatOperation};
pub use instruction::{Flow, INSTRUCTION_SIZE, Instruction};
pub use opcode::Opcode;
pub use registers::{Registers, STACK_POINTER};
pub use schedule::{Schedule, Scoreboard, Scoreboards};
pub use usage::Usage;
pub use wait::{Quantity, Wait};
