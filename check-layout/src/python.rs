//! Where CPython keeps its frames and strings. The library reads them in its own process, and the stub from outside.

/// Gives the eight bytes at an address, if they can be read.
pub trait Words {
    /// The address need not be aligned.
    fn word(&self, address: u64) -> Option<u64>;

    /// The word at an offset in an object. A null object has none.
    fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.word(object.checked_add(offset).filter(|_| object != 0)?)
    }
}

/// The offset of an object's type.
pub const TYPE: u64 = 8;
/// The offset of the length of a string, a tuple or a list.
pub const LENGTH: u64 = 16;
/// The offset in a type of the size of its objects, which for code is where the instructions start.
pub const BASIC_SIZE: u64 = 32;
/// The file of the code that only marks an entry from C.
pub const SHIM_FILE: &str = "<shim>";
/// Some versions keep a tag in these bits of a frame's references.
pub const TAG_BITS: u64 = 3;

/// The layout of one version of CPython with the GIL. All fields but the first are offsets.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// The number that follows "3.".
    pub minor: u64,
    /// Following these from a thread's state leads to its innermost frame.
    path: &'static [u64],
    code: u64,
    caller: u64,
    /// In a frame: the address of its instruction, or before 3.11 the instruction's number.
    pub instruction: u64,
    /// In a frame: the dictionary of its module.
    pub globals: u64,
    /// In a frame: the first local variable.
    pub locals: u64,
    /// In a code object: the tuples that together have the names of those variables.
    pub local_names: &'static [u64],
    /// In a code object: the path of its source.
    pub file: u64,
    /// In a code object: its name, which from 3.11 on has its class before it.
    pub function: u64,
}

impl Layout {
    /// Returns `None` for a version that is not known.
    pub fn of(minor: u64) -> Option<Self> {
        let recent = Self {
            minor,
            path: &[72],
            code: 0,
            caller: 8,
            instruction: 56,
            globals: 24,
            locals: 72,
            local_names: &[96],
            file: 112,
            function: 128,
        };
        Some(match minor {
            10 => Self {
                minor,
                path: &[24],
                code: 32,
                caller: 24,
                instruction: 96,
                globals: 48,
                locals: 352,
                local_names: &[72, 88, 80],
                file: 104,
                function: 112,
            },
            11 => Self { path: &[56, 8], code: 32, caller: 48, globals: 8, ..recent },
            12 => Self { path: &[56, 0], ..recent },
            13 => recent,
            14 => Self { locals: 80, ..recent },
            _ => return None,
        })
    }

    /// Each frame of a thread with its code, innermost first. A frame that only marks an entry from C may have another
    /// kind of object for its code, or 0.
    pub fn frames(self, memory: &impl Words, thread_state: u64) -> impl Iterator<Item = (u64, u64)> {
        let innermost = self.path.iter().try_fold(thread_state, |from, &offset| memory.field(from, offset));
        std::iter::successors(innermost, move |&frame| memory.field(frame, self.caller))
            .map_while(move |frame| Some((frame, memory.field(frame, self.code)? & !TAG_BITS)))
    }

    /// The text of a `str`. Returns `None` for a long one, and for an instance of a subclass.
    pub fn text(self, memory: &impl Words, string: u64) -> Option<String> {
        const LONGEST: u64 = 4096;
        let (length, state) = (memory.field(string, LENGTH)?, memory.field(string, 32)?);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        if !is_compact || length > LONGEST || ![1, 2, 4].contains(&width) {
            return None;
        }
        let start = match (is_ascii, self.minor < 12) {
            (true, true) => 48,
            (true, false) => 40,
            (false, true) => 72,
            (false, false) => 56,
        };
        let character = |index: u64| {
            let word = memory.field(string, start + index * width / 8 * 8)?;
            let number = word >> (index * width % 8 * 8) & ((1 << (8 * width)) - 1);
            Some(char::from_u32(number as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
        };
        (0..length).map(character).collect()
    }
}
