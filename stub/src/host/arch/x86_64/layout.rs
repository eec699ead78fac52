//! The registers as the client numbers them: their description, and where each one's bytes are.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Buf;
use gdbstub::arch::RegId;
use gdbstub_arch::x86::reg::id::{X86_64CoreRegId, X86SegmentRegId, X87FpuInternalRegId};
use nix::libc::*;

use super::registers::{Extended, General};
use crate::host::arch::description::{self, Feature, Member, Target, Type};

pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const PC: usize = 16;
/// Where a client looks for an integer result (rax) and for a floating-point one (xmm0).
pub const RESULT_REGISTERS: [usize; 2] = [0, 40];

/// The parts of the XSAVE area.
mod component {
    pub const X87: u32 = 0;
    pub const SSE: u32 = 1;
    pub const AVX: u32 = 2;
    pub const OPMASK: u32 = 5;
    pub const ZMM_HIGH_HALVES: u32 = 6;
    pub const ZMM_16_TO_31: u32 = 7;
    pub const PKRU: u32 = 9;
}
const X87_REGISTERS: usize = 32;
const SSE_REGISTERS: usize = 160;
const ABRIDGED_TAGS: usize = 4;

#[derive(Debug, Clone)]
enum Source {
    General(i32),
    /// Bytes of the XSAVE area. A wider register is padded with zeros.
    Extended {
        component: u32,
        bytes: Range<usize>,
    },
    /// The x87 tag word, of which the area keeps one bit in two.
    Tags,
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
#[derive(Debug, Default)]
pub struct Layout {
    registers: Vec<Register>,
    /// How many a gdb that cannot read descriptions expects.
    basic_count: usize,
}

pub fn layout() -> &'static Layout {
    static LAYOUT: LazyLock<Layout> = LazyLock::new(Layout::detect);
    &LAYOUT
}

pub fn layout_for_gdb() -> &'static Layout {
    layout()
}

/// Where a component starts in the XSAVE area. Intel and AMD differ.
#[allow(unsafe_code, unused_unsafe)]
fn component_offset(component: u32) -> usize {
    // SAFETY: every x86-64 processor has CPUID, and one that has the component has this leaf.
    unsafe { std::arch::x86_64::__cpuid_count(0xd, component) }.ebx as usize
}

/// Adds what gdbstub_arch lacks to one of the registers that it lists: a name, a type, and its place in ptrace's sets.
fn core_register(id: X86_64CoreRegId, size: usize) -> Option<Register> {
    use X86_64CoreRegId::*;
    const GENERAL: [i32; 16] = [RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
    const NAMED: [&str; 8] = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"];
    let extended =
        |component, start: usize, length: usize| Source::Extended { component, bytes: start..start + length };
    let (feature, name, kind, source) = match id {
        Gpr(number) => {
            let name = NAMED.get(usize::from(number)).map_or(format!("r{number}"), |&name| name.into());
            let index = *GENERAL.get(usize::from(number))?;
            ("core", name, if [RBP, RSP].contains(&index) { "data_ptr" } else { "int64" }, Source::General(index))
        }
        Rip => ("core", "rip".into(), "code_ptr", Source::General(RIP)),
        Eflags => ("core", "eflags".into(), "i386_eflags", Source::General(EFLAGS)),
        Segment(segment) => {
            let index = match segment {
                X86SegmentRegId::CS => CS,
                X86SegmentRegId::SS => SS,
                X86SegmentRegId::DS => DS,
                X86SegmentRegId::ES => ES,
                X86SegmentRegId::FS => FS,
                X86SegmentRegId::GS => GS,
            };
            ("core", format!("{segment:?}").to_lowercase(), "int32", Source::General(index))
        }
        St(number) => {
            let source = extended(component::X87, X87_REGISTERS + 16 * usize::from(number), size);
            ("core", format!("st{number}"), "i387_ext", source)
        }
        Fpu(control) => {
            let source = match control {
                X87FpuInternalRegId::Fctrl => extended(component::X87, 0, 2),
                X87FpuInternalRegId::Fstat => extended(component::X87, 2, 2),
                X87FpuInternalRegId::Ftag => Source::Tags,
                X87FpuInternalRegId::Fiseg => extended(component::X87, 12, 4),
                X87FpuInternalRegId::Fioff => extended(component::X87, 8, 4),
                X87FpuInternalRegId::Foseg => extended(component::X87, 20, 4),
                X87FpuInternalRegId::Fooff => extended(component::X87, 16, 4),
                X87FpuInternalRegId::Fop => extended(component::X87, 6, 2),
            };
            ("core", format!("{control:?}").to_lowercase(), "int", source)
        }
        Xmm(number) => {
            let source = extended(component::SSE, SSE_REGISTERS + size * usize::from(number), size);
            ("sse", format!("xmm{number}"), "vec128", source)
        }
        Mxcsr => ("sse", "mxcsr".into(), "i386_mxcsr", extended(component::SSE, 24, size)),
        _ => return None,
    };
    Some(Register { feature, name, size, kind, source })
}

impl Layout {
    fn add(&mut self, feature: &'static str, name: impl ToString, size: usize, kind: &'static str, source: Source) {
        self.registers.push(Register { feature, name: name.to_string(), size, kind, source });
    }

    /// Registers named `pattern` with a number in place of `#`, `stride` bytes apart.
    fn add_series(
        &mut self,
        feature: &'static str,
        pattern: &str,
        numbers: Range<usize>,
        kind: &'static str,
        (component, first): (u32, Range<usize>),
        stride: usize,
    ) {
        for (index, number) in numbers.enumerate() {
            let bytes = first.start + index * stride..first.end + index * stride;
            self.add(
                feature,
                pattern.replace('#', &number.to_string()),
                first.len(),
                kind,
                Source::Extended { component, bytes },
            );
        }
    }

    fn detect() -> Self {
        use component::*;
        let mut layout = Self::default();
        for (id, size) in (0..).map_while(X86_64CoreRegId::from_raw_id) {
            layout.registers.extend(size.and_then(|size| core_register(id, size.get())));
        }
        layout.add("linux", "orig_rax", 8, "int", Source::General(ORIG_RAX));
        layout.add("segments", "fs_base", 8, "int", Source::General(FS_BASE));
        layout.add("segments", "gs_base", 8, "int", Source::General(GS_BASE));
        layout.basic_count = layout.registers.len();

        let within = |component, bytes: Range<usize>| {
            (component, component_offset(component) + bytes.start..component_offset(component) + bytes.end)
        };
        if is_x86_feature_detected!("avx") {
            layout.add_series("avx", "ymm#h", 0..16, "uint128", within(AVX, 0..16), 16);
        }
        if is_x86_feature_detected!("avx512f") {
            layout.add_series("avx512", "xmm#", 16..32, "vec128", within(ZMM_16_TO_31, 0..16), 64);
            layout.add_series("avx512", "ymm#h", 16..32, "uint128", within(ZMM_16_TO_31, 16..32), 64);
            layout.add_series("avx512", "k#", 0..8, "uint64", within(OPMASK, 0..8), 8);
            layout.add_series("avx512", "zmm#h", 0..16, "v2ui128", within(ZMM_HIGH_HALVES, 0..32), 32);
            layout.add_series("avx512", "zmm#h", 16..32, "v2ui128", within(ZMM_16_TO_31, 32..64), 64);
        }
        if crate::os::procfs::read_text("/proc/cpuinfo").is_ok_and(|text| text.contains(" ospke")) {
            layout.add_series("pkeys", "pkru", 0..1, "uint32", within(PKRU, 0..4), 0);
        }
        layout
    }

    /// What a register is numbered in [`layout`].
    pub fn common_number(&self, number: usize) -> Option<usize> {
        Some(number)
    }

    /// The sizes of the registers in a `g` packet.
    pub fn sizes(&self, is_described: bool) -> impl ExactSizeIterator<Item = usize> {
        self.registers[..if is_described { self.registers.len() } else { self.basic_count }]
            .iter()
            .map(|register| register.size)
    }

    /// The target description, with the feature in `more` after the processor's.
    pub fn describe(&self, more: Option<Feature>) -> Target {
        let describe = |Register { name, size, kind, source, .. }: &Register| {
            let group = match (*kind, source) {
                ("int", Source::Extended { .. } | Source::Tags) => Some("float"),
                ("i386_mxcsr", _) => Some("vector"),
                _ => None,
            };
            description::Register { name: name.clone(), bits: size * 8, kind, group, ..Default::default() }
        };
        let features = self.registers.chunk_by(|one, next| one.feature == next.feature).map(|group| Feature {
            name: format!("org.gnu.gdb.i386.{}", group[0].feature),
            types: types_of(group[0].feature),
            registers: group.iter().map(describe).collect(),
        });
        Target::new("i386:x86-64", features.chain(more).collect())
    }

    /// One register of a stopped thread.
    pub fn read(&self, tid: i32, general: &General, number: usize) -> io::Result<Vec<u8>> {
        self.read_many(tid, general, number..number.saturating_add(1))
    }

    /// Several registers of a stopped thread, one after another.
    pub fn read_many(&self, tid: i32, general: &General, numbers: Range<usize>) -> io::Result<Vec<u8>> {
        let registers = self.registers.get(numbers).ok_or(io::ErrorKind::InvalidInput)?;
        let extended = extended_if_needed(tid, registers)?;
        let value = |register: &Register| {
            let mut value = match &register.source {
                Source::General(index) => general.get(*index).to_le_bytes().to_vec(),
                Source::Extended { bytes, .. } => extended.area().get(bytes.clone()).unwrap_or_default().to_vec(),
                Source::Tags => full_tags(extended.area()).to_le_bytes().to_vec(),
            };
            value.resize(register.size, 0);
            value
        };
        Ok(registers.iter().flat_map(value).collect())
    }

    /// Sets the registers from `first` on. The general ones are changed in `general`, for the caller to store.
    pub fn write(&self, tid: i32, general: &mut General, first: usize, mut values: &[u8]) -> io::Result<()> {
        let mut changes = Vec::new();
        for register in self.registers.get(first..).unwrap_or_default() {
            let Some(value) = values.split_off(..register.size) else { break };
            changes.push((register, value));
        }
        if changes.is_empty() || !values.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the value does not fit the register"));
        }
        let original = extended_if_needed(tid, &self.registers[first..first + changes.len()])?;
        let mut extended = original.clone();
        for (register, value) in changes {
            match &register.source {
                Source::General(index) => general.set(*index, { value }.get_uint_le(value.len())),
                Source::Extended { component, bytes } => extended.set(*component, bytes.clone(), value),
                Source::Tags => {
                    let tags = u16::from_le_bytes([value[0], value[1]]);
                    let in_use =
                        (0..8).filter(|index| tags >> (2 * index) & 3 != 3).fold(0, |mask, index| mask | 1 << index);
                    extended.set(component::X87, ABRIDGED_TAGS..ABRIDGED_TAGS + 1, &[in_use]);
                }
            }
        }
        if extended == original { Ok(()) } else { extended.write(tid) }
    }
}

fn extended_if_needed(tid: i32, registers: &[Register]) -> io::Result<Extended> {
    let is_general = |register: &Register| matches!(register.source, Source::General(_));
    if registers.iter().all(is_general) { Ok(Extended::default()) } else { Extended::read(tid) }
}

/// The x87 tag word. It has two bits for each physical register: valid, zero, special or empty.
fn full_tags(area: &[u8]) -> u16 {
    let top = usize::from(area[3] >> 3 & 7);
    let tag = |physical: usize| {
        let value = &area[X87_REGISTERS + 16 * ((physical + 8 - top) % 8)..][..10];
        match u16::from_le_bytes([value[8], value[9]]) & 0x7fff {
            _ if area[ABRIDGED_TAGS] >> physical & 1 == 0 => 3,
            0 if value[..8] == [0; 8] => 1,
            0 | 0x7fff => 2,
            _ if value[7] & 0x80 == 0 => 2,
            _ => 0,
        }
    };
    (0..8).fold(0, |tags, physical| tags | tag(physical) << (2 * physical))
}

/// The types that a feature's registers use. Their names and fields are what gdb's users type.
fn types_of(feature: &str) -> Vec<Type> {
    let flags = Type::flags;
    let vec128_and = |other: Type| {
        let views = [
            ("bfloat16", "bfloat16", 8),
            ("half", "ieee_half", 8),
            ("float", "ieee_single", 4),
            ("double", "ieee_double", 2),
            ("int8", "int8", 16),
            ("int16", "int16", 8),
            ("int32", "int32", 4),
            ("int64", "int64", 2),
        ];
        let views = views.map(|(name, element, count)| (format!("v{count}_{name}"), element, count));
        let names = views.iter().map(|(id, ..)| id.clone()).chain(["uint128".into()]);
        let members = names.map(|name| Member { kind: name.clone(), name }).collect();
        let vectors = views.into_iter().map(|(id, element, count)| Type::Vector { id, element, count });
        vectors.chain([Type::Union { id: "vec128", members }, other]).collect()
    };
    match feature {
        "core" => vec![flags("i386_eflags", "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID")],
        "sse" => vec128_and(flags("i386_mxcsr", "IE DE ZE OE UE PE DAZ IM DM ZM OM UM PM - - FZ")),
        "avx512" => vec128_and(Type::Vector { id: "v2ui128".into(), element: "uint128", count: 2 }),
        _ => Vec::new(),
    }
}
