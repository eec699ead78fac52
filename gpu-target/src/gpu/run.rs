//! Run control: whether one warp moves or all of them, and what ends that.

use std::collections::BTreeSet;
use std::ops::Range;

use super::frames::Frame;
use super::stepping::{Journey, Outcome};
use super::{FaultKind, Goal, Gpu, Handle, Snapshot, Viewpoint};
use crate::Result;
use crate::device::WarpId;
use cuda_code::sass::INSTRUCTION_SIZE;

/// What run control needs from the debugger's side.
pub trait Client {
    /// Whether the breakpoint at `address` stops for this lane.
    fn test(&mut self, gpu: &mut Gpu, lane: Viewpoint, address: u64) -> Verdict;
    /// Whether the user has pressed Ctrl-C.
    fn interrupted(&mut self) -> bool;
}

/// What a breakpoint's condition says of one lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It stops.
    Stop,
    /// It does not, but another lane might.
    NotThisLane,
    /// It does not, for reasons that hold for the whole warp.
    NotThisWarp,
}

/// Why the GPU stopped, and in which warp.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Stop {
    Stepped(Handle),
    Breakpoint(Handle),
    Interrupted(Handle),
    Launched(Handle),
    /// A recording has ended here.
    Recorded(Handle),
    /// A watched value has changed. There is no warp when none is left. The note says who wrote it.
    Watched {
        warp: Option<Handle>,
        /// There is none where the value has yet to be made, which a client would take for an error.
        address: Option<u64>,
        note: String,
    },
    EndOfHistory {
        warp: Handle,
        is_start: bool,
    },
    /// There is no warp when the one at fault has exited.
    Fault {
        warp: Option<Handle>,
        kind: FaultKind,
        name: String,
    },
}

impl Stop {
    /// The warp that it is in.
    pub fn warp(&self) -> Option<Handle> {
        match *self {
            Self::Stepped(warp)
            | Self::Breakpoint(warp)
            | Self::Interrupted(warp)
            | Self::Launched(warp)
            | Self::Recorded(warp)
            | Self::EndOfHistory { warp, .. } => Some(warp),
            Self::Fault { warp, .. } | Self::Watched { warp, .. } => warp,
        }
    }
}

/// What came of a resume.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// The devices are halted, with this to report.
    Stopped(Stop),
    /// The devices run. Call [`Gpu::check`] after each batch of events.
    Running,
    /// The only warp that was resumed has exited.
    Gone,
}

impl Gpu {
    /// Moves one warp towards a goal, or with no goal lets all run.
    ///
    /// Other warps move, and are reported, only if `others_resumed`; a barrier is the one exception to the first.
    pub fn resume(
        &mut self,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        client: &mut dyn Client,
    ) -> Result<Progress> {
        (self.ghost, self.following) = (None, None);
        let journey = match mover {
            Some((warp, Some(Goal::Instruction))) if others_resumed => {
                let goal = self.rest_of_inlined_call(warp).map_or(Goal::Instruction, Goal::Leave);
                self.journey(warp, goal, true)
            }
            Some((warp, Some(goal))) => self.journey(warp, goal, others_resumed),
            Some((warp, None)) => self.journey(warp, Goal::Reach(BTreeSet::new()), others_resumed),
            None => match self.step_in_disguise()? {
                None => self.watched_warp().and_then(|warp| self.journey(warp, Goal::Reach(BTreeSet::new()), true)),
                journey => journey,
            },
        };
        if let Some(journey) = journey {
            match self.travel(&journey, client)? {
                Outcome::Stopped(stop) => return Ok(Progress::Stopped(stop)),
                Outcome::Blocked if others_resumed => self.following = Some(journey),
                Outcome::Blocked => return Ok(Progress::Stopped(Stop::Interrupted(journey.warp))),
                Outcome::Exited(pc) if !others_resumed && journey.goal == Goal::Instruction => {
                    return Ok(Progress::Stopped(self.leave_ghost(journey.warp, pc)));
                }
                Outcome::Exited(_) => {}
            }
        }
        if !others_resumed {
            return Ok(Progress::Gone);
        }
        Ok(self.check(client)?.map_or(Progress::Running, Progress::Stopped))
    }

    /// The end of a step from `pc` for a warp that is gone. gdb steps a thread off a breakpoint alone, and hangs unless
    /// it hears that the step ended. The warp stays listed until the next resume.
    pub fn leave_ghost(&mut self, warp: Handle, pc: u64) -> Stop {
        self.listed.revive(warp);
        self.ghost = Some((warp, pc + INSTRUCTION_SIZE));
        Stop::Stepped(warp)
    }

    /// While all warps are meant to run: finds out why the devices have halted, if they have, and restarts them unless
    /// there is something to report.
    pub fn check(&mut self, client: &mut dyn Client) -> Result<Option<Stop>> {
        if !self.halted {
            return Ok(None);
        }
        self.check_hits()?;
        if let Some(stop) = self.report_fault()? {
            return Ok(Some(stop));
        }
        if let Some(stop) = self.compare_watches(None, None)? {
            return Ok(Some(stop));
        }
        if let Some(journey) = self.following.take() {
            match self.rejoin(&journey, client)? {
                Outcome::Stopped(stop) => return Ok(Some(stop)),
                Outcome::Blocked => self.following = Some(journey),
                Outcome::Exited(_) => {}
            }
        }
        let (targets, waypoints) = match self.following.clone() {
            Some(journey) => (journey.targets(), self.waypoints(&journey)?),
            None => Default::default(),
        };
        if let Some(stop) = self.report_hit(client, &targets)? {
            return Ok(Some(stop));
        }
        self.breakpoints.established = self.breakpoints.requested.keys().copied().collect();
        self.plant(&self.breakpoints.established | &waypoints)?;
        self.run_freely().map(|()| None)
    }

    /// Whether a step is still under way, though all warps run.
    pub fn is_following(&self) -> bool {
        self.following.is_some()
    }

    /// Restarts the devices with their breakpoints as they are, whatever has stopped them.
    pub fn run_freely(&mut self) -> Result<()> {
        self.device.resume()?;
        (self.halted, self.snapshot, self.breakpoints.solo_hint) = (false, Snapshot::default(), false);
        self.breakpoints.seen.clear();
        Ok(())
    }

    /// Stops the devices, and picks a warp to show if any is resident: the one at fault, the focus, or the first.
    pub fn interrupt(&mut self) -> Result<Option<Stop>> {
        self.halt()?;
        self.following = None;
        if let Some(stop) = self.report_fault()? {
            return Ok(Some(stop));
        }
        if let Some(view) = self.focus() {
            return Ok(Some(Stop::Interrupted(view.warp)));
        }
        let first =
            self.census()?.0.iter().min_by_key(|(warp, ..)| !warp.trapped).map(|(warp, ..)| (warp.id, warp.leader()));
        first.map(|(id, lane)| self.stop_in(id, lane).map(Stop::Interrupted)).transpose()
    }

    /// Makes a lane the focus for a stop.
    pub(super) fn stop_in(&mut self, id: WarpId, lane: u32) -> Result<Handle> {
        let view = self.list(id, lane);
        self.set_focus(view)?;
        self.own_stops.launched.insert((id.device, id.grid));
        // The client takes in shadows only while it thinks the program runs. So whatever the user can look at during
        // this stop gets its shadow now: this lane's frames, and every resident kernel.
        let frame = Frame::innermost(&self.lane(view)?, lane);
        let mut places: Vec<(u32, u64)> = self.call_stack(frame)?.iter().map(|&pc| (id.device, pc)).collect();
        let mut launches: Vec<WarpId> = self.warps()?.keys().copied().collect();
        launches.dedup_by_key(|id| (id.device, id.grid));
        for launch in launches {
            places.push((launch.device, self.grid(launch)?.entry));
        }
        places.into_iter().for_each(|(device, real)| drop(self.code_at(device, real)));
        Ok(view.warp)
    }

    /// Says that the client is in the middle of stepping over or out of something, until it says otherwise.
    pub fn hint_passing(&mut self, is_passing: bool) {
        self.is_passing = is_passing;
    }

    /// gdb gets through an inlined call by single steps, however long that takes. Any place after it will do as well.
    pub(super) fn rest_of_inlined_call(&mut self, warp: Handle) -> Option<Vec<Range<u64>>> {
        let view = self.viewpoint(warp).ok().filter(|_| self.is_passing)?;
        let pc = self.host_registers(view).ok()?.pc;
        self.modules.code(pc)?.inlined_call()
    }

    /// Clients do `finish`, `next` over a call and `step` past a prologue by planting a breakpoint and continuing
    /// everything. Taken at their word, thousands of warps would run ahead, and each would hit that breakpoint.
    pub(super) fn step_in_disguise(&mut self) -> Result<Option<Journey>> {
        let requested = self.breakpoints.requested.iter();
        let new = requested
            .filter(|&(address, &conditional)| !conditional && !self.breakpoints.established.contains(address));
        let new: BTreeSet<u64> = new.map(|(&address, _)| address).collect();
        if new.is_empty() || !self.halted {
            return Ok(None);
        }
        let mut candidates = self.listed();
        candidates.sort_by_key(|&handle| Some(handle) != self.focus);
        for handle in candidates {
            let view = self.viewpoint(handle)?;
            let frame = Frame::innermost(&self.lane(view)?, view.lane);
            let callers = self.call_stack(frame)?;
            let mut landmarks: BTreeSet<u64> =
                callers[1..].iter().map(|&real| self.stable_address(frame.slot.device, real)).collect();
            landmarks.extend(self.code_at(frame.slot.device, frame.pc).and_then(|code| {
                let function = code.image.cubin.function_index(code.offset)?;
                let (entry, body) = (code.function()?.range.start, code.image.shadow.bodies[function]);
                (code.offset == entry && body != entry).then(|| code.address_of(body))
            }));
            let targets = if self.breakpoints.solo_hint { new.clone() } else { &landmarks & &new };
            if !targets.is_empty() {
                return Ok(self.journey(handle, Goal::Reach(targets), true));
            }
        }
        Ok(None)
    }
}
