//! Agent expressions: the bytecode in which gdb hands over breakpoint conditions and `dprintf` commands.

mod machine;
mod printf;

pub use machine::Machine;

use crate::Malformed;

/// The longest expression, in bytes.
pub const MAX_LENGTH: usize = 16 * 1024;
/// The deepest stack.
pub const MAX_STACK: usize = 256;
/// The most operations in one evaluation. Jumps can go backwards, so length alone bounds nothing.
pub const MAX_STEPS: usize = 64 * 1024;

/// Few expressions need a deeper stack than this.
const USUAL_STACK: usize = 8;

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the expression runs past its end")]
    Truncated,
    #[error("operation {0:#04x} is not supported")]
    Unsupported(u8),
    #[error("the stack is empty or too deep")]
    Stack,
    #[error("the expression takes more than {MAX_STEPS} steps")]
    TooManySteps,
    #[error("division by zero")]
    DivisionByZero,
    #[error("register {0} cannot be read")]
    Register(usize),
    #[error("memory at {0:#x} cannot be read")]
    Memory(u64),
    #[error("the printf format is not supported")]
    Format,
}

/// One expression.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Expression(Vec<u8>);

impl Expression {
    /// Takes the bytecode, if it is within [`MAX_LENGTH`].
    pub fn new(code: Vec<u8>) -> Result<Self, Malformed> {
        if code.len() > MAX_LENGTH { Err(Malformed("an agent expression of at most 16 KiB")) } else { Ok(Self(code)) }
    }

    /// The value left on the stack, or 0 for a command that leaves none.
    pub fn evaluate(&self, machine: &mut dyn Machine) -> Result<u64, Error> {
        let mut run = Run { code: &self.0, next: 0, stack: Vec::with_capacity(USUAL_STACK), machine };
        for _ in 0..MAX_STEPS {
            match run.operand(1)? as u8 {
                op::END => return Ok(run.stack.pop().unwrap_or(0)),
                operation => run.execute(operation)?,
            }
            if run.stack.len() > MAX_STACK {
                return Err(Error::Stack);
            }
        }
        Err(Error::TooManySteps)
    }
}

/// The number in the first eight little-endian bytes.
fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

mod op {
    pub const ADD: u8 = 0x02;
    pub const SUB: u8 = 0x03;
    pub const MUL: u8 = 0x04;
    pub const DIV_SIGNED: u8 = 0x05;
    pub const DIV_UNSIGNED: u8 = 0x06;
    pub const REM_SIGNED: u8 = 0x07;
    pub const REM_UNSIGNED: u8 = 0x08;
    pub const LSH: u8 = 0x09;
    pub const RSH_SIGNED: u8 = 0x0a;
    pub const RSH_UNSIGNED: u8 = 0x0b;
    pub const LOG_NOT: u8 = 0x0e;
    pub const BIT_AND: u8 = 0x0f;
    pub const BIT_OR: u8 = 0x10;
    pub const BIT_XOR: u8 = 0x11;
    pub const BIT_NOT: u8 = 0x12;
    pub const EQUAL: u8 = 0x13;
    pub const LESS_SIGNED: u8 = 0x14;
    pub const LESS_UNSIGNED: u8 = 0x15;
    pub const EXT: u8 = 0x16;
    pub const REF8: u8 = 0x17;
    pub const REF64: u8 = 0x1a;
    pub const IF_GOTO: u8 = 0x20;
    pub const GOTO: u8 = 0x21;
    pub const CONST8: u8 = 0x22;
    pub const CONST64: u8 = 0x25;
    pub const REG: u8 = 0x26;
    pub const END: u8 = 0x27;
    pub const DUP: u8 = 0x28;
    pub const POP: u8 = 0x29;
    pub const ZERO_EXT: u8 = 0x2a;
    pub const SWAP: u8 = 0x2b;
    pub const PICK: u8 = 0x32;
    pub const ROT: u8 = 0x33;
    pub const PRINTF: u8 = 0x34;
}

struct Run<'a> {
    code: &'a [u8],
    next: usize,
    stack: Vec<u64>,
    machine: &'a mut dyn Machine,
}

impl<'a> Run<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        let taken = self.code.get(self.next..self.next + count).ok_or(Error::Truncated)?;
        self.next += count;
        Ok(taken)
    }

    fn operand(&mut self, size: usize) -> Result<u64, Error> {
        Ok(self.take(size)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn pop(&mut self) -> Result<u64, Error> {
        self.stack.pop().ok_or(Error::Stack)
    }

    fn top(&mut self, count: usize) -> Result<&mut [u64], Error> {
        let start = self.stack.len().checked_sub(count).ok_or(Error::Stack)?;
        Ok(&mut self.stack[start..])
    }

    fn execute(&mut self, operation: u8) -> Result<(), Error> {
        match operation {
            op::POP => drop(self.pop()?),
            op::SWAP => self.top(2)?.reverse(),
            op::ROT => self.top(3)?.rotate_right(1),
            op::GOTO | op::IF_GOTO => {
                let target = self.operand(2)? as usize;
                if operation == op::GOTO || self.pop()? != 0 {
                    self.next = target;
                }
            }
            op::PRINTF => self.printf()?,
            _ => {
                let value = self.compute(operation)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    fn compute(&mut self, operation: u8) -> Result<u64, Error> {
        Ok(match operation {
            op::CONST8..=op::CONST64 => self.operand(1 << (operation - op::CONST8))?,
            op::DUP => self.top(1)?[0],
            op::PICK => {
                let depth = self.operand(1)? as usize;
                self.top(depth + 1)?[0]
            }
            op::REG => {
                let number = self.operand(2)? as usize;
                from_bytes(&self.machine.register(number).ok_or(Error::Register(number))?)
            }
            op::REF8..=op::REF64 => {
                let (address, size) = (self.pop()?, 1 << (operation - op::REF8));
                let bytes = self.machine.read(address, size).filter(|bytes| bytes.len() == size);
                from_bytes(&bytes.ok_or(Error::Memory(address))?)
            }
            op::LOG_NOT => (self.pop()? == 0).into(),
            op::BIT_NOT => !self.pop()?,
            op::EXT | op::ZERO_EXT => {
                let unused = 64 - self.operand(1)?.clamp(1, 64);
                let high = self.pop()? << unused;
                if operation == op::EXT { (high as i64 >> unused) as u64 } else { high >> unused }
            }
            op::ADD..=op::RSH_UNSIGNED | op::BIT_AND..=op::BIT_XOR | op::EQUAL..=op::LESS_UNSIGNED => {
                let (right, left) = (self.pop()?, self.pop()?);
                binary(operation, left, right)?
            }
            _ => return Err(Error::Unsupported(operation)),
        })
    }

    fn printf(&mut self) -> Result<(), Error> {
        let count = self.operand(1)?;
        let length = self.operand(2)? as usize;
        let format = self.take(length)?;
        // The function and the channel to print through: output always goes to the stub's own.
        self.pop()?;
        self.pop()?;
        let arguments = (0..count).map(|_| self.pop()).collect::<Result<Vec<_>, _>>()?;
        let text = printf::format(format, &arguments, self.machine).ok_or(Error::Format)?;
        self.machine.print(&text);
        Ok(())
    }
}

fn binary(operation: u8, left: u64, right: u64) -> Result<u64, Error> {
    let (signed_left, signed_right) = (left as i64, right as i64);
    Ok(match operation {
        op::DIV_SIGNED..=op::REM_UNSIGNED if right == 0 => return Err(Error::DivisionByZero),
        op::ADD => left.wrapping_add(right),
        op::SUB => left.wrapping_sub(right),
        op::MUL => left.wrapping_mul(right),
        op::DIV_SIGNED => signed_left.wrapping_div(signed_right) as u64,
        op::DIV_UNSIGNED => left / right,
        op::REM_SIGNED => signed_left.wrapping_rem(signed_right) as u64,
        op::REM_UNSIGNED => left % right,
        op::LSH | op::RSH_UNSIGNED if right >= 64 => 0,
        op::LSH => left << right,
        op::RSH_UNSIGNED => left >> right,
        op::RSH_SIGNED => (signed_left >> right.min(63)) as u64,
        op::BIT_AND => left & right,
        op::BIT_OR => left | right,
        op::BIT_XOR => left ^ right,
        op::EQUAL => (left == right).into(),
        op::LESS_SIGNED => (signed_left < signed_right).into(),
        op::LESS_UNSIGNED => (left < right).into(),
        _ => return Err(Error::Unsupported(operation)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Register n holds n, and memory is this text from address 0.
    #[derive(Default)]
    struct Sample {
        printed: Vec<u8>,
    }

    impl Machine for Sample {
        fn register(&mut self, number: usize) -> Option<Vec<u8>> {
            Some(vec![number as u8])
        }
        fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
            Some(b"\xfe\xffwarp\0".get(address as usize..)?.iter().copied().take(length).collect())
        }
        fn print(&mut self, text: &[u8]) {
            self.printed.extend(text);
        }
    }

    fn evaluate(code: &[u8]) -> Result<u64, Error> {
        Expression::new(code.into()).unwrap().evaluate(&mut Sample::default())
    }

    #[test]
    fn a_short_in_memory_is_sign_extended() {
        // *(short *)0 / $r2
        assert_eq!(evaluate(b"\x22\0\x18\x16\x10\x26\0\x02\x05\x27"), Ok(-1i64 as u64));
    }

    #[test]
    fn rotation_sends_the_top_to_third_place() {
        // 1 2 3 => 3 1 2, read back as 3 - (1 - 2)
        assert_eq!(evaluate(b"\x22\x01\x22\x02\x22\x03\x33\x03\x03\x27"), Ok(4));
    }

    #[test]
    fn runaway_expressions_are_cut_off() {
        assert_eq!(evaluate(b"\x21\0\0"), Err(Error::TooManySteps));
        assert_eq!(evaluate(b"\x22\0\x21\0\0"), Err(Error::Stack));
        assert_eq!(evaluate(b"\x22\x01\x22\0\x06\x27"), Err(Error::DivisionByZero));
        assert_eq!(evaluate(b"\x22\x40\x17\x27"), Err(Error::Memory(0x40)));
    }

    #[test]
    fn a_failing_condition_stops() {
        let stops = |packet: &[u8]| match crate::request::Request::parse(packet) {
            Ok(crate::request::Request::Insert(point)) => point.stops(&mut Sample::default()),
            other => panic!("{other:?}"),
        };
        assert!(stops(b"Z0,0,1;X2,0227"));
        assert!(!stops(b"Z0,0,1;X3,220027"));
    }

    #[test]
    fn printf_follows_c() {
        let text = printf::format(br"%s|%4d|%-3u|%#06x|%c%%\n", &[2, -7i64 as u64, 5, 255, 65], &mut Sample::default());
        assert_eq!(text.unwrap(), b"warp|  -7|5  |0x00ff|A%\n");
    }
}
