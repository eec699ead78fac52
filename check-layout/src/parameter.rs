//! The parameter that a checked kernel gains, and the plan by which the library fills it in at each launch.
//!
//! It holds a [`Header`], an [`Allocation`] for each of the plan's pointers and inputs, and then each [`Filter`].

/// The start of the parameter. If it is all zeros, nothing is checked.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Header {
    /// The address of the context's [`State`](crate::record::State).
    pub state: u64,
    /// The address of the context's part of the log.
    pub log: u64,
    /// The address of a list of [`Forbidden`] ranges, in order. The first is empty, and starts at 0.
    pub table: u64,
    /// The address of the zeroed memory in which accesses to shared memory are noted.
    pub shadow: u64,
    /// The number of ranges in the table.
    pub table_length: u32,
    /// The origin of the launch.
    pub origin: u32,
    /// A finding's key is ANDed with this. With 0, only the first finding is logged, and it stops the kernel.
    pub key_mask: u32,
    /// The first address past the shared memory that the launch asked for.
    pub shared_end: u32,
    /// The number of the launch, from 1.
    pub launch: u32,
    /// The first two dimensions of the grid.
    pub grid: [u32; 2],
    /// The first two dimensions of a block.
    pub block: [u32; 2],
    /// Blocks whose numbers agree in these bits share a part of the shadow.
    pub shadow_mask: u32,
    /// The size of each part, in bytes.
    pub shadow_stride: u32,
    /// The other bits of a block's number, times this, set its intervals apart from those of other blocks.
    pub shadow_factor: u32,
}

/// A part of the shadow has this many bytes for each word of shared memory, after as many for its counter.
pub const SHADOW_PER_WORD: u32 = 16;

/// A range of memory that the program asked for.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Allocation {
    /// Its first address.
    pub start: u64,
    /// The first address past it.
    pub end: u64,
    /// Its [`Source`], above [`ORIGIN_BITS`] bits that hold the origin of the call that made it.
    pub made: u32,
    /// This is 0 while it lives, and then one more than the origin of the call that freed it.
    pub freed: u32,
}

/// An origin is the number of a call stack. The origin 0 is unknown.
pub const ORIGIN_BITS: u32 = 24;

/// Where an allocation comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Source {
    /// The pointer can lead to any of several allocations, and the range spans them all.
    Several,
    Device,
    Async,
    Managed,
    Pinned,
    Tensor,
    Array,
}

impl Allocation {
    /// It stands for a pointer that cannot be judged.
    pub const EVERYTHING: Self = Self { start: 0, end: u64::MAX, made: 0, freed: 0 };

    /// A live allocation.
    pub fn new(start: u64, size: u64, source: Source, origin: u32) -> Self {
        Self { start, end: start.saturating_add(size), made: (source as u32) << ORIGIN_BITS | origin, freed: 0 }
    }

    /// Reads one as a kernel has it.
    pub fn from_words([start_low, start_high, end_low, end_high, made, freed]: [u32; 6]) -> Self {
        let long = |low, high| u64::from(high) << 32 | u64::from(low);
        Self { start: long(start_low, start_high), end: long(end_low, end_high), made, freed }
    }

    /// Where it comes from.
    pub fn source(self) -> Source {
        use Source::*;
        let all = [Several, Device, Async, Managed, Pinned, Tensor, Array];
        all.get((self.made >> ORIGIN_BITS) as usize).copied().unwrap_or(Several)
    }

    /// The origin of the call that made it.
    pub fn origin(self) -> u32 {
        self.made % (1 << ORIGIN_BITS)
    }
}

/// Addresses that no access may use: those just past a live allocation, or what is left of a freed one.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Forbidden {
    pub start: u64,
    pub end: u64,
    pub allocation: Allocation,
}

/// The values of a base register with which some accesses are sure to be good.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Filter {
    /// The lowest value. For shared memory this is the number of good values instead, shifted up by one byte.
    pub low: u64,
    /// The highest value.
    pub high: u64,
}

/// The bytes that some accesses use, measured from a base register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    /// An index into the plan's pointers. There is none for shared memory.
    pub pointer: Option<u32>,
    /// The first byte.
    pub start: i32,
    /// The first byte past the last.
    pub end: i32,
}

impl Span {
    /// The filter for accesses to an allocation. With none, it passes nothing.
    pub fn filter(self, allocation: Option<Allocation>) -> Filter {
        let Some(Allocation { start, end, freed: 0, .. }) = allocation else {
            return Filter { low: u64::MAX, high: 0 };
        };
        let [low, high] =
            [(start, self.start), (end, self.end)].map(|(own, by)| own.saturating_add_signed(-i64::from(by)));
        Filter { low, high }
    }

    /// The filter for accesses to shared memory that ends at `end`.
    pub fn shared_filter(self, end: u32) -> Filter {
        let count = (i64::from(end) - i64::from(self.end) + 1).clamp(0, 0xff_ffff);
        Filter { low: (count as u64) << 8, high: 0 }
    }
}

/// The words of the parameters, by their offsets, that a pointer is computed from.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Pointer {
    /// One of these is the base. The others are offsets, or bases on other ways through the code.
    pub added: Vec<u32>,
    /// If one of these is a pointer, the result can lead anywhere.
    pub subtracted: Vec<u32>,
    /// The base may be none of these. So its filter passes nothing unless they lead to one allocation.
    pub is_doubtful: bool,
}

/// What one kernel needs to be told at each launch.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Plan {
    /// Each pointer that the code uses.
    pub pointers: Vec<Pointer>,
    /// The span of each filter.
    pub spans: Vec<Span>,
    /// There is room for this many of the allocations that any parameter points into.
    pub inputs: u32,
    /// The bytes of shared memory that come before the kernel's own.
    pub shared_start: u32,
    /// Whether it needs [`Header::table`].
    pub uses_table: bool,
    /// Whether it needs [`Header::shadow`].
    pub uses_shadow: bool,
    /// It has the parameter only because it shares functions with a kernel that is checked.
    pub is_skipped: bool,
}

/// The parameter's size leaves this remainder by 8, and a gap comes before it. No compiler lays one out like that.
const ODD_BYTES: u32 = 5;
const GAP: u32 = 8;

/// The offset of the added parameter, where the others end at `end`.
pub fn offset_after(end: u32) -> u32 {
    (end + GAP).next_multiple_of(16)
}

/// Whether a kernel's last parameter is the added one. The others end at `end`.
pub fn is_added(end: u32, offset: u32, size: u32) -> bool {
    offset >= end.saturating_add(GAP) && offset.is_multiple_of(16) && size % 8 == ODD_BYTES
}

impl Plan {
    /// Where in the parameter a pointer's allocation is. Those of the inputs follow the last.
    pub fn allocation_offset(index: usize) -> u32 {
        (size_of::<Header>() + index * size_of::<Allocation>()) as u32
    }

    /// Where in the parameter a span's filter is.
    pub fn filter_offset(&self, index: usize) -> u32 {
        Self::allocation_offset(self.pointers.len() + self.inputs as usize) + (index * size_of::<Filter>()) as u32
    }

    /// The least size of the parameter. It may be longer by a multiple of 8.
    pub fn size(&self) -> u32 {
        self.filter_offset(self.spans.len()) + ODD_BYTES
    }

    /// The plan as the stub hands it to the library.
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = vec![self.inputs, self.shared_start];
        words.extend([self.uses_table, self.uses_shadow, self.is_skipped].map(u32::from));
        words.push(self.pointers.len() as u32);
        for Pointer { added, subtracted, is_doubtful } in &self.pointers {
            words.extend([added.len() as u32, subtracted.len() as u32, u32::from(*is_doubtful)]);
            words.extend(added.iter().chain(subtracted));
        }
        for span in &self.spans {
            words.extend([span.pointer.unwrap_or(u32::MAX), span.start.cast_unsigned(), span.end.cast_unsigned()]);
        }
        words
    }

    /// The reverse of [`Self::to_words`].
    pub fn from_words(words: &[u32]) -> Option<Self> {
        let (&[inputs, shared_start, table, shadow, skipped, count], mut rest) = words.split_first_chunk()?;
        let pointer = |_| {
            let &[added, subtracted, doubt] = rest.split_off(..3)? else { return None };
            let [added, subtracted] =
                [added, subtracted].map(|length| Some(rest.split_off(..length as usize)?.to_vec()));
            Some(Pointer { added: added?, subtracted: subtracted?, is_doubtful: doubt != 0 })
        };
        let pointers = (0..count).map(pointer).collect::<Option<_>>()?;
        let span = |&[pointer, start, end]: &[u32; 3]| Span {
            pointer: (pointer < count).then_some(pointer),
            start: start.cast_signed(),
            end: end.cast_signed(),
        };
        let [uses_table, uses_shadow, is_skipped] = [table, shadow, skipped].map(|flag| flag != 0);
        let spans = rest.as_chunks().0.iter().map(span).collect();
        Some(Self { pointers, spans, inputs, shared_start, uses_table, uses_shadow, is_skipped })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_survives_its_encoding() {
        let spans = vec![Span { pointer: Some(1), start: -4, end: 8 }, Span { pointer: None, start: 0, end: 1040 }];
        let pointers = [(vec![8], vec![]), (vec![0, 24], vec![8])].map(|(added, subtracted)| Pointer {
            added,
            subtracted,
            is_doubtful: true,
        });
        let plan = Plan { pointers: pointers.into(), spans, uses_table: true, ..Plan::default() };
        assert_eq!(Plan::from_words(&plan.to_words()), Some(plan));
    }

    #[test]
    fn a_filter_passes_only_the_bases_whose_whole_span_fits() {
        let live = Allocation::new(4096, 400, Source::Tensor, 1);
        let span = Span { pointer: Some(0), start: -8, end: 16 };
        assert_eq!(span.filter(Some(live)), Filter { low: 4104, high: 4480 });
        let freed = span.filter(Some(Allocation { freed: 1, ..live }));
        assert!(freed.low > freed.high);
        assert_eq!(Span { pointer: None, start: 0, end: 1028 }.shared_filter(1424).low, 397 << 8);
    }
}
