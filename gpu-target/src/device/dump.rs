//! NVIDIA GPU core dumps. The file is a tree of tables: each section names its parent table and the row in it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::{Deref, Range};
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{ET_CORE, FileHeader64, SHT_LOUSER, SHT_NOBITS};
use object::read::elf::{FileHeader, SectionHeader};

use super::record::Record;
use super::{
    Apertures, Bank, Context, Device, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId,
};
use crate::{Error, Result, WARP_SIZE};
use cuda_code::cubin::{EM_CUDA, Outline};

/// Section types, counted from `SHT_LOUSER`.
mod kind {
    pub const MANAGED: u32 = 1;
    pub const GLOBAL: u32 = 2;
    pub const LOCAL: u32 = 3;
    pub const SHARED: u32 = 4;
    pub const REGISTERS: u32 = 5;
    pub const IMAGE: u32 = 6;
    pub const RELOCATED_IMAGE: u32 = 7;
    pub const BACKTRACE: u32 = 8;
    pub const DEVICES: u32 = 9;
    pub const CONTEXTS: u32 = 10;
    pub const SMS: u32 = 11;
    pub const GRIDS: u32 = 12;
    pub const BLOCKS: u32 = 13;
    pub const WARPS: u32 = 14;
    pub const LANES: u32 = 15;
    pub const MODULES: u32 = 16;
    pub const PREDICATES: u32 = 17;
    pub const PARAMETERS: u32 = 18;
    pub const UNIFORM_REGISTERS: u32 = 19;
    pub const UNIFORM_PREDICATES: u32 = 20;
    pub const CONSTANT_BANKS: u32 = 21;
}

/// A row of a table: the section's index and the row's.
type Row = (u32, u32);
/// The parent of the device table and of global memory.
const ROOT: Row = (0, 0);

#[derive(Debug, Clone)]
struct Section {
    index: u32,
    address: u64,
    row_size: usize,
    bytes: Range<usize>,
}

struct Tree {
    file: Box<dyn Deref<Target = [u8]>>,
    children: HashMap<(Row, u32), Section>,
    global: BTreeMap<u64, Section>,
    strings: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
struct WarpRows {
    grid: Row,
    parameters_at: u64,
    block: Row,
    warp: Row,
    shared_size: u32,
}

/// An open core dump.
pub struct Dump {
    tree: Tree,
    hardware: Vec<Hardware>,
    contexts: Vec<Context>,
    modules: BTreeMap<ModuleId, Row>,
    grids: HashMap<(u32, u64), (Grid, Row, u64)>,
    residents: Residents,
    rows: HashMap<Slot, WarpRows>,
    announced: bool,
}

impl Dump {
    /// Maps the file. One compressed with gzip is first unpacked into a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let named = |cause: String| Error::Dump(format!("{}: {cause}", path.display()));
        let file = map(path).map_err(|error| named(format!("cannot read the core dump: {error}")))?;
        Self::parse(Box::new(file)).map_err(|error| named(error.to_string()))
    }

    /// Reads a dump that is already in memory.
    pub fn parse(file: Box<dyn Deref<Target = [u8]>>) -> Result<Self> {
        let tree = Tree::parse(file)?;
        let (mut hardware, mut modules, mut grids) = (Vec::new(), BTreeMap::new(), HashMap::new());
        let (mut residents, mut rows, mut contexts) = (Residents::default(), HashMap::new(), Vec::new());
        for (device_row, record) in tree.rows(ROOT, kind::DEVICES) {
            let device = device_row.1;
            let string = |offset| Record(&tree.file[tree.strings.clone()]).text(record.u64(offset) as usize);
            let (sms, warps_per_sm) = (record.u32(36), record.u32(40));
            hardware.push(Hardware { name: string(0), architecture: string(16), sms, warps_per_sm });
            let mut apertures = HashMap::new();
            for (context_row, context) in tree.rows(device_row, kind::CONTEXTS) {
                apertures.insert(context.u64(0), Apertures { shared: context.u64(8), local: context.u64(16) });
                contexts.push(Context { device, handle: context.u64(0) });
                let loaded = tree.rows(context_row, kind::MODULES);
                modules.extend(loaded.map(|(row, module)| (ModuleId { device, handle: module.u64(0) }, row)));
            }
            for (row, grid) in tree.rows(device_row, kind::GRIDS) {
                let launch = Grid {
                    entry: grid.u64(24),
                    grid_dim: grid.dim3(72),
                    block_dim: grid.dim3(84),
                    cluster_dim: grid.dim3(104),
                    context: grid.u64(8),
                    apertures: apertures.get(&grid.u64(8)).copied(),
                    dynamic_shared: None,
                };
                grids.insert((device, grid.u64(0)), (launch, row, grid.u64(48)));
            }
            for (sm_row, sm) in tree.rows(device_row, kind::SMS) {
                if sm.u32(8) != 0 {
                    let pc = (sm.u32(12) != 0).then_some(sm.u64(16));
                    residents.exceptions.push((device, Exception { code: sm.u32(8), pc }));
                }
                for (block_row, block) in tree.rows(sm_row, kind::BLOCKS) {
                    let &(launch, grid, parameters_at) = grids.get(&(device, block.u64(0))).ok_or_else(damaged)?;
                    for (row, record) in tree.rows(block_row, kind::WARPS) {
                        let slot = Slot { device, sm: sm.u32(0), warp: record.u32(8) };
                        let id = WarpId { device, grid: block.u64(0), block: block.dim3(8), rank: 0 };
                        residents.warps.extend(tree.warp(row, record, id, slot, &launch));
                        let shared_size = record.u32(40);
                        rows.insert(slot, WarpRows { grid, parameters_at, block: block_row, warp: row, shared_size });
                    }
                }
            }
        }
        if hardware.is_empty() {
            return Err(damaged());
        }
        Ok(Self { tree, hardware, contexts, modules, grids, residents, rows, announced: false })
    }

    fn rows_of(&self, slot: Slot) -> Result<WarpRows> {
        self.rows.get(&slot).copied().ok_or_else(|| Error::unavailable("that warp"))
    }

    fn lane_row(&self, slot: Slot, lane: u32) -> Result<Row> {
        let found = self.tree.rows(self.rows_of(slot)?.warp, kind::LANES).find(|(_, record)| record.u32(16) == lane);
        found.map(|(row, _)| row).ok_or_else(|| Error::unavailable("that lane"))
    }

    fn read_global(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        // An allocation can span several sections.
        let mut data = Vec::new();
        while data.len() < length {
            let next = address.checked_add(data.len() as u64)?;
            let (start, section) = self.tree.global.range(..=next).next_back()?;
            let rest = self.tree.bytes(section).get((next - start) as usize..).filter(|rest| !rest.is_empty())?;
            data.extend(&rest[..rest.len().min(length - data.len())]);
        }
        Some(data)
    }
}

fn damaged() -> Error {
    Error::Dump("the core dump is truncated or damaged; copy it again, or check the disk that it was written to".into())
}

#[allow(unsafe_code)]
fn map(path: &Path) -> io::Result<memmap2::Mmap> {
    let mut file = File::open(path)?;
    let mut magic = [0; 2];
    if file.read(&mut magic)? == 2 && magic == [0x1f, 0x8b] {
        file.rewind()?;
        let (mut unpacked, mut packed) = (tempfile::tempfile()?, flate2::read::MultiGzDecoder::new(file));
        const STRIDE: u64 = 1 << 29;
        while io::copy(&mut (&mut packed).take(STRIDE), &mut unpacked)? == STRIDE {
            let (done, size) = (packed.get_mut().stream_position()?, packed.get_ref().metadata()?.len());
            tracing::warn!("unpacking {}: {}%", path.display(), 100 * done / size.max(1));
        }
        file = unpacked;
    }
    // SAFETY: the mapping is only read, and every offset into it is checked. As with any mapped file, another
    // process that shortens the dump meanwhile ends this one with SIGBUS; no debugged program depends on it then.
    unsafe { memmap2::Mmap::map(&file) }
}

impl Tree {
    fn parse(file: Box<dyn Deref<Target = [u8]>>) -> Result<Self> {
        let data: &[u8] = &file;
        let header = FileHeader64::<LE>::parse(data).ok();
        let Some(header) = header.filter(|header| header.e_machine(LE) == EM_CUDA && header.e_type(LE) == ET_CORE)
        else {
            let remedy = match header {
                Some(header) if header.e_type(LE) == ET_CORE => "this is a host core file, which gdb opens by itself",
                _ if data.starts_with(b"\xfd7zXZ") => "unpack it with `xz -d` first",
                _ => "run the program with CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 to get one",
            };
            return Err(Error::Dump(format!("not an NVIDIA GPU core dump; {remedy}")));
        };
        let table = header.sections(LE, data).map_err(|_| damaged())?;
        let (mut children, mut global, mut strings) = (HashMap::new(), BTreeMap::new(), 0..0);
        for (index, header) in table.enumerate().skip(1).filter(|(_, header)| header.sh_type(LE) != SHT_NOBITS) {
            let start = header.sh_offset(LE) as usize;
            let end = start.checked_add(header.sh_size(LE) as usize).filter(|&end| end <= data.len());
            let section = Section {
                index: index.0 as u32,
                address: header.sh_addr(LE),
                row_size: header.sh_entsize(LE) as usize,
                bytes: start..end.ok_or_else(damaged)?,
            };
            match header.sh_type(LE).checked_sub(SHT_LOUSER) {
                Some(kind::GLOBAL | kind::MANAGED) => drop(global.insert(section.address, section)),
                Some(kind) => {
                    // A lane can have two local sections. The first is its stack.
                    children.entry(((header.sh_link(LE), header.sh_info(LE)), kind)).or_insert(section);
                }
                None if table.section_name(LE, header) == Ok(b".strtab") => strings = section.bytes,
                None => {}
            }
        }
        Ok(Self { file, children, global, strings })
    }

    fn bytes(&self, section: &Section) -> &[u8] {
        &self.file[section.bytes.clone()]
    }

    fn child(&self, parent: Row, kind: u32) -> Option<&Section> {
        self.children.get(&(parent, kind))
    }

    fn rows(&self, parent: Row, kind: u32) -> impl Iterator<Item = (Row, Record<'_>)> {
        self.child(parent, kind).filter(|section| section.row_size >= 4).into_iter().flat_map(|section| {
            let rows = self.bytes(section).chunks_exact(section.row_size).zip(0..);
            rows.map(|(bytes, row)| ((section.index, row), Record(bytes)))
        })
    }

    fn warp(&self, row: Row, record: Record, id: WarpId, slot: Slot, grid: &Grid) -> Option<Warp> {
        let (valid, active, trapped) = (record.u32(12), record.u32(16), record.u32(20) != 0);
        let pcs = vec![0; WARP_SIZE as usize];
        let mut warp = Warp { id, slot, valid: 0, active, trapped, pcs, exception: None };
        for (_, lane) in self.rows(row, kind::LANES) {
            *warp.pcs.get_mut(lane.u32(16) as usize)? = lane.u64(0);
            warp.valid |= valid & (1 << lane.u32(16));
            warp.id.rank = grid.block_dim.flatten(lane.dim3(20)) / WARP_SIZE;
            if lane.u32(32) != 0 {
                let pc = (record.u32(24) != 0).then_some(record.u64(0));
                warp.exception = Some(Exception { code: lane.u32(32), pc });
            }
        }
        (warp.valid != 0).then(|| warp.compact())
    }
}

impl Device for Dump {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Ok(self.hardware.clone())
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        if std::mem::replace(&mut self.announced, true) {
            return Ok(Vec::new());
        }
        let loads = self.modules.iter().filter_map(|(&module, &row)| {
            let image = self.tree.bytes(self.tree.child(row, kind::RELOCATED_IMAGE)?);
            Some(Event::ModuleLoaded(module, Outline::parse(image).ok()?))
        });
        Ok(loads.chain([Event::Halted]).collect())
    }

    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>> {
        let section = |kind| self.tree.child(*self.modules.get(&module)?, kind);
        // A light dump has only the relocated image, which serves for both.
        let image = section(kind::IMAGE).filter(|_| !relocated).or_else(|| section(kind::RELOCATED_IMAGE));
        Ok(self.tree.bytes(image.ok_or_else(|| Error::unavailable("that module"))?).to_vec())
    }

    fn residents(&mut self) -> Result<Residents> {
        Ok(self.residents.clone())
    }

    fn grid(&mut self, device: u32, grid: u64) -> Result<Grid> {
        let launch = self.grids.get(&(device, grid)).ok_or_else(|| Error::unavailable("that grid"))?.0;
        let bank = self.constant_bank(device, grid, 0).ok();
        Ok(launch.with_bank_0(&self.hardware[device as usize], |size| self.read_global(bank?.start, size)))
    }

    fn holds_memory(&self) -> bool {
        !self.tree.global.is_empty()
    }

    fn contexts(&mut self) -> Result<Vec<Context>> {
        Ok(self.contexts.clone())
    }

    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        Ok(self.rows_of(slot)?.shared_size)
    }

    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        let mut banks =
            self.grids.get(&(device, grid)).into_iter().flat_map(|grid| self.tree.rows(grid.1, kind::CONSTANT_BANKS));
        let (_, found) =
            banks.find(|(_, row)| row.u32(12) == bank).ok_or_else(|| Error::unavailable("that constant bank"))?;
        Ok(found.u64(0)..found.u64(0).saturating_add(found.u32(8).into()))
    }

    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let (parent, kind) = match bank {
            Bank::General => (self.lane_row(slot, lane)?, kind::REGISTERS),
            Bank::Predicate => (self.lane_row(slot, lane)?, kind::PREDICATES),
            Bank::Uniform => (self.rows_of(slot)?.warp, kind::UNIFORM_REGISTERS),
            Bank::UniformPredicate => (self.rows_of(slot)?.warp, kind::UNIFORM_PREDICATES),
        };
        Ok(self.tree.rows(parent, kind).map(|(_, value)| value.u32(0)).collect())
    }

    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        let levels = self.tree.rows(self.lane_row(slot, lane)?, kind::BACKTRACE);
        Ok(levels.map(|(_, level)| (level.u32(16), level.u64(8))).collect::<BTreeMap<_, _>>().into_values().collect())
    }

    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        let part = |parent, kind, start: u64| {
            let section = self.tree.child(parent, kind)?;
            let offset = address.checked_sub(start.max(section.address))?;
            Some(self.tree.bytes(section).get(offset as usize..)?.get(..length)?.to_vec())
        };
        match space {
            Space::Global | Space::Generic(..) => self.read_global(address, length),
            Space::Local(slot, lane) => part(self.lane_row(slot, lane)?, kind::LOCAL, 0),
            Space::Shared(slot) => part(self.rows_of(slot)?.block, kind::SHARED, 0),
            Space::Parameter(slot) => {
                let rows = self.rows_of(slot)?;
                part(rows.grid, kind::PARAMETERS, rows.parameters_at)
            }
        }
        .ok_or_else(|| Error::unavailable("memory that the dump does not hold"))
    }
}
