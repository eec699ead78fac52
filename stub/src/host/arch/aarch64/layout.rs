//! The registers as the client numbers them: their description, and where each one's bytes are.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Buf;
use gdbstub::arch::RegId;
use gdbstub_arch::aarch64::reg::id::AArch64RegId;
use object::elf::{NT_ARM_SVE, NT_ARM_TLS, NT_PRFPREG};

use super::processor::NT_ARM_PAC_MASK;
use super::registers::General;
use super::scalable::{self, PREDICATES, Part, Scalable, VECTORS};
use crate::host::arch::description::{self, Feature, Member, Target, Type};
use crate::os::ptrace;

pub const FRAME_POINTER: usize = 29;
pub const STACK_POINTER: usize = 31;
pub const PC: usize = 32;
/// Where a client looks for an integer result (x0) and for a floating-point one (v0).
pub const RESULT_REGISTERS: [usize; 2] = [0, 34];
/// The size of the largest register set that is used here, that of the vector registers.
const LARGEST_SET: usize = 33 * 16;
const FIRST_VECTOR: usize = 34;
/// The numbers of the predicates, `ffr` and `vg`, which follow the vectors, `fpsr` and `fpcr`.
const ONLY_SCALABLE: Range<usize> = FIRST_VECTOR + VECTORS + 2..FIRST_VECTOR + VECTORS + 2 + PREDICATES + 2;

#[derive(Debug, Clone, Copy)]
enum Source {
    /// The general registers are numbered as the client numbers them.
    General(usize),
    Set {
        set: u32,
        offset: usize,
    },
    Scalable(Part),
    /// The length of a scalable vector, in words.
    VectorWords,
}

#[derive(Debug)]
struct Register {
    feature: &'static str,
    name: String,
    size: usize,
    kind: &'static str,
    source: Source,
}

/// The registers of this machine's processor.
#[derive(Debug)]
pub struct Layout {
    registers: Vec<Register>,
    /// The bytes in a scalable vector, if those are shown in place of the fixed ones.
    scalable_length: Option<usize>,
}

pub fn layout() -> &'static Layout {
    static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(None));
    &LAYOUT
}

/// A gdb that has not been told of the scalable registers loops for ever on a signal's frame that holds them.
pub fn layout_for_gdb() -> &'static Layout {
    static LAYOUT: LazyLock<Layout> = LazyLock::new(|| Layout::new(scalable::usual_length()));
    &LAYOUT
}

/// gdb derives `v0` and its kin from these.
fn scalable_registers(length: usize) -> impl Iterator<Item = Register> {
    let register = |name, size, kind, source| Register { feature: "sve", name, size, kind, source };
    let part = move |name, size, kind, part| register(name, size, kind, Source::Scalable(part));
    let predicate = move |name, index| part(name, length / 8, "svep", Part::Predicate(index));
    (0..VECTORS)
        .map(move |index| part(format!("z{index}"), length, "svev", Part::Vector(index)))
        .chain([part("fpsr".into(), 4, "fpsr_flags", Part::Status), part("fpcr".into(), 4, "int", Part::Control)])
        .chain((0..PREDICATES).map(move |index| predicate(format!("p{index}"), index)))
        .chain([predicate("ffr".into(), PREDICATES), register("vg".into(), 8, "int", Source::VectorWords)])
}

/// Adds what gdbstub_arch lacks to one of the registers that it lists: a name, a type, and its place in ptrace's sets.
fn core_register(number: usize) -> Option<Register> {
    let (id, size) = AArch64RegId::from_raw_id(number)?;
    let (size, general) = (size?.get(), Source::General(number));
    let vector = |offset| Source::Set { set: NT_PRFPREG, offset };
    let (feature, name, size, kind, source) = match id {
        AArch64RegId::X(index) => ("core", format!("x{index}"), size, "int", general),
        AArch64RegId::Sp => ("core", "sp".into(), size, "data_ptr", general),
        AArch64RegId::Pc => ("core", "pc".into(), size, "code_ptr", general),
        AArch64RegId::Pstate => ("core", "cpsr".into(), size, "cpsr_flags", general),
        AArch64RegId::V(index) => ("fpu", format!("v{index}"), size, "aarch64v", vector(size * usize::from(index))),
        // Linux keeps only the lower halves of these two.
        AArch64RegId::FPSR => ("fpu", "fpsr".into(), 4, "fpsr_flags", vector(512)),
        AArch64RegId::FPCR => ("fpu", "fpcr".into(), 4, "int", vector(516)),
        _ => return None,
    };
    Some(Register { feature, name, size, kind, source })
}

/// The register sets that one request has needed so far.
#[derive(Debug, Default)]
struct Sets {
    fixed: HashMap<u32, Vec<u8>>,
    scalable: Option<Scalable>,
}

impl Sets {
    fn scalable(&mut self, tid: i32) -> io::Result<&mut Scalable> {
        let set = self.scalable.take().map_or_else(|| Scalable::read(tid), Ok)?;
        Ok(self.scalable.insert(set))
    }

    fn bytes(&mut self, tid: i32, set: u32, offset: usize, size: usize) -> io::Result<&mut [u8]> {
        let values = match self.fixed.entry(set) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut values = vec![0; LARGEST_SET];
                let length = ptrace::read_register_set(tid, set, &mut values)?;
                values.truncate(length);
                unknown.insert(values)
            }
        };
        Ok(values.get_mut(offset..offset + size).ok_or(io::ErrorKind::Unsupported)?)
    }
}

impl Layout {
    fn new(scalable_length: Option<usize>) -> Self {
        let mut registers: Vec<_> = (0..).map_while(core_register).collect();
        if let Some(length) = scalable_length {
            registers.splice(FIRST_VECTOR.., scalable_registers(length));
        }
        let mut add = |feature, name: &str, kind, set, offset| {
            registers.push(Register { feature, name: name.into(), size: 8, kind, source: Source::Set { set, offset } });
        };
        if std::arch::is_aarch64_feature_detected!("paca") {
            add("pauth", "pauth_dmask", "int", NT_ARM_PAC_MASK, 0);
            add("pauth", "pauth_cmask", "int", NT_ARM_PAC_MASK, 8);
        }
        add("tls", "tpidr", "data_ptr", NT_ARM_TLS, 0);
        Self { registers, scalable_length }
    }

    /// What a register is numbered in [`layout`], if it is there. The GPU's registers go on from the last one.
    pub fn common_number(&self, number: usize) -> Option<usize> {
        match self.scalable_length {
            Some(_) if ONLY_SCALABLE.contains(&number) => None,
            Some(_) if number >= ONLY_SCALABLE.end => Some(number - ONLY_SCALABLE.len()),
            _ => Some(number),
        }
    }

    /// The sizes of the registers in a `g` packet. A client that has read no description expects only the core ones.
    pub fn sizes(&self, is_described: bool) -> impl ExactSizeIterator<Item = usize> {
        let count =
            self.registers.partition_point(|register| is_described || ["core", "fpu"].contains(&register.feature));
        self.registers[..count].iter().map(|register| register.size)
    }

    /// The target description, with the feature in `more` after the processor's.
    pub fn describe(&self, more: Option<Feature>) -> Target {
        let describe = |Register { name, size, kind, .. }: &Register| description::Register {
            name: name.clone(),
            bits: size * 8,
            kind,
            ..Default::default()
        };
        let features = self.registers.chunk_by(|one, next| one.feature == next.feature).map(|group| Feature {
            name: format!("org.gnu.gdb.aarch64.{}", group[0].feature),
            types: self.types_of(group[0].feature),
            registers: group.iter().map(describe).collect(),
        });
        Target::new("aarch64", features.chain(more).collect())
    }

    /// One register of a stopped thread.
    pub fn read(&self, tid: i32, general: &General, number: usize) -> io::Result<Vec<u8>> {
        self.read_many(tid, general, number..number.saturating_add(1))
    }

    /// Several registers of a stopped thread, one after another.
    pub fn read_many(&self, tid: i32, general: &General, numbers: Range<usize>) -> io::Result<Vec<u8>> {
        let (mut sets, mut values) = (Sets::default(), Vec::new());
        for &Register { size, source, .. } in self.registers.get(numbers).ok_or(io::ErrorKind::InvalidInput)? {
            match source {
                Source::General(index) => values.extend_from_slice(&general.get(index).to_le_bytes()[..size]),
                Source::Set { set, offset } => values.extend_from_slice(sets.bytes(tid, set, offset, size)?),
                // A thread that has chosen another length is shown at the described one.
                Source::Scalable(part) => {
                    values.extend(sets.scalable(tid)?.part(part).iter().chain(std::iter::repeat(&0)).take(size));
                }
                Source::VectorWords => values.extend((sets.scalable(tid)?.length as u64 / 8).to_le_bytes()),
            }
        }
        Ok(values)
    }

    /// Sets the registers from `first` on. The general ones are changed in `general`, for the caller to store.
    pub fn write(&self, tid: i32, general: &mut General, first: usize, mut values: &[u8]) -> io::Result<()> {
        let (mut sets, mut changed, is_empty) = (Sets::default(), Vec::new(), values.is_empty());
        for &Register { size, source, .. } in self.registers.get(first..).unwrap_or_default() {
            let Some(mut value) = values.split_off(..size) else { break };
            match source {
                Source::General(index) => general.set(index, value.get_uint_le(size)),
                Source::Set { set, offset } => {
                    let bytes = sets.bytes(tid, set, offset, size)?;
                    changed.extend((bytes != value).then_some(set));
                    bytes.copy_from_slice(value);
                }
                Source::Scalable(part) => {
                    let bytes = sets.scalable(tid)?.part(part);
                    let shared = size.min(bytes.len());
                    changed.extend((bytes[..shared] != value[..shared]).then_some(NT_ARM_SVE));
                    bytes[..shared].copy_from_slice(&value[..shared]);
                }
                Source::VectorWords if value.get_u64_le() == sets.scalable(tid)?.length as u64 / 8 => {}
                Source::VectorWords => return Err(io::Error::other("only the program can change its vector length")),
            }
        }
        if is_empty || !values.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the value does not fit the register"));
        }
        // Writing the vector registers clears the rest of the scalable ones, so a set is written only if it differs.
        changed.dedup();
        changed.into_iter().try_for_each(|set| match set {
            NT_ARM_SVE => sets.scalable(tid)?.write(tid),
            _ => ptrace::write_register_set(tid, set, &sets.fixed[&set]),
        })
    }

    /// The types that a feature's registers use. Their names and fields are what gdb's users type, as in `$v0.s.f`.
    fn types_of(&self, feature: &str) -> Vec<Type> {
        const STATE: &str = "SP - - - nRW - F I A D - - SSBS - - - - - - - IL SS PAN UAO DIT TCO - - V C Z N";
        const STATUS: &str = "IOC DZC OFC UFC IXC - - IDC - - - - - - - - - - - - - - - - - - - QC V C Z N";
        let status = Type::flags("fpsr_flags", STATUS);
        match (feature, self.scalable_length) {
            ("core", _) => vec![Type::flags("cpsr_flags", STATE)],
            ("fpu", _) => vector_types("aarch64v", 16).into_iter().chain([status]).collect(),
            ("sve", Some(length)) => {
                let predicate = Type::Vector { id: "svep".into(), element: "uint8", count: length / 8 };
                vector_types("svev", length).into_iter().chain([predicate, status]).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The last type is a union, called `id`, of every way to divide a vector of `length` bytes.
fn vector_types(id: &'static str, length: usize) -> Vec<Type> {
    type Views = &'static [(&'static str, &'static str)];
    const WIDTHS: [(&str, &str, usize, Views); 5] = [
        ("d", "vnd", 8, &[("f", "ieee_double"), ("u", "uint64"), ("s", "int64")]),
        ("s", "vns", 4, &[("f", "ieee_single"), ("u", "uint32"), ("s", "int32")]),
        ("h", "vnh", 2, &[("bf", "bfloat16"), ("f", "ieee_half"), ("u", "uint16"), ("s", "int16")]),
        ("b", "vnb", 1, &[("u", "uint8"), ("s", "int8")]),
        ("q", "vnq", 16, &[("u", "uint128"), ("s", "int128")]),
    ];
    let mut types = Vec::new();
    for (width, id, size, views) in WIDTHS {
        let count = length / size;
        let vector = |view| format!("v{count}{width}{view}");
        types.extend(views.iter().map(|&(view, element)| Type::Vector { id: vector(view), element, count }));
        let members = views.iter().map(|&(view, _)| Member { name: view.into(), kind: vector(view) }).collect();
        types.push(Type::Union { id, members });
    }
    let members = WIDTHS.map(|(width, id, ..)| Member { name: width.into(), kind: id.into() }).into();
    types.push(Type::Union { id, members });
    types
}
