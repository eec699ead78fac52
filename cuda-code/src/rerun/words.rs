//! The value of a register, with where it came from.

/// What a value was computed from, among things of one kind.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin<T> {
    #[default]
    Nothing,
    One(T),
    Several,
}

impl<T> Origin<T> {
    fn and(self, other: Self, merge: impl FnOnce(T, T) -> Option<T>) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::One(one), Self::One(other)) => merge(one, other).map_or(Self::Several, Self::One),
            _ => Self::Several,
        }
    }
}

/// One read of global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Load {
    pub address: u64,
    pub size: u32,
    /// What it left in each register.
    pub words: [u32; 4],
    /// The offset in constant bank 0 of the pointer that the address was computed from.
    pub pointer: Origin<u64>,
}

/// Some words of one load, as a mask.
pub(super) type Part = (Load, u8);

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Word {
    pub value: Option<u32>,
    pub loaded: Origin<Part>,
    pub pointer: Origin<u64>,
}

impl Word {
    pub fn plain(value: Option<u32>) -> Self {
        Self { value, ..Self::default() }
    }

    /// Notes that `other` has gone into this value.
    pub fn absorb(&mut self, other: Self) {
        self.loaded =
            self.loaded.and(other.loaded, |one, other| (one.0 == other.0).then_some((one.0, one.1 | other.1)));
        self.pointer = self.pointer.and(other.pointer, |one, other| (one == other).then_some(one));
    }
}
