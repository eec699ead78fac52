//! The table of opcodes. No other file may spell an opcode's number.

use std::fmt;

/// What an instruction does, whatever its operands are.
///
/// The set is open: a number that the table lacks is still an `Opcode`, but equals none of the constants. A number that
/// means different things on different architectures has a constant for each meaning.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Opcode {
    /// Bits 0 to 8 of the instruction.
    number: u16,
    /// The first architecture on which the number has this meaning, or 0 if the table lacks it.
    since: u8,
    /// Bits 9 to 11, where they tell two operations apart, and otherwise 0. Mostly they choose the kinds of operand.
    form: u8,
}

/// Each row gives a constant's name, its number, the architectures that have it, and the mnemonic that nvdisasm prints.
/// The first row that fits an instruction counts.
macro_rules! opcodes {
    ($($name:ident: $number:literal $(form $form:literal)?, $since:literal .. $($until:literal)?, $mnemonic:literal;)*) => {
        impl Opcode {
            $(
                #[doc = concat!("`", $mnemonic, "`, from sm_", $since, $(" and before sm_", $until,)? ".")]
                pub const $name: Self = Self { number: $number, since: $since, form: 0 $(+ $form)? };
            )*

            /// Every opcode that has a name.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub(super) fn decode(number: u16, form: u8, architecture: u32) -> Self {
                match (number, architecture) {
                    $(($number, $since..$($until)?) $(if form == $form)? => Self::$name,)*
                    _ => Self { number, since: 0, form: 0 },
                }
            }

            /// The name that nvdisasm prints, without modifiers. Several opcodes can share one.
            pub fn mnemonic(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some($mnemonic),)*
                    _ => None,
                }
            }
        }
    };
}

opcodes! {
    // Moves, and integer and floating-point arithmetic.
    MOV: 0x002, 70.., "MOV";
    P2R: 0x003, 70.., "P2R";
    R2P: 0x004, 70.., "R2P";
    CS2R: 0x005, 70.., "CS2R";
    VOTE: 0x006, 70.., "VOTE";
    SEL: 0x007, 70.., "SEL";
    FSEL: 0x008, 70.., "FSEL";
    FMNMX: 0x009, 70.., "FMNMX";
    FSETP: 0x00b, 70.., "FSETP";
    ISETP: 0x00c, 70.., "ISETP";
    IADD3: 0x010, 70.., "IADD3";
    LEA: 0x011, 70.., "LEA";
    LOP3: 0x012, 70.., "LOP3";
    IABS: 0x013, 70.., "IABS";
    PRMT: 0x016, 70.., "PRMT";
    IMNMX: 0x017, 70.., "IMNMX";
    SHF: 0x019, 70.., "SHF";
    SGXT: 0x01a, 70.., "SGXT";
    PLOP3: 0x01c, 70.., "PLOP3";
    FMUL: 0x020, 70.., "FMUL";
    FADD: 0x021, 70.., "FADD";
    FFMA: 0x023, 70.., "FFMA";
    IMAD: 0x024, 70.., "IMAD";
    IMAD_WIDE: 0x025, 70.., "IMAD";
    IMAD_HI: 0x027, 70.., "IMAD";
    DMUL: 0x028, 70.., "DMUL";
    DADD: 0x029, 70.., "DADD";
    DSETP: 0x02a, 70.., "DSETP";
    DFMA: 0x02b, 70.., "DFMA";
    ELECT: 0x02f, 90.., "ELECT";
    HADD2: 0x030, 70.., "HADD2";
    HFMA2: 0x031, 70.., "HFMA2";
    HMUL2: 0x032, 70.., "HMUL2";
    HFMA2_MMA: 0x035, 80..100, "HFMA2";
    IADD: 0x035, 120.., "IADD";
    VIADD: 0x036, 90.., "VIADD";
    LDSM: 0x03b, 75.., "LDSM";
    HMMA: 0x03c, 70.., "HMMA";
    F2FP: 0x03e, 75.., "F2FP";
    DMMA: 0x03f, 80.., "DMMA";
    HMNMX2: 0x040, 80.., "HMNMX2";
    STSM: 0x044, 90.., "STSM";
    I2FP: 0x045, 80.., "I2FP";
    VIADDMNMX: 0x046, 90.., "VIADDMNMX";
    VIMNMX: 0x048, 90.., "VIMNMX";

    // The uniform unit, which computes once for a whole warp.
    UI2F: 0x05a, 120.., "UI2F";
    UMOV: 0x082, 75.., "UMOV";
    VOTEU: 0x086, 75.., "VOTEU";
    USEL: 0x087, 75.., "USEL";
    UISETP: 0x08c, 75.., "UISETP";
    UIADD3: 0x090, 75.., "UIADD3";
    ULEA: 0x091, 75.., "ULEA";
    ULOP3: 0x092, 75.., "ULOP3";
    UPRMT: 0x096, 75.., "UPRMT";
    UIADD3_64: 0x097, 90.., "UIADD3";
    USHF: 0x099, 75.., "USHF";
    UPLOP3: 0x09c, 75.., "UPLOP3";
    UIMAD: 0x0a4, 75.., "UIMAD";
    UIMAD_WIDE: 0x0a5, 75.., "UIMAD";
    ULDC: 0x0b9, 75.., "ULDC";
    UFLO: 0x0bd, 75.., "UFLO";
    UPOPC: 0x0bf, 75.., "UPOPC";
    R2UR: 0x0ca, 90.., "R2UR";
    CREDUX: 0x0cc, 100.., "CREDUX";

    // Conversions, special registers and barriers.
    FLO: 0x100, 70.., "FLO";
    F2F: 0x104, 70.., "F2F";
    F2I: 0x105, 70.., "F2I";
    I2F: 0x106, 70.., "I2F";
    MUFU: 0x108, 70.., "MUFU";
    POPC: 0x109, 70.., "POPC";
    F2F_64: 0x110, 70.., "F2F";
    F2I_64: 0x111, 70.., "F2I";
    I2F_64: 0x112, 70.., "I2F";
    NOP: 0x118, 70.., "NOP";
    S2R: 0x119, 70.., "S2R";
    DEPBAR: 0x11a, 70.., "DEPBAR";
    ENDCOLLECTIVE: 0x11b, 90.., "ENDCOLLECTIVE";
    B2R: 0x11c, 70.., "B2R";
    BAR: 0x11d, 70.., "BAR";

    // Control flow.
    BSYNC: 0x141, 70.., "BSYNC";
    BREAK: 0x142, 70.., "BREAK";
    CALL_ABS: 0x143, 70.., "CALL";
    CALL_REL: 0x144, 70.., "CALL";
    BSSY: 0x145, 70.., "BSSY";
    YIELD: 0x146, 70.., "YIELD";
    BRA: 0x147, 70.., "BRA";
    WARPSYNC: 0x148, 70.., "WARPSYNC";
    BRX: 0x149, 70.., "BRX";
    EXIT: 0x14d, 70.., "EXIT";
    LEPC: 0x14e, 70.., "LEPC";
    RET: 0x150, 70.., "RET";
    BMOV_READ: 0x155, 70.., "BMOV";
    BMOV_WRITE: 0x156, 70.., "BMOV";
    BMOV_WRITE_64: 0x157, 70.., "BMOV";
    BRXU: 0x158, 75.., "BRXU";
    BPT: 0x15c, 70.., "BPT";
    NANOSLEEP: 0x15d, 70.., "NANOSLEEP";

    // Memory.
    LDG_256: 0x17e, 100.., "LDG";
    STG_256: 0x17f, 100.., "STG";
    LD: 0x180, 70.., "LD";
    LDG: 0x181, 70.., "LDG";
    LDC: 0x182, 70.., "LDC";
    LDL: 0x183, 70.., "LDL";
    LDS: 0x184, 70.., "LDS";
    ST: 0x185, 70.., "ST";
    STG: 0x186, 70.., "STG";
    STL: 0x187, 70.., "STL";
    STS: 0x188, 70.., "STS";
    SHFL: 0x189, 70.., "SHFL";
    ATOM: 0x18a, 70.., "ATOM";
    ATOM_CAS: 0x18b, 70.., "ATOM";
    ATOMS: 0x18c, 70.., "ATOMS";
    ATOMS_CAS: 0x18d, 70.., "ATOMS";
    RED: 0x18e, 70..90, "RED";
    REDG: 0x18e, 90.., "REDG";
    CCTL: 0x18f, 70.., "CCTL";
    MEMBAR: 0x192, 70.., "MEMBAR";
    MATCH: 0x1a1, 70.., "MATCH";
    ATOM_FLOAT: 0x1a2, 90.., "ATOM";
    ATOMG_FLOAT: 0x1a3, 90.., "ATOMG";
    REDG_FLOAT: 0x1a6, 90.., "REDG";
    SYNCS_TEST: 0x1a7 form 2, 90.., "SYNCS";
    SYNCS: 0x1a7, 90.., "SYNCS";
    ATOMG: 0x1a8, 70.., "ATOMG";
    ATOMG_CAS: 0x1a9, 70.., "ATOMG";
    QSPC: 0x1aa, 70.., "QSPC";
    CGAERRBAR: 0x1ab form 2, 90.., "CGAERRBAR";
    ERRBAR: 0x1ab, 70.., "ERRBAR";
    LDCU: 0x1ac, 100.., "LDCU";
    LDGSTS: 0x1ae, 80.., "LDGSTS";
    LDGDEPBAR: 0x1af, 80.., "LDGDEPBAR";
    SYNCS_UNIFORM: 0x1b2, 90.., "SYNCS";
    UTMALDG: 0x1b4, 90.., "UTMALDG";
    UTMASTG: 0x1b5, 90.., "UTMASTG";
    UTMAREDG: 0x1b6, 90.., "UTMAREDG";
    UTMACMDFLUSH: 0x1b7, 90.., "UTMACMDFLUSH";
    UBLKCP: 0x1ba, 90.., "UBLKCP";
    UBLKRED: 0x1bb, 90.., "UBLKRED";
    R2UR_EARLY: 0x1c2, 75.., "R2UR";
    S2UR: 0x1c3, 75.., "S2UR";
    FENCE: 0x1c6, 90.., "FENCE";
    REDUX: 0x1c4, 80.., "REDUX";
    WARPGROUP: 0x1c5, 90..100, "WARPGROUP";
    UCGABAR_WAIT: 0x1c7 form 6, 90.., "UCGABAR_WAIT";
    UCGABAR_ARV: 0x1c7, 90.., "UCGABAR_ARV";
    USETMAXREG: 0x1c8, 90.., "USETMAXREG";
    HGMMA: 0x1f0, 90..100, "HGMMA";
    IGMMA: 0x1f1, 90..100, "IGMMA";
    BGMMA: 0x1f2, 90..100, "BGMMA";
    QGMMA: 0x1f3, 90..100, "QGMMA";
}

// The hardware numbers its instructions in groups, so these hold for opcodes with no name too.
impl Opcode {
    /// Bits 0 to 8 of an instruction that has this opcode.
    pub fn number(self) -> u16 {
        self.number
    }

    /// Whether it is in the group of each lane's own arithmetic, which includes the warp's matrix products.
    pub fn is_arithmetic(self) -> bool {
        self.number < 0x080 && !self.is_memory()
    }

    /// Whether it belongs to a matrix product of a group of four warps, which runs on after it has issued.
    pub fn is_warpgroup(self) -> bool {
        matches!(self, Self::WARPGROUP | Self::HGMMA | Self::IGMMA | Self::BGMMA | Self::QGMMA)
    }

    /// Whether it is in the group of branches, calls and convergence barriers.
    pub fn is_control(self) -> bool {
        matches!(self.number, 0x140..=0x15f)
    }

    /// Whether it is in the group of loads, stores, copies and fences.
    pub fn is_memory(self) -> bool {
        self.number >= 0x180 || matches!(self, Self::LDSM | Self::STSM | Self::LDG_256 | Self::STG_256)
    }

    /// Whether its results go to uniform registers.
    pub fn is_uniform(self) -> bool {
        matches!(self.number, 0x080..=0x0cf)
            || matches!(
                self,
                Self::R2UR_EARLY | Self::S2UR | Self::LDCU | Self::REDUX | Self::SYNCS_UNIFORM | Self::UI2F
            )
    }

    /// Returns the ordinary opcode that the uniform unit's arithmetic mirrors. Any other opcode is returned unchanged.
    pub(crate) fn ordinary(self, architecture: u32) -> Self {
        match self.number {
            // These two numbers mirror nothing.
            0x085 | 0x097 => self,
            0x080..=0x0a5 => Self::decode(self.number - 0x080, 0, architecture),
            _ => self,
        }
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({:#05x})", self.mnemonic().unwrap_or("unknown"), self.number)
    }
}
