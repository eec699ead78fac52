//! One process's GPU side, as a client sees it: a few warps listed as threads, each with one lane in view.

mod accesses;
mod barriers;
mod breakpoints;
mod diagnosis;
mod evaluate;
mod faults;
mod focus;
mod frames;
mod hindsight;
mod inventory;
mod listed;
mod memory;
mod notebook;
mod own_stops;
mod post_mortem;
mod recorder;
mod run;
mod stepping;
mod tables;
mod time_travel;
mod values;
mod watches;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

pub use accesses::Touch;
use breakpoints::Breakpoints;
pub use diagnosis::Sample;
use faults::Fault;
pub use faults::{Culprits, FaultKind};
pub use focus::{Location, Selection};
pub use frames::HostRegisters;
use frames::Stack;
use listed::Listed;
pub use memory::AddressSpace;
use own_stops::OwnStops;
pub use recorder::Recorder;
pub use run::{Client, Progress, Stop, Verdict};
pub use stepping::Goal;
use stepping::Journey;
pub use tables::Table;

use crate::device::{Absent, Bank, Device, Event, Exception, Grid, Slot, Warp, WarpId};
use crate::image::Code;
use crate::modules::Modules;
use crate::{Error, Result, Settings};
use cuda_code::ids::has_lane;

/// A listed warp. It stays with the warp for as long as that lives, whichever slot it is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u32);

impl Handle {
    /// Handles are below this.
    pub const LIMIT: u32 = 1 << 18;
    /// Names the warp whose breakpoint condition is being tested, without listing it.
    const PROBE: Self = Self(0);
}

/// One lane of a listed warp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Viewpoint {
    pub warp: Handle,
    pub lane: u32,
}

/// An event that matters to whoever connects and disconnects the driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    Attached,
    Detached,
}

/// What has been read since the warps last moved.
#[derive(Debug, Default)]
struct Snapshot {
    warps: Option<BTreeMap<WarpId, Warp>>,
    exceptions: Vec<(u32, Exception)>,
    grids: HashMap<(u32, u64), Grid>,
    registers: HashMap<(Slot, u32, Bank), Rc<[u32]>>,
    stacks: HashMap<(Slot, u32), Stack>,
}

impl Snapshot {
    fn forget_lanes(&mut self) {
        self.registers.clear();
        self.stacks.clear();
    }
}

/// The GPU side of one process. Whatever needs the devices stopped stops them; only [`Gpu::resume`] restarts them.
pub struct Gpu {
    device: Box<dyn Device>,
    modules: Modules,
    halted: bool,
    snapshot: Snapshot,
    settings: Settings,
    listed: Listed,
    probed: Option<WarpId>,
    focus: Option<Handle>,
    /// The focus that the user was last told of.
    announced: Option<(WarpId, u32)>,
    /// Launches, numbered in the order in which they were first seen.
    kernels: HashMap<(u32, u64), u32>,
    breakpoints: Breakpoints,
    own_stops: OwnStops,
    watches: watches::Watches,
    fault: Option<Fault>,
    /// A step that could not finish alone, and goes on while everything runs.
    following: Option<Journey>,
    is_passing: bool,
    /// In a recording: the warp that the client last resumed by itself.
    stepped_alone: Option<Slot>,
    /// A warp that exited in the step just reported, with the PC to show for it until the next resume.
    ghost: Option<(Handle, u64)>,
}

impl Default for Gpu {
    fn default() -> Self {
        Self {
            device: Box::new(Absent),
            modules: Modules::default(),
            halted: false,
            snapshot: Snapshot::default(),
            settings: Settings::default(),
            listed: Listed::default(),
            probed: None,
            focus: None,
            announced: None,
            kernels: HashMap::new(),
            breakpoints: Breakpoints::default(),
            own_stops: OwnStops::default(),
            watches: Default::default(),
            stepped_alone: None,
            fault: None,
            following: None,
            is_passing: false,
            ghost: None,
        }
    }
}

impl Gpu {
    /// Takes its state from `device` from now on.
    pub fn connect(&mut self, device: impl Device + 'static) {
        (self.device, self.halted, self.snapshot) = (Box::new(device), false, Snapshot::default());
    }

    /// A GPU side with the same shadows and breakpoints and no device: for a forked child, or when the driver is gone.
    pub fn disconnected(&self) -> Self {
        let (modules, breakpoints) = (self.modules.images_only(), self.breakpoints.requests_only());
        Self {
            modules,
            breakpoints,
            settings: self.settings.clone(),
            listed: self.listed.successor(),
            ..Self::default()
        }
    }

    /// Makes a shadow of a cubin that is not loaded yet, so that breakpoints find their places before the program runs.
    pub fn expect_module(&mut self, cubin: Vec<u8>) -> Result<()> {
        self.modules.add_image(cubin, &*self.device).map(drop)
    }

    /// Makes shadows of the modules that define this kernel, even if they have no line information.
    pub fn expect_kernel(&mut self, mangled_name: &str) {
        self.modules.want_kernel(mangled_name, &mut *self.device);
    }

    /// The shadow objects, in the order in which they were made. The list only grows.
    pub fn shadows(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.modules.images().iter().map(|image| image.shadow.elf.as_slice())
    }

    /// Has the driver write a core dump. A light one has no memory.
    pub fn write_dump(&mut self, path: &std::path::Path, is_light: bool) -> Result<()> {
        self.halt()?;
        self.device.write_dump(path, is_light)
    }

    /// Problems that cost the user something but stopped nothing, since the last call.
    pub fn take_complaints(&mut self) -> Vec<String> {
        std::mem::take(&mut self.modules.complaints)
    }

    /// Takes in the device's events. The program waits at them until [`Gpu::acknowledge`].
    pub fn take_events(&mut self) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        for event in self.device.events()? {
            match event {
                Event::ModuleLoaded(module, outline) => self.modules.load(module, outline, &mut *self.device),
                Event::CodePlaced(module, sections) => self.modules.place(module, &sections),
                Event::ModuleUnloaded(module) => {
                    // This is the last chance to see what the program's last launch did.
                    if self.is_watching() {
                        self.halt()?;
                    }
                    self.modules.unload(module);
                    self.forget_unloaded_breakpoints();
                }
                Event::Halted => self.halt()?,
                Event::Attached => notices.push(Notice::Attached),
                Event::Detached => notices.push(Notice::Detached),
            }
        }
        Ok(notices)
    }

    /// Stops the devices, and notes which warps stopped by themselves.
    pub fn halt(&mut self) -> Result<()> {
        if !self.halted {
            self.device.halt()?;
            (self.halted, self.snapshot) = (true, Snapshot::default());
            self.collect_hits()?;
        }
        Ok(())
    }

    /// The warps that the client sees as threads: those that stopped or were focused, while they live.
    pub fn listed(&mut self) -> Vec<Handle> {
        for handle in self.listed.handles().collect::<Vec<_>>() {
            if self.warp(handle).is_err() && self.ghost.is_none_or(|(ghost, _)| ghost != handle) {
                self.listed.remove(handle);
            }
        }
        if self.settings.lists_all_warps {
            for (warp, ..) in self.census().into_iter().flat_map(|census| census.0) {
                self.listed.add(warp.id, warp.leader());
            }
        }
        self.last_listed().collect()
    }

    /// As [`Gpu::listed`], but without stopping the devices to see which have exited.
    pub fn last_listed(&self) -> impl Iterator<Item = Handle> {
        self.listed.handles()
    }

    /// The lane that is in view in a listed warp.
    pub fn viewpoint(&mut self, warp: Handle) -> Result<Viewpoint> {
        let lane = self.listed.get(warp).ok_or_else(exited)?.lane;
        let lane = match self.warp(warp) {
            Ok(state) if !has_lane(state.valid, lane) => state.leader(),
            _ => lane,
        };
        Ok(Viewpoint { warp, lane })
    }

    /// Looks at a lane of any warp, without listing it.
    fn probe<T>(&mut self, warp: &Warp, lane: u32, look: impl FnOnce(&mut Self, Viewpoint) -> T) -> T {
        self.probed = Some(warp.id);
        let seen = look(self, Viewpoint { warp: Handle::PROBE, lane });
        self.probed = None;
        seen
    }

    fn list(&mut self, id: WarpId, lane: u32) -> Viewpoint {
        Viewpoint { warp: self.listed.add(id, lane), lane }
    }

    fn warps(&mut self) -> Result<&BTreeMap<WarpId, Warp>> {
        self.halt()?;
        if self.snapshot.warps.is_none() {
            let residents = self.device.residents()?;
            let warps: BTreeMap<_, _> = residents.warps.into_iter().map(|warp| (warp.id, warp)).collect();
            for id in warps.keys() {
                let next = self.kernels.len() as u32;
                self.kernels.entry((id.device, id.grid)).or_insert(next);
            }
            (self.snapshot.warps, self.snapshot.exceptions) = (Some(warps), residents.exceptions);
        }
        Ok(self.snapshot.warps.get_or_insert_default())
    }

    fn find(&mut self, id: WarpId) -> Result<Option<Warp>> {
        Ok(self.warps()?.get(&id).cloned())
    }

    fn warp(&mut self, handle: Handle) -> Result<Warp> {
        let id = if handle == Handle::PROBE { self.probed } else { self.listed.get(handle).map(|listed| listed.id) };
        self.find(id.ok_or_else(exited)?)?.ok_or_else(exited)
    }

    /// The warp of a lane that has not exited.
    fn lane(&mut self, view: Viewpoint) -> Result<Warp> {
        Some(self.warp(view.warp)?).filter(|warp| has_lane(warp.valid, view.lane)).ok_or_else(exited)
    }

    fn grid(&mut self, id: WarpId) -> Result<Grid> {
        let key = (id.device, id.grid);
        if !self.snapshot.grids.contains_key(&key) {
            self.snapshot.grids.insert(key, self.device.grid(id.device, id.grid)?);
        }
        Ok(self.snapshot.grids[&key])
    }

    fn code_at(&mut self, device: u32, real: u64) -> Option<Code> {
        self.modules.code_at(device, real, &mut *self.device)
    }

    /// The address that the client knows code by. Code in no module keeps its real one.
    fn stable_address(&mut self, device: u32, real: u64) -> u64 {
        self.code_at(device, real).map_or(real, |code| code.address())
    }
}

fn exited() -> Error {
    Error::NoSuchThread("that GPU thread has exited".into())
}
