//! What `warpstub check` finds.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::frame::{Frame, own_frames};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    OutOfBounds,
    UseAfterFree,
    /// A NaN or an infinity.
    NotFinite,
    Race,
}

impl CheckKind {
    pub fn title(self) -> &'static str {
        ["Access out of bounds", "Use after free", "NaN or infinity", "Race on shared memory"][self as usize]
    }
}

/// One thread at one instruction.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedPlace {
    pub frames: Vec<Frame>,
    /// The instruction's offset in its function's section.
    pub offset: u64,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub instruction: Option<String>,
    pub source_line: Option<String>,
}

impl CheckedPlace {
    /// The innermost line that the user wrote, or else the function and the offset.
    pub fn short(&self) -> String {
        let function = || self.frames.last().map_or("??", |frame| &frame.function);
        let line = own_frames(&self.frames).first().and_then(Frame::short_place);
        line.unwrap_or_else(|| format!("offset {:#x} of {}", self.offset, function()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationFacts {
    /// What it is, such as `tensor` or `managed allocation`.
    pub kind: String,
    pub address: String,
    pub size: u64,
    /// The stack is empty if it is not known.
    pub allocated_by: Vec<Frame>,
    /// There is none while it lives.
    pub freed_by: Option<Vec<Frame>>,
}

impl AllocationFacts {
    /// Names it, as in `a 400-byte tensor allocated at pool.py:6`.
    pub fn describe(&self) -> String {
        let at = |verb, stack: &[Frame]| {
            let frame = stack.first()?;
            Some(
                frame
                    .short_place()
                    .map_or(format!("{verb} in {}", frame.function), |place| format!("{verb} at {place}")),
            )
        };
        let freed = self.freed_by.as_ref().map(|stack| at("freed", stack).unwrap_or("freed".into()));
        let history = Vec::from_iter(at("allocated", &self.allocated_by).into_iter().chain(freed)).join(" and ");
        let has_vowel = self.size.to_string().starts_with('8') || [11, 18].contains(&self.size);
        format!("{} {}-byte {} {history}", if has_vowel { "an" } else { "a" }, self.size, self.kind).trim_end().into()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckFinding {
    pub kind: CheckKind,
    /// The finding in one sentence.
    pub summary: String,
    pub kernel: String,
    /// The access.
    pub place: CheckedPlace,
    /// `load`, `store` or `atomic`.
    pub effect: String,
    /// `global`, `shared` or `local`.
    pub space: String,
    pub size: u32,
    pub address: String,
    /// The lanes of the warp that have the same finding, lowest first. The first is the thread's.
    pub lanes: Vec<u32>,
    pub allocation: Option<AllocationFacts>,
    /// The other access of a race, or the instruction that is inferred to have made a NaN or an infinity.
    pub other: Option<CheckedPlace>,
    /// The operands of that instruction.
    pub operands: Vec<String>,
    /// They were all finite, so the value did not come from further back.
    pub is_made_from_finite: bool,
    pub notes: Vec<String>,
    /// The stack is empty if it is not known.
    pub launched_by: Vec<Frame>,
    /// The ranks that have this finding.
    pub ranks: BTreeSet<u32>,
}

impl CheckFinding {
    /// Findings that agree in this are one.
    pub fn key(&self) -> (CheckKind, &str, BTreeSet<String>, Option<&Frame>) {
        let places = [Some(&self.place), self.other.as_ref()].into_iter().flatten().map(CheckedPlace::short);
        let launch = self.launched_by.first().filter(|_| self.kind != CheckKind::Race);
        (self.kind, &self.kernel, places.collect(), launch)
    }
}
