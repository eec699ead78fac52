//! What was found on a GPU, for reports. The field names are those of the JSON, so they are only ever added to.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Findings {
    pub fault: Option<Fault>,
    pub kernels: Vec<Kernel>,
}

/// A frame of a GPU, native or Python stack. Stacks list the innermost first.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub is_inlined: bool,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Fault {
    pub exception: String,
    /// An index into the kernels. There is none, and no block, if the warp has exited.
    pub kernel: Option<usize>,
    pub block: Option<[u32; 3]>,
    /// Known for an assertion, a trap, and a known access.
    pub thread: Option<[u32; 3]>,
    pub lane: Option<u32>,
    pub frames: Vec<Frame>,
    pub instruction: Option<String>,
    pub source_line: Option<String>,
    pub assertion: Option<String>,
    pub access: Option<Access>,
    pub why_access_is_unknown: Option<String>,
}

/// Addresses are hexadecimal text, since JSON's numbers cannot hold them all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Access {
    /// `load`, `store` or `atomic`.
    pub effect: String,
    /// `global`, `shared`, `local` or `generic`.
    pub space: String,
    pub size: u32,
    pub address: String,
    /// It was worked out after the fault, and not seen before it.
    pub is_inferred: bool,
    pub other_lanes: Vec<u32>,
    pub nearest: Option<Nearest>,
}

/// The memory nearest to a bad address, of that which the kernel was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Nearest {
    /// An argument's name, or `shared memory`.
    pub name: String,
    /// The distance of the bad address from where that argument points, or from the start of shared memory.
    pub offset: i64,
    /// How much is mapped around there. The driver maps whole pages, so this is more than was allocated.
    pub mapped_size: u64,
    /// How far the address is past the mapped memory's end, or if negative before its start. It is 0 inside.
    pub distance: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub device: u32,
    pub grid: u64,
    pub grid_dim: [u32; 3],
    pub block_dim: [u32; 3],
    pub arguments: Vec<Argument>,
    pub groups: Vec<Group>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub value: Option<String>,
}

/// Warps at the same line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub state: State,
    pub count: usize,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Faulted,
    /// Between two samples it came back to the same instruction with the same registers.
    Spinning,
    Progressing,
    /// The warps are spinning or progressing. One sample cannot tell which.
    Running,
    AtBarrier,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Block {
    pub index: [u32; 3],
    /// For each warp, an index into the groups. There is none for one that has exited.
    pub warps: Vec<Option<usize>>,
}
