//! What is known of a Triton kernel beyond its cubin. Dumps and recordings store this, so fields may only be added.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::cubin::Cubin;

/// The name of a cubin's kernel, if Triton may have compiled it.
pub fn kernel_name(cubin: &Cubin) -> Option<&str> {
    let mut kernels = cubin.functions.iter().filter(|function| function.is_kernel);
    let name = kernels.next().filter(|_| kernels.next().is_none())?.name.as_str();
    // Numba's kernels are in Python too, and have mangled names.
    let is_python = cubin.lines.files.iter().any(|path| path.ends_with(".py"));
    (is_python && !name.starts_with("_Z")).then_some(name)
}

/// The inlined calls, the arguments and the variables of one kernel.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// The distinct stacks of inlined calls, each with its innermost frame first.
    pub(super) stacks: Vec<Vec<Frame>>,
    /// The lines of the PTX at which the stack changes, in order, each with an index into `stacks`.
    pub(super) runs: Vec<(u64, Option<usize>)>,
    pub(super) arguments: Option<Vec<Argument>>,
    pub(super) locals: Vec<Local>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Frame {
    pub function: String,
    pub file: String,
    pub line: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Argument {
    pub name: Option<String>,
    /// Its type as Triton's IR spells it, such as `!tt.ptr<f32>`.
    pub kind: Option<String>,
    /// If the kernel assigns to it, this is the last line on which it has the launch's value.
    pub last_line: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Local {
    pub name: String,
    pub values: Vec<Assigned>,
}

/// The value that one statement gives a variable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Assigned {
    /// The type of an element, as Triton's IR spells it.
    pub kind: String,
    /// How many elements each thread holds.
    pub count: u64,
    /// The PTX registers that hold them, in order.
    pub registers: Vec<String>,
    /// The line of the PTX that completes the value.
    pub made_at: u64,
    /// The lines of the kernel on which the variable can have no other value.
    pub lines: RangeInclusive<u64>,
}

impl Notes {
    /// What both agree on. Different sources can give the same cubin, as a copy of floats and one of integers do.
    pub fn common(mut self, other: Self) -> Self {
        if (&self.stacks, &self.runs) != (&other.stacks, &other.runs) {
            (self.stacks, self.runs, self.locals) = Default::default();
        }
        self.locals.retain(|local| other.locals.contains(local));
        let both = self.arguments.zip(other.arguments).filter(|(own, others)| own.len() == others.len());
        self.arguments = both.map(|(own, others)| {
            let agreed = own.into_iter().zip(others).map(|(own, other)| Argument {
                name: own.name.filter(|name| Some(name) == other.name.as_ref()),
                kind: own.kind.filter(|kind| Some(kind) == other.kind.as_ref()),
                last_line: own.last_line.into_iter().chain(other.last_line).min(),
            });
            agreed.collect()
        });
        self
    }
}
