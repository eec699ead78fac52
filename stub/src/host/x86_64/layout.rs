//! The registers as the client numbers them: their description, and where each one's bytes are.

use std::fmt::Write;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use nix::libc::*;

use super::{Extended, General};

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

/// Where a component starts in the XSAVE area. Intel and AMD differ.
#[allow(unsafe_code, unused_unsafe)]
fn component_offset(component: u32) -> usize {
    // SAFETY: every x86-64 processor has CPUID, and one that has the component has this leaf.
    unsafe { std::arch::x86_64::__cpuid_count(0xd, component) }.ebx as usize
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
        let wide = [
            ("rax", RAX),
            ("rbx", RBX),
            ("rcx", RCX),
            ("rdx", RDX),
            ("rsi", RSI),
            ("rdi", RDI),
            ("rbp", RBP),
            ("rsp", RSP),
        ];
        for (name, index) in wide {
            layout.add(
                "core",
                name,
                8,
                if [RBP, RSP].contains(&index) { "data_ptr" } else { "int64" },
                Source::General(index),
            );
        }
        for (number, index) in (8..).zip([R8, R9, R10, R11, R12, R13, R14, R15]) {
            layout.add("core", format!("r{number}"), 8, "int64", Source::General(index));
        }
        layout.add("core", "rip", 8, "code_ptr", Source::General(RIP));
        layout.add("core", "eflags", 4, "i386_eflags", Source::General(EFLAGS));
        for (name, index) in [("cs", CS), ("ss", SS), ("ds", DS), ("es", ES), ("fs", FS), ("gs", GS)] {
            layout.add("core", name, 4, "int32", Source::General(index));
        }
        layout.add_series("core", "st#", 0..8, "i387_ext", (X87, X87_REGISTERS..X87_REGISTERS + 10), 16);
        let control = [
            ("fctrl", 0..2),
            ("fstat", 2..4),
            ("ftag", 0..0),
            ("fiseg", 12..16),
            ("fioff", 8..12),
            ("foseg", 20..24),
            ("fooff", 16..20),
            ("fop", 6..8),
        ];
        for (name, bytes) in control {
            layout.add(
                "core",
                name,
                4,
                "int",
                if bytes.is_empty() { Source::Tags } else { Source::Extended { component: X87, bytes } },
            );
        }
        layout.add_series("sse", "xmm#", 0..16, "vec128", (SSE, 160..176), 16);
        layout.add("sse", "mxcsr", 4, "i386_mxcsr", Source::Extended { component: SSE, bytes: 24..28 });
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
        if crate::host::procfs::read_text("/proc/cpuinfo").is_ok_and(|text| text.contains(" ospke")) {
            layout.add_series("pkeys", "pkru", 0..1, "uint32", within(PKRU, 0..4), 0);
        }
        layout
    }

    /// The sizes of the registers in a `g` packet.
    pub fn sizes(&self, is_described: bool) -> impl ExactSizeIterator<Item = usize> {
        self.registers[..if is_described { self.registers.len() } else { self.basic_count }]
            .iter()
            .map(|register| register.size)
    }

    /// The target description, with the features in `more` after the processor's.
    pub fn describe(&self, more: &str) -> String {
        let mut xml = String::from(
            "<?xml version=\"1.0\"?><target version=\"1.0\"><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>",
        );
        for group in self.registers.chunk_by(|one, next| one.feature == next.feature) {
            let _ =
                write!(xml, "<feature name=\"org.gnu.gdb.i386.{}\">{}", group[0].feature, types_of(group[0].feature));
            for Register { name, size, kind, source, .. } in group {
                let listed_with = match (*kind, source) {
                    ("int", Source::Extended { .. } | Source::Tags) => " group=\"float\"",
                    ("i386_mxcsr", _) => " group=\"vector\"",
                    _ => "",
                };
                let _ = write!(xml, "<reg name=\"{name}\" bitsize=\"{}\" type=\"{kind}\"{listed_with}/>", size * 8);
            }
            xml += "</feature>";
        }
        xml + more + "</target>"
    }

    /// One register of a stopped thread.
    pub fn read(&self, tid: i32, general: &General, number: usize) -> io::Result<Vec<u8>> {
        self.read_many(tid, general, number..number.saturating_add(1))
    }

    /// Several, one after another.
    pub fn read_many(&self, tid: i32, general: &General, numbers: Range<usize>) -> io::Result<Vec<u8>> {
        let registers = self.registers.get(numbers).ok_or(io::ErrorKind::InvalidInput)?;
        let extended = extended_if_needed(tid, registers)?;
        let value = |register: &Register| {
            let mut value = match &register.source {
                Source::General(index) => general.get(*index).to_le_bytes().to_vec(),
                Source::Extended { bytes, .. } => extended.0.get(bytes.clone()).unwrap_or_default().to_vec(),
                Source::Tags => full_tags(&extended.0).to_le_bytes().to_vec(),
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
                Source::General(index) => {
                    general.0[*index as usize] = value.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
                }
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

impl Extended {
    fn set(&mut self, component: u32, bytes: Range<usize>, value: &[u8]) {
        let Some(target) = self.0.get_mut(bytes).filter(|target| **target != value[..target.len()]) else { return };
        target.copy_from_slice(&value[..target.len()]);
        // The kernel ignores a component unless the header says that it is in use.
        if let Some(flags) = self.0.get_mut(Self::LEGACY_SIZE + component as usize / 8) {
            *flags |= 1 << (component % 8);
        }
    }
}

fn extended_if_needed(tid: i32, registers: &[Register]) -> io::Result<Extended> {
    let is_general = |register: &Register| matches!(register.source, Source::General(_));
    if registers.iter().all(is_general) { Ok(Extended(Vec::new())) } else { Extended::read(tid) }
}

/// Two bits for each physical register: valid, zero, special or empty.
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
fn types_of(feature: &str) -> String {
    let flags = |id: &str, names: &str| {
        let fields = names.split(' ').enumerate().filter(|(_, name)| *name != "-");
        let fields = fields.map(|(bit, name)| format!("<field name=\"{name}\" start=\"{bit}\" end=\"{bit}\"/>"));
        format!("<flags id=\"{id}\" size=\"4\">{}</flags>", fields.collect::<String>())
    };
    let vector =
        |id: &str, element: &str, count: usize| format!("<vector id=\"{id}\" type=\"{element}\" count=\"{count}\"/>");
    let vec128 = || {
        let views = [
            ("bfloat16", "bfloat16", 8),
            ("half", "ieee_half", 8),
            ("float", "ieee_single", 4),
            ("double", "ieee_double", 2),
        ];
        let views = views.into_iter().chain([
            ("int8", "int8", 16),
            ("int16", "int16", 8),
            ("int32", "int32", 4),
            ("int64", "int64", 2),
        ]);
        let (vectors, fields): (String, String) = views
            .map(|(name, element, count)| (format!("v{count}_{name}"), element, count))
            .map(|(id, element, count)| (vector(&id, element, count), format!("<field name=\"{id}\" type=\"{id}\"/>")))
            .unzip();
        format!("{vectors}<union id=\"vec128\">{fields}<field name=\"uint128\" type=\"uint128\"/></union>")
    };
    match feature {
        "core" => flags("i386_eflags", "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID"),
        "sse" => vec128() + &flags("i386_mxcsr", "IE DE ZE OE UE PE DAZ IM DM ZM OM UM PM - - FZ"),
        "avx512" => vec128() + &vector("v2ui128", "uint128", 2),
        _ => String::new(),
    }
}
