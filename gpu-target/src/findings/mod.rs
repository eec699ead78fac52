//! What was found on a GPU, for reports. The field names are those of the JSON, so they are only ever added to.
#![allow(missing_docs)]

mod check;
mod frame;

pub use check::{AllocationFacts, CheckFinding, CheckKind, CheckedPlace};
pub use frame::{Frame, own_frames};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Findings {
    pub fault: Option<Fault>,
    pub kernels: Vec<Kernel>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Fault {
    pub exception: String,
    /// An index into the kernels. There is none if the warp has exited, and its launch cannot be told from its code.
    pub kernel: Option<usize>,
    /// There is none if the warp has exited.
    pub block: Option<[u32; 3]>,
    /// Known for an assertion, a trap, a call to a bad address, and an access whose lane is known.
    pub thread: Option<[u32; 3]>,
    pub lane: Option<u32>,
    pub frames: Vec<Frame>,
    pub instruction: Option<String>,
    pub source_line: Option<String>,
    pub assertion: Option<String>,
    pub access: Option<Access>,
    pub why_access_is_unknown: Option<String>,
    /// What went wrong, in words, where the exception's name and the access do not say it.
    #[serde(default)]
    pub cause: Option<String>,
    /// The driver named no instruction, so the frames are those at which the warp stopped, at or after the fault.
    #[serde(default)]
    pub is_place_approximate: bool,
    #[serde(default)]
    pub why_instruction_is_unknown: Option<String>,
    #[serde(default)]
    pub bad_value: Option<BadValue>,
    /// What a check has found, where that has stopped the warp before its instruction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckFinding>,
}

/// The element of memory that has made an assertion fail. Numbers are text, since JSON's cannot hold them all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BadValue {
    pub value: String,
    /// What the code has made of the value and then compared, if that is another number.
    pub computed: Option<String>,
    /// How the compared number stands to the limit.
    pub relation: Relation,
    pub limit: String,
    pub address: String,
    pub size: u32,
    pub element: Option<Element>,
    /// It was worked out after the failure, from the memory as it was then.
    pub is_inferred: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Below,
    NotBelow,
    Above,
    NotAbove,
    Equal,
    Unequal,
    /// One of the two is a NaN.
    Unordered,
}

/// A value's place in the memory that an argument points to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Element {
    pub argument: String,
    /// Where the pointer is in an argument that is a struct, in bytes.
    pub pointer_offset: Option<u64>,
    /// It counts values of that size from where the pointer leads.
    pub index: u64,
}

impl BadValue {
    /// Two lines: the value with its limit, and where it is.
    pub fn lines(&self) -> [String; 2] {
        let Self { value, limit, address, size, .. } = self;
        let relation = match self.relation {
            Relation::Below => "is below the limit",
            Relation::NotBelow => "is not below the limit",
            Relation::Above => "is above the limit",
            Relation::NotAbove => "is not above the limit",
            Relation::Equal => "equals",
            Relation::Unequal => "differs from",
            Relation::Unordered => "cannot be compared with",
        };
        let computed = self.computed.as_ref().map(|number| format!(", from which the code computed {number}"));
        let element = self.element.as_ref().map(|Element { argument, pointer_offset, index }| match pointer_offset {
            Some(offset) => format!("element {index} of the pointer at byte {offset} of {argument}: "),
            None => format!("element {index} of {argument}: "),
        });
        let note = if self.is_inferred { " (inferred)" } else { "" };
        [
            format!("{value}{}, which {relation} {limit}{note}", computed.unwrap_or_default()),
            format!("{}the {size}-byte value at {address}", element.unwrap_or_default()),
        ]
    }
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
    /// It is a copy that one instruction starts for the whole warp.
    #[serde(default)]
    pub is_bulk: bool,
}

/// The memory that a bad address was computed from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Nearest {
    /// An argument's name, `shared memory` or `null pointer`.
    pub name: String,
    /// The distance of the bad address from where that argument points, or from the start of shared memory.
    pub offset: i64,
    /// How much is mapped around there. The driver maps whole pages, so this is more than was allocated.
    /// For shared memory it is what the launch asked for.
    pub mapped_size: u64,
    /// How far the address is past the mapped memory's end, or if negative before its start. It is 0 inside.
    pub distance: i64,
    /// Reports from the first release lack it.
    #[serde(default)]
    pub position: Option<Position>,
}

/// How a bad access lies to the memory that its pointer leads to. Only the first three come with a size and a distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Inside,
    /// The distance is 0 if the access uses the first byte past the end.
    PastEnd,
    BeforeStart,
    NullPointer,
    HostPointer,
    /// Nothing is mapped where the pointer leads.
    Unmapped,
    /// The pointer leads to no device memory. It may lead to pinned host memory.
    NotDeviceMemory,
    /// The source does not say which memory exists.
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub device: u32,
    #[serde(with = "grid_id")]
    pub grid: u64,
    pub grid_dim: [u32; 3],
    pub block_dim: [u32; 3],
    pub arguments: Vec<Argument>,
    pub groups: Vec<Group>,
    pub blocks: Vec<Block>,
    /// The kernel that launched this one from the device.
    #[serde(default)]
    pub parent: Option<Parent>,
    #[serde(default)]
    pub deadlocks: Vec<Deadlock>,
    #[serde(skip)]
    pub raw: Option<RawLaunch>,
}

/// A launch as the driver got it, by which it can be recognised in the program that made it.
#[derive(Debug, Clone)]
pub struct RawLaunch {
    /// The kernel's mangled name.
    pub symbol: String,
    /// Each parameter's bytes, with the name of its argument.
    pub parameters: Vec<(String, Vec<u8>)>,
}

/// A grid that was launched from the device has a negative id. The first release wrote those as huge numbers.
mod grid_id {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(id.cast_signed())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Id {
            Unsigned(u64),
            Signed(i64),
        }
        Ok(match Id::deserialize(deserializer)? {
            Id::Unsigned(id) => id,
            Id::Signed(id) => id.cast_unsigned(),
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent {
    pub grid: i64,
    /// Its name and sizes, as the source would write its launch. The driver may have forgotten them.
    pub launch: Option<String>,
}

/// Blocks whose threads wait for something that does not come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deadlock {
    pub blocks: Vec<[u32; 3]>,
    /// The blocks that a grid sync awaits, and that have left.
    pub exited_blocks: Vec<[u32; 3]>,
    /// If this is false, a wait may have been about to end when the GPU was stopped.
    pub is_certain: bool,
    /// Who waits where, and for whom.
    pub description: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub value: Option<String>,
}

/// Warps that have lanes at the same line of the user's code.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub state: State,
    pub count: usize,
    pub frames: Vec<Frame>,
    /// What kind of barrier the warps are at.
    #[serde(default)]
    pub barrier: Option<Barrier>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Barrier {
    /// Lanes wait for others of their warp.
    Warp,
    Block,
    Cluster,
    Grid,
    Mbarrier,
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
    /// The parts of each warp whose lanes are in several groups. `warps` has the group of its active lanes.
    #[serde(default)]
    pub divergent: Vec<Lanes>,
}

/// Some lanes of one warp of a block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lanes {
    pub warp: u32,
    pub lanes: Vec<u32>,
    /// An index into the groups.
    pub group: usize,
}
