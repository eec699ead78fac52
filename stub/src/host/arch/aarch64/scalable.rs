//! The registers of the Scalable Vector Extension. Each thread may choose their length for itself.

use std::io;
use std::ops::Range;

use bytes::Buf;
use nix::libc;
use object::elf::{NT_ARM_SVE, NT_PRFPREG};

use crate::os::ptrace;

pub const VECTORS: usize = 32;
/// The first-fault register is stored as one more predicate after these.
pub const PREDICATES: usize = 16;
/// The bytes that a vector shares with the fixed register of the same number.
const FIXED_LENGTH: usize = 16;
/// The set starts with a `user_sve_header`, which has the vector length and then the flags at these offsets.
const HEADER_SIZE: usize = 16;
const LENGTH_FIELD: usize = 8;
const FLAGS_FIELD: usize = 12;
/// Without this flag the thread has used only the fixed registers since its last system call.
const HAS_SCALABLE_VALUES: u8 = 1;

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Vector(usize),
    Predicate(usize),
    Status,
    Control,
}

/// The bytes in a vector of a program that has not asked for another length, if the processor has such vectors.
#[allow(unsafe_code)]
pub fn usual_length() -> Option<usize> {
    const PR_SVE_GET_VL: i32 = 51;
    // SAFETY: this request takes no pointer and changes nothing.
    let answer = unsafe { libc::prctl(PR_SVE_GET_VL, 0, 0, 0, 0) };
    // The higher bits are flags.
    usize::try_from(answer).ok().map(|answer| answer & 0xffff)
}

/// One thread's registers, in the kernel's full form.
#[derive(Debug)]
pub struct Scalable {
    pub length: usize,
    bytes: Vec<u8>,
}

impl Scalable {
    pub fn read(tid: i32) -> io::Result<Self> {
        let mut header = vec![0; HEADER_SIZE];
        ptrace::read_register_set(tid, NT_ARM_SVE, &mut header)?;
        let mut set = Self { length: (&header[LENGTH_FIELD..]).get_u16_le().into(), bytes: header };
        set.bytes.resize(set.place(Part::Control).end.next_multiple_of(FIXED_LENGTH), 0);
        if set.bytes[FLAGS_FIELD] & HAS_SCALABLE_VALUES != 0 {
            ptrace::read_register_set(tid, NT_ARM_SVE, &mut set.bytes)?;
            return Ok(set);
        }
        let mut fixed = [[0; FIXED_LENGTH]; VECTORS + 1];
        ptrace::read_register_set(tid, NT_PRFPREG, fixed.as_flattened_mut())?;
        for (index, value) in fixed[..VECTORS].iter().enumerate() {
            set.part(Part::Vector(index))[..FIXED_LENGTH].copy_from_slice(value);
        }
        set.part(Part::Status).copy_from_slice(&fixed[VECTORS][..4]);
        set.part(Part::Control).copy_from_slice(&fixed[VECTORS][4..8]);
        set.bytes[FLAGS_FIELD] |= HAS_SCALABLE_VALUES;
        Ok(set)
    }

    pub fn write(&self, tid: i32) -> io::Result<()> {
        ptrace::write_register_set(tid, NT_ARM_SVE, &self.bytes)
    }

    pub fn part(&mut self, part: Part) -> &mut [u8] {
        let place = self.place(part);
        &mut self.bytes[place]
    }

    fn place(&self, part: Part) -> Range<usize> {
        // A predicate has one bit for each byte of a vector.
        let (predicates, predicate_size) = (HEADER_SIZE + VECTORS * self.length, self.length / 8);
        let status = (predicates + (PREDICATES + 1) * predicate_size).next_multiple_of(FIXED_LENGTH);
        let (start, size) = match part {
            Part::Vector(index) => (HEADER_SIZE + index * self.length, self.length),
            Part::Predicate(index) => (predicates + index * predicate_size, predicate_size),
            Part::Status => (status, 4),
            Part::Control => (status + 4, 4),
        };
        start..start + size
    }
}
