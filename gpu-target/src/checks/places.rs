//! What every kind of finding is made of: instructions, threads and allocations.

use std::collections::HashMap;
use std::rc::Rc;

use check_layout::parameter::{Allocation, Source};
use check_layout::record::{Record, Site};
use cuda_code::ids::{Dim3, SectionIndex, lanes_in};
use cuda_code::sass::{Effect, INSTRUCTION_SIZE};

use crate::findings::{AllocationFacts, CheckFinding, CheckKind, CheckedPlace, Frame, own_frames};
use crate::modules::code::Code;
use crate::modules::image::Image;
use crate::modules::source_text::line_of;

/// The call stacks by their numbers. Each starts at the user's own innermost frame.
#[derive(Debug, Default)]
pub(super) struct Origins(HashMap<u32, Vec<Frame>>);

impl Origins {
    pub fn insert(&mut self, number: u32, stack: Vec<Frame>) {
        self.0.insert(number, stack);
    }

    fn stack(&self, number: u32) -> Vec<Frame> {
        self.0.get(&number).cloned().unwrap_or_default()
    }

    pub fn describe(&self, allocation: Allocation) -> AllocationFacts {
        let kind = match allocation.source() {
            Source::Several => "range of allocations",
            Source::Device => "allocation",
            Source::Async => "stream-ordered allocation",
            Source::Managed => "managed allocation",
            Source::Pinned => "pinned allocation",
            Source::Tensor => "tensor",
            Source::Array => "CuPy array",
        };
        AllocationFacts {
            kind: kind.into(),
            address: format!("{:#x}", allocation.start),
            size: allocation.end.saturating_sub(allocation.start),
            allocated_by: self.stack(allocation.origin()),
            freed_by: allocation.freed.checked_sub(1).map(|origin| self.stack(origin)),
        }
    }
}

/// A record, with what is needed to understand it.
pub(super) struct Logged<'a> {
    pub record: &'a Record,
    pub image: &'a Rc<Image>,
    pub origins: &'a Origins,
}

pub(super) fn effect_name(effect: Effect) -> String {
    format!("{effect:?}").to_lowercase()
}

impl Logged<'_> {
    pub fn section_start(&self, section: u32) -> Option<Code> {
        let offset = self.image.cubin.section(SectionIndex(section))?.range.start;
        Some(Code { image: self.image.clone(), number: 0, offset })
    }

    /// The instruction that a site's word names.
    pub fn code(&self, section: u32, site: u32) -> Option<Code> {
        let start = self.section_start(section)?;
        Some(Code { offset: start.offset + u64::from(Site::INDEX.get(site)) * INSTRUCTION_SIZE, ..start })
    }

    /// The thread at this position in the record's block.
    pub fn thread_at(&self, position: u32) -> [u32; 3] {
        Dim3::new(self.record.block_size[0], self.record.block_size[1], 1).unflatten(position).into()
    }

    pub fn place(&self, code: &Code, thread: [u32; 3]) -> CheckedPlace {
        let (frames, section) = (code.frames(), code.image.cubin.section_at(code.offset));
        CheckedPlace {
            source_line: own_frames(&frames).first().and_then(|frame| line_of(frame.file.as_ref()?, frame.line?)),
            instruction: code.listing().ok().and_then(|listing| listing.get(&code.offset).cloned()),
            offset: code.offset - section.map_or(0, |section| section.range.start),
            block: self.record.block,
            thread,
            frames,
        }
    }

    /// A finding for the record's own access, with no summary yet.
    pub fn finding(&self, kind: CheckKind, code: &Code, effect: Effect, space: &str, size: u32) -> CheckFinding {
        let place = self.place(code, self.record.thread);
        let kernel = place.frames.last().map(|frame| frame.function.clone()).unwrap_or_default();
        let mut launched_by = self.origins.stack(self.record.origin);
        // The compiler's launch stub has the kernel's name.
        if launched_by.len() > 1 && launched_by[0].function == kernel {
            launched_by.remove(0);
        }
        CheckFinding {
            kind,
            summary: String::new(),
            kernel,
            place,
            effect: effect_name(effect),
            space: space.into(),
            size,
            address: format!("{:#x}", self.record.address),
            lanes: lanes_in(self.record.lanes).collect(),
            allocation: None,
            other: None,
            operands: Vec::new(),
            is_made_from_finite: false,
            notes: Vec::new(),
            launched_by,
            ranks: Default::default(),
        }
    }
}
