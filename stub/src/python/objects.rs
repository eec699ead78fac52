//! Python's variables, and what its containers and instances hold, read from a process's memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::iter::successors;
use std::os::unix::fs::FileExt;

use check_layout::python::{BASIC_SIZE, LENGTH, Layout, SHIM_FILE, TAG_BITS, TYPE, Words};

use super::stacks::{interpreter, is_library_file};

const PAGE: u64 = 4096;
/// The rest of a larger container is left out, as are the outer frames of a deeper stack.
const MOST_ITEMS: u64 = 4096;

/// Offsets in a type.
const TYPE_NAME: u64 = 24;
const FLAGS: u64 = 168;
const BASE: u64 = 256;
const DICT_OFFSET: u64 = 288;

/// A type's flags.
const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;
const IS_MADE_AT_RUN_TIME: u64 = 1 << 9;
const IS_LIST: u64 = 1 << 25;
const IS_TUPLE: u64 = 1 << 26;
const IS_STRING: u64 = 1 << 28;
const IS_DICT: u64 = 1 << 29;
const IS_TYPE: u64 = 1 << 31;

/// How an object is reached from the one that holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Link {
    Attribute(String),
    Key(String),
    Index(u64),
}

/// The objects of a stopped process.
pub(super) struct Objects {
    memory: File,
    pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
    layout: Layout,
    interpreter: u64,
}

impl Words for Objects {
    fn word(&self, address: u64) -> Option<u64> {
        let (page, mut pages) = (address / PAGE * PAGE, self.pages.borrow_mut());
        let bytes = pages.entry(page).or_insert_with(|| {
            // The last word may reach into the next page, which need not be there.
            let mut bytes = vec![0; PAGE as usize + 7];
            self.memory.read_at(&mut bytes, page).ok().map(|_| bytes)
        });
        Some(u64::from_ne_bytes(*bytes.as_ref()?[(address - page) as usize..].first_chunk()?))
    }
}

impl Objects {
    /// Returns `None` for a process that runs no Python of a known version.
    pub fn of(pid: i32) -> Option<Self> {
        let (interpreter, minor) = interpreter(pid)?;
        let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
        Some(Self { memory, pages: RefCell::default(), layout: Layout::of(minor)?, interpreter })
    }

    /// The place of the list of threads differs between releases, so it is found by its pointer back to the interpreter.
    fn thread_states(&self) -> impl Iterator<Item = u64> {
        const NEXT: u64 = 8;
        const INTERPRETER: u64 = 16;
        let is_state = |&state: &u64| self.field(state, INTERPRETER) == Some(self.interpreter);
        let is_first = move |state: &u64| is_state(state) && self.word(*state) == Some(0);
        let first = (0..4 * PAGE).step_by(8).filter_map(|offset| self.field(self.interpreter, offset)).find(is_first);
        successors(first, move |&state| self.field(state, NEXT).filter(is_state)).take(MOST_ITEMS as usize)
    }

    fn type_name(&self, class: u64) -> Option<String> {
        let start = self.field(class, TYPE_NAME)?;
        let bytes = (0..64).map_while(|offset| Some(self.field(start, offset)? as u8).filter(|&byte| byte != 0));
        String::from_utf8(bytes.collect()).ok()
    }

    /// The names of a type and of its bases.
    pub fn ancestry(&self, class: u64) -> impl Iterator<Item = String> {
        successors(Some(class), |&class| self.field(class, BASE)).map_while(|class| self.type_name(class)).take(64)
    }

    fn is_exactly(&self, object: u64, name: &str) -> bool {
        self.field(object, TYPE).and_then(|class| self.type_name(class)).is_some_and(|own| own == name)
    }

    fn flags(&self, object: u64) -> Option<u64> {
        self.field(self.field(object, TYPE)?, FLAGS)
    }

    fn text(&self, object: u64) -> Option<String> {
        self.layout.text(self, object).filter(|_| self.flags(object).is_some_and(|flags| flags & IS_STRING != 0))
    }

    /// The variables of the user's own frames, innermost first. Those of their modules come last.
    pub fn variables(&self) -> Vec<(String, u64)> {
        let layout = self.layout;
        let is_own = |&(_, code): &(u64, u64)| {
            let file = self.field(code, layout.file).filter(|_| self.is_exactly(code, "code"));
            file.and_then(|file| self.text(file)).is_some_and(|file| !is_library_file(&file) && file != SHIM_FILE)
        };
        let frames = self.thread_states().flat_map(|state| layout.frames(self, state).take(MOST_ITEMS as usize));
        let frames = Vec::from_iter(frames.filter(is_own));
        let mut modules = Vec::from_iter(frames.iter().filter_map(|&(frame, _)| self.field(frame, layout.globals)));
        modules.dedup();
        let locals = frames.iter().filter_map(|&(frame, code)| self.locals(frame, code));
        locals.chain(modules.into_iter().filter_map(|module| self.dictionary(module))).flatten().collect()
    }

    fn locals(&self, frame: u64, code: u64) -> Option<Vec<(String, u64)>> {
        const CELL_CONTENTS: u64 = 16;
        let tuple = |&offset: &u64| self.sequence(self.field(code, offset)?, IS_TUPLE);
        let names = self.layout.local_names.iter().map(tuple).collect::<Option<Vec<_>>>()?.concat();
        let variable = |(index, name): (u64, u64)| {
            let value = self.field(frame, self.layout.locals + 8 * index)? & !TAG_BITS;
            let value = if self.is_exactly(value, "cell") { self.field(value, CELL_CONTENTS)? } else { value };
            Some((self.text(name)?, value))
        };
        Some((0..).zip(names).filter_map(variable).collect())
    }

    fn sequence(&self, object: u64, flags: u64) -> Option<Vec<u64>> {
        let items = match (flags & IS_LIST, self.layout.minor) {
            (0, ..14) => object.checked_add(24)?,
            (0, _) => object.checked_add(32)?,
            _ => self.field(object, 24)?,
        };
        (0..self.field(object, LENGTH)?.min(MOST_ITEMS)).map(|index| self.field(items, 8 * index)).collect()
    }

    /// The items whose keys are strings.
    fn dictionary(&self, object: u64) -> Option<Vec<(String, u64)>> {
        self.items(self.field(object, 32)?, self.field(object, 40)?)
    }

    /// The instances of a class share their keys, and keep their values apart. Otherwise `values` is 0.
    fn items(&self, keys: u64, values: u64) -> Option<Vec<(String, u64)>> {
        let sizes = self.field(keys, 8)?;
        // The entries follow a header and a hash table. Each is a key and a value, and may have a hash before them.
        let (count, first_key, stride) = if self.layout.minor < 11 {
            let width = [0xff, 0xffff].iter().filter(|&&limit| sizes > limit).count();
            (self.field(keys, 32)?, (sizes << width).checked_add(48)?, 24)
        } else {
            let [_, table_bits, kind, ..] = sizes.to_le_bytes();
            let hash = if kind == 0 { 8 } else { 0 };
            (self.field(keys, 24)?, 1_u64.checked_shl(table_bits.into())? + 32 + hash, 16 + hash)
        };
        let header = if self.layout.minor < 13 { 0 } else { 8 };
        let item = |index: u64| {
            let key = keys.checked_add(first_key)?.checked_add(index * stride)?;
            let value = if values == 0 { self.field(key, 8)? } else { self.field(values, header + 8 * index)? };
            Some((self.text(self.word(key)?)?, value))
        };
        Some((0..count.min(MOST_ITEMS)).filter_map(item).collect())
    }

    fn attributes(&self, object: u64, flags: u64) -> Option<Vec<(String, u64)>> {
        let (class, minor) = (self.field(object, TYPE)?, self.layout.minor);
        if minor < 11 || flags & HAS_MANAGED_DICT == 0 {
            let offset = self.field(class, DICT_OFFSET).filter(|offset| offset.cast_signed() > 0)?;
            return self.dictionary(self.field(object, offset)?);
        }
        // Until somebody asks for the dictionary, there are only its values.
        let values = match (self.word(object.checked_sub(24)?)?, minor) {
            (0, 11) => self.word(object.checked_sub(32)?)?,
            (tagged, 12) if tagged & 1 != 0 => tagged.checked_add(1)?,
            (0, 13..) if flags & HAS_INLINE_VALUES != 0 => object.checked_add(self.field(class, BASIC_SIZE)?)?,
            (dictionary, _) => return self.dictionary(dictionary),
        };
        let shared_keys = self.field(class, if minor < 12 { 872 } else { 880 })?;
        self.items(shared_keys, Some(values).filter(|&values| values != 0)?)
    }

    /// What a list, a tuple, a dictionary or an instance of a class holds.
    pub fn members(&self, object: u64) -> Vec<(Link, u64)> {
        let linked = |found: Option<Vec<_>>, link: fn(String) -> Link| {
            found.into_iter().flatten().map(|(name, member)| (link(name), member)).collect()
        };
        match self.flags(object).unwrap_or(0) {
            flags if flags & (IS_LIST | IS_TUPLE) != 0 => {
                (0..).map(Link::Index).zip(self.sequence(object, flags).unwrap_or_default()).collect()
            }
            flags if flags & IS_DICT != 0 => linked(self.dictionary(object), Link::Key),
            flags if flags & (IS_MADE_AT_RUN_TIME | IS_TYPE) == IS_MADE_AT_RUN_TIME => {
                linked(self.attributes(object, flags), Link::Attribute)
            }
            _ => Vec::new(),
        }
    }
}
