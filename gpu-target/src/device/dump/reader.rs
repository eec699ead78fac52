//! A core dump as a source of GPU state.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::{Deref, Range};
use std::path::Path;

use cuda_code::cubin::Outline;
use cuda_code::ids::{Bank, LaunchId, WARP_SIZE};

use super::file::Contents;
use super::tree::{ROOT, Row, Tree, damaged, kind};
use crate::device::interface::Device;
use crate::device::record::Record;
use crate::device::types::{
    Apertures, Context, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId,
};
use crate::error::{Error, Result};
use crate::input_file::InputFile;

#[derive(Debug, Clone, Copy)]
struct WarpRows {
    grid: Row,
    parameters_at: u64,
    block: Row,
    warp: Row,
    shared_size: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Launch {
    grid: Grid,
    row: Row,
    /// The offset in constant bank 0 at which the dump's copy of the parameters starts.
    parameters_at: u64,
    parent: Option<u64>,
}

/// An open core dump.
pub struct Dump {
    tree: Tree,
    hardware: Vec<Hardware>,
    contexts: Vec<Context>,
    modules: BTreeMap<ModuleId, Row>,
    grids: HashMap<LaunchId, Launch>,
    residents: Residents,
    rows: HashMap<Slot, WarpRows>,
    holds_memory: bool,
    announced: bool,
}

impl Dump {
    /// Opens the file, after unpacking it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        Self::of_file(&InputFile::open(path)?)
    }

    /// As [`Dump::open`], for a file that is open already.
    pub fn of_file(file: &InputFile) -> Result<Self> {
        let named = |cause: String| Error::Dump(format!("{}: {cause}", file.path().display()));
        let file = file.file().try_clone().map_err(|error| named(format!("cannot read the core dump: {error}")))?;
        Self::read_tables(Contents::File(file)).map_err(|error| named(error.to_string()))
    }

    /// Reads a dump that is already in memory.
    pub fn parse(file: Box<dyn Deref<Target = [u8]>>) -> Result<Self> {
        Self::read_tables(Contents::Memory(file))
    }

    fn read_tables(file: Contents) -> Result<Self> {
        let tree = Tree::parse(file)?;
        let (mut hardware, mut modules, mut grids) = (Vec::new(), BTreeMap::new(), HashMap::new());
        let (mut residents, mut rows, mut contexts) = (Residents::default(), HashMap::new(), Vec::new());
        for (device_row, record) in tree.table(ROOT, kind::DEVICES)?.rows() {
            let device = device_row.1;
            let string = |offset| tree.string(record.u64(offset));
            let (sms, warps_per_sm) = (record.u32(36), record.u32(40));
            hardware.push(Hardware { name: string(0)?, architecture: string(16)?, sms, warps_per_sm });
            let mut apertures = HashMap::new();
            for (context_row, context) in tree.table(device_row, kind::CONTEXTS)?.rows() {
                apertures.insert(context.u64(0), Apertures { shared: context.u64(8), local: context.u64(16) });
                contexts.push(Context { device, handle: context.u64(0) });
                let loaded = tree.table(context_row, kind::MODULES)?;
                modules.extend(loaded.rows().map(|(row, module)| (ModuleId { device, handle: module.u64(0) }, row)));
            }
            for (row, grid) in tree.table(device_row, kind::GRIDS)?.rows() {
                let launch = Grid {
                    entry: grid.u64(24),
                    grid_dim: grid.dim3(72),
                    block_dim: grid.dim3(84),
                    cluster_dim: grid.dim3(104),
                    context: grid.u64(8),
                    apertures: apertures.get(&grid.u64(8)).copied(),
                    dynamic_shared: None,
                };
                let parent = Some(grid.u64(40)).filter(|&parent| parent != 0);
                grids.insert(
                    LaunchId { device, grid: grid.u64(0) },
                    Launch { grid: launch, row, parameters_at: grid.u64(48), parent },
                );
            }
            for (sm_row, sm) in tree.table(device_row, kind::SMS)?.rows() {
                if sm.u32(8) != 0 {
                    let pc = (sm.u32(12) != 0).then_some(sm.u64(16));
                    residents.exceptions.push((device, Exception { code: sm.u32(8), pc }));
                }
                for (block_row, block) in tree.table(sm_row, kind::BLOCKS)?.rows() {
                    let &Launch { grid: launch, row: grid, parameters_at, .. } =
                        grids.get(&LaunchId { device, grid: block.u64(0) }).ok_or_else(damaged)?;
                    for (row, record) in tree.table(block_row, kind::WARPS)?.rows() {
                        let slot = Slot { device, sm: sm.u32(0), warp: record.u32(8) };
                        let id = WarpId { device, grid: block.u64(0), block: block.dim3(8), rank: 0 };
                        residents.warps.extend(read_warp(&tree, row, record, id, slot, &launch)?);
                        // Before driver 570 the row has no size, but the block's copy of the memory has one.
                        let copied = tree.child(block_row, kind::SHARED).map(|section| section.size() as u32);
                        let shared_size = (record.0.len() >= 44).then(|| record.u32(40)).or(copied);
                        rows.insert(slot, WarpRows { grid, parameters_at, block: block_row, warp: row, shared_size });
                    }
                }
            }
        }
        if hardware.is_empty() {
            return Err(damaged());
        }
        let holds_memory = has_global_memory(&tree, grids.values())?;
        Ok(Self { tree, hardware, contexts, modules, grids, residents, rows, holds_memory, announced: false })
    }

    fn rows_of(&self, slot: Slot) -> Result<WarpRows> {
        self.rows.get(&slot).copied().ok_or_else(|| Error::unavailable("that warp"))
    }

    fn lane_row(&self, slot: Slot, lane: u32) -> Result<Row> {
        let lanes = self.tree.table(self.rows_of(slot)?.warp, kind::LANES)?;
        let found = lanes.rows().find(|(_, record)| record.u32(16) == lane);
        found.map(|(row, _)| row).ok_or_else(|| Error::unavailable("that lane"))
    }
}

fn has_global_memory<'a>(tree: &Tree, launches: impl Iterator<Item = &'a Launch>) -> Result<bool> {
    const SKIPS_GLOBAL_MEMORY: u32 = 2;
    let is_skipped = tree.table(ROOT, kind::METADATA)?.rows().any(|(_, row)| row.u32(24) & SKIPS_GLOBAL_MEMORY != 0);
    // Older dumps have no flags. One without global memory still has the constant banks, as sections of that kind.
    let mut banks = HashSet::new();
    for launch in launches {
        banks.extend(tree.table(launch.row, kind::CONSTANT_BANKS)?.rows().map(|(_, row)| row.u64(0)));
    }
    Ok(!is_skipped && tree.global_addresses().any(|address| !banks.contains(&address)))
}

fn read_warp(tree: &Tree, row: Row, record: Record, id: WarpId, slot: Slot, grid: &Grid) -> Result<Option<Warp>> {
    let (valid, active, trapped) = (record.u32(12), record.u32(16), record.u32(20) != 0);
    let pcs = vec![0; WARP_SIZE as usize];
    let mut warp = Warp { id, slot, valid: 0, active, trapped, pcs, exception: None };
    for (_, lane) in tree.table(row, kind::LANES)?.rows() {
        let Some(pc) = warp.pcs.get_mut(lane.u32(16) as usize) else { return Ok(None) };
        *pc = lane.u64(0);
        warp.valid |= valid & (1 << lane.u32(16));
        warp.id.rank = grid.block_dim.flatten(lane.dim3(20)) / WARP_SIZE;
        if lane.u32(32) != 0 {
            let pc = (record.u32(24) != 0).then_some(record.u64(0));
            warp.exception = Some(Exception { code: lane.u32(32), pc });
        }
    }
    Ok((warp.valid != 0).then(|| warp.compact()))
}

impl Device for Dump {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Ok(self.hardware.clone())
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        if std::mem::replace(&mut self.announced, true) {
            return Ok(Vec::new());
        }
        let mut events = Vec::new();
        for (&module, &row) in &self.modules {
            let Some(image) = self.tree.child(row, kind::RELOCATED_IMAGE) else { continue };
            match Outline::parse(&self.tree.bytes(image)?) {
                Ok(outline) => events.push(Event::ModuleLoaded(module, outline)),
                Err(error) => tracing::warn!("a GPU module has no symbols: {error}"),
            }
        }
        events.push(Event::Halted);
        Ok(events)
    }

    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>> {
        let section = |kind| self.tree.child(*self.modules.get(&module)?, kind);
        // A light dump has only the relocated image, which serves for both.
        let image = section(kind::IMAGE).filter(|_| !relocated).or_else(|| section(kind::RELOCATED_IMAGE));
        self.tree.bytes(image.ok_or_else(|| Error::unavailable("that module"))?)
    }

    fn residents(&mut self) -> Result<Residents> {
        Ok(self.residents.clone())
    }

    fn grid(&mut self, device: u32, grid: u64) -> Result<Grid> {
        let launch = self.grids.get(&LaunchId { device, grid }).ok_or_else(|| Error::unavailable("that grid"))?.grid;
        let bank = self.constant_bank(device, grid, 0).ok();
        Ok(launch.with_bank_0(&self.hardware[device as usize], |size| self.tree.read_global(bank?.start, size).ok()?))
    }

    fn holds_memory(&self) -> bool {
        self.holds_memory
    }

    fn omits_host_memory(&self) -> bool {
        true
    }

    fn parent_grid(&mut self, device: u32, grid: u64) -> Result<Option<u64>> {
        Ok(self.grids.get(&LaunchId { device, grid }).and_then(|launch| launch.parent))
    }

    fn contexts(&mut self) -> Result<Vec<Context>> {
        Ok(self.contexts.clone())
    }

    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        self.rows_of(slot)?.shared_size.ok_or_else(|| Error::unavailable("the size of shared memory"))
    }

    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        let missing = || Error::unavailable("that constant bank");
        let launch = self.grids.get(&LaunchId { device, grid }).ok_or_else(missing)?;
        let banks = self.tree.table(launch.row, kind::CONSTANT_BANKS)?;
        let (_, found) = banks.rows().find(|(_, row)| row.u32(12) == bank).ok_or_else(missing)?;
        Ok(found.u64(0)..found.u64(0).saturating_add(found.u32(8).into()))
    }

    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let (parent, kind) = match bank {
            Bank::General => (self.lane_row(slot, lane)?, kind::REGISTERS),
            Bank::Predicate => (self.lane_row(slot, lane)?, kind::PREDICATES),
            Bank::Uniform => (self.rows_of(slot)?.warp, kind::UNIFORM_REGISTERS),
            Bank::UniformPredicate => (self.rows_of(slot)?.warp, kind::UNIFORM_PREDICATES),
        };
        Ok(self.tree.table(parent, kind)?.rows().map(|(_, value)| value.u32(0)).collect())
    }

    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        let levels = self.tree.table(self.lane_row(slot, lane)?, kind::BACKTRACE)?;
        let levels: BTreeMap<_, _> = levels.rows().map(|(_, level)| (level.u32(16), level.u64(8))).collect();
        Ok(levels.into_values().collect())
    }

    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        let part = |parent, kind, start: u64| {
            let Some(section) = self.tree.child(parent, kind) else { return Ok(None) };
            let offset = address.checked_sub(start.max(section.address));
            offset.map_or(Ok(None), |offset| self.tree.part(section, offset, length))
        };
        match space {
            Space::Global | Space::Generic(..) => self.tree.read_global(address, length),
            Space::Local(slot, lane) => part(self.lane_row(slot, lane)?, kind::LOCAL, 0),
            Space::Shared(slot) => part(self.rows_of(slot)?.block, kind::SHARED, 0),
            Space::Parameter(slot) => {
                let rows = self.rows_of(slot)?;
                part(rows.grid, kind::PARAMETERS, rows.parameters_at)
            }
        }?
        .ok_or_else(|| Error::unavailable("memory that the dump does not hold"))
    }
}
