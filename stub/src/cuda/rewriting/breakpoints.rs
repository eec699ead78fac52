//! Putting the client's breakpoints into modules as they load, and knowing when that lets the driver stay dormant.
//!
//! A breakpoint that comes after its module has loaded cannot be put in. The driver is then armed for it.
//! The checks for watchpoints go in at the same time, if the user has asked for them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use cuda_code::rewrite::{Condition, Rewritten, add_breakpoints, add_breakpoints_and_store_checks};
use gpu_target::Gpu;
use gpu_target::waiting::run_beside;

use super::switches::{PATIENCE, Switches};
use crate::host::Memory;

/// Which of the client's breakpoints have been looked for in every module that the program has loaded.
#[derive(Debug, Default)]
enum Searched {
    #[default]
    NothingLoaded,
    /// Those with these places, as the user typed them.
    For(BTreeSet<String>),
    /// A module was loaded with no look at it.
    Incomplete,
}

#[derive(Debug, Default)]
pub struct LoadBreakpoints {
    /// The places of the client's breakpoints. There are none while modules are to be left alone.
    places: Option<BTreeSet<String>>,
    searched: Searched,
    /// The program's runtime is known to load its modules by public calls, so the driver need not be armed to confirm that.
    expects_public_loads: bool,
    /// They are made for the first breakpoint, and that is tried only once.
    switches: Option<Option<Switches>>,
    /// The breakpoints that have been put in since the switches were last set.
    new: BTreeSet<u32>,
    /// Every module so far has got checks before its stores.
    checks_stores: bool,
}

impl LoadBreakpoints {
    /// Says what the modules that load from now on are searched for.
    pub fn search_for(&mut self, places: Option<BTreeSet<String>>) {
        self.places = places;
    }

    pub fn set_expects_public_loads(&mut self, expects: bool) {
        self.expects_public_loads = expects;
    }

    /// Call this before the first load.
    pub fn set_checks_stores(&mut self, checks_stores: bool) {
        self.checks_stores = checks_stores;
    }

    pub fn checks_stores(&self) -> bool {
        self.checks_stores
    }

    /// Says that a module is being loaded whose breakpoints, if it has any, only an armed driver can find.
    pub(super) fn miss_breakpoints(&mut self) {
        self.searched = Searched::Incomplete;
    }

    /// Says that the same goes for its stores.
    pub(super) fn miss_load(&mut self) {
        (self.searched, self.checks_stores) = (Searched::Incomplete, false);
    }

    /// Returns the index of the cubin's shadow, if it has one that the client must read before the load goes on.
    pub(super) fn preview(&mut self, cubin: &[u8], gpu: &mut Gpu) -> Option<usize> {
        let previewed = self.places.as_ref().and_then(|places| Some((places, gpu.preview_module(cubin).ok()?)));
        self.checks_stores = self.checks_stores && (previewed.is_some() || gpu.note_module(cubin).is_ok());
        self.searched = match (&self.searched, previewed) {
            (Searched::NothingLoaded, Some((places, _))) => Searched::For(places.clone()),
            (Searched::For(earlier), Some((places, _))) => Searched::For(earlier & places),
            (Searched::Incomplete, _) | (_, None) => Searched::Incomplete,
        };
        previewed?.1
    }

    /// Returns the cubin with breakpoints, checks and exit barriers, or `None` if it gets nothing but the barriers.
    pub(super) fn add(
        &mut self,
        (cubin, shadow): (&[u8], Option<usize>),
        gpu: &mut Gpu,
        allocate: impl FnOnce() -> Result<Switches>,
    ) -> Result<Option<Rewritten>> {
        let mut planned = shadow.map(|shadow| gpu.plan_kernel_breakpoints(shadow)).unwrap_or_default();
        // A client that names no places keeps the driver armed, so it gains only from a test of the condition.
        if self.places.as_ref().is_none_or(BTreeSet::is_empty) {
            planned.retain(|breakpoint| breakpoint.condition != Condition::ALWAYS);
        }
        let allocate =
            || allocate().inspect_err(|error| tracing::debug!("breakpoints stay out of kernels: {error:#}")).ok();
        let is_wanted = self.checks_stores || !planned.is_empty();
        let switches = if is_wanted { self.switches.get_or_insert_with(allocate).as_ref() } else { None };
        let add = if self.checks_stores { add_breakpoints_and_store_checks } else { add_breakpoints };
        let added = switches.map(Switches::board).map(|board| run_beside(|| add(cubin, &planned, board)));
        let (rewritten, numbers) = added.transpose()?.unzip();
        self.checks_stores &= rewritten.as_ref().is_some_and(|own| own.uncovered.is_empty());
        let numbers = BTreeSet::from_iter(numbers.into_iter().flatten());
        tracing::debug!(?planned, ?numbers, "breakpoints in kernels");
        self.new.extend(&numbers);
        if let Some(shadow) = shadow {
            gpu.note_kernel_breakpoints(shadow, numbers);
        }
        Ok(rewritten)
    }

    fn switches(&mut self) -> Option<&mut Switches> {
        self.switches.as_mut()?.as_mut()
    }

    pub fn has_switches(&self) -> bool {
        self.on().is_some()
    }

    fn on(&self) -> Option<&BTreeSet<u32>> {
        Some(self.switches.as_ref()?.as_ref()?.on())
    }

    /// If the breakpoints in kernels are all that a client with these places needs, returns their numbers.
    pub fn sufficient(&self, places: &[String], gpu: &Gpu) -> Option<BTreeSet<u32>> {
        let searched = match &self.searched {
            Searched::For(searched) => searched,
            Searched::NothingLoaded if self.expects_public_loads => self.places.as_ref()?,
            Searched::NothingLoaded | Searched::Incomplete => return None,
        };
        // A client that names no places may have breakpoints that the stub has not heard of.
        let is_searched = !places.is_empty() && places.iter().all(|place| searched.contains(place));
        is_searched.then(|| gpu.sufficient_kernel_breakpoints())?
    }

    pub fn are_on(&self, numbers: &BTreeSet<u32>) -> bool {
        numbers.iter().all(|number| self.on().is_some_and(|on| on.contains(number)))
    }

    /// Whether a warp can trap to call the stub.
    pub fn may_call(&self) -> bool {
        self.on().is_some_and(|on| !on.is_empty())
    }

    pub fn turn_on(&mut self, numbers: &BTreeSet<u32>, memory: &mut Memory) -> Result<()> {
        self.switches().map_or(Ok(()), |switches| switches.turn_on(numbers, memory))
    }

    /// Turns the new breakpoints on if the stub `hears_calls`, and otherwise turns all off.
    ///
    /// One that the client removes stays on, since clients lift theirs now and then. It costs one needless attach.
    pub fn set_switches(&mut self, hears_calls: bool, memory: &mut Memory) -> Result<()> {
        let new = std::mem::take(&mut self.new);
        match self.switches() {
            Some(switches) if !hears_calls => switches.turn_all_off(memory),
            Some(switches) if !new.is_empty() => switches.turn_on(&new, memory),
            _ => Ok(()),
        }
    }

    /// Makes the checks of stores look for this range.
    pub fn watch(&mut self, range: Option<Range<u64>>, memory: &mut Memory) -> Result<()> {
        self.switches().map_or(Ok(()), |switches| switches.watch(range, memory))
    }

    /// Whether the stub should attach though the driver has announced nothing.
    pub fn is_look_due(&mut self, memory: &Memory) -> bool {
        self.switches().is_some_and(|switches| switches.has_unannounced_call(memory) || switches.is_comparison_due())
    }

    /// When [`Self::is_look_due`] should next be asked.
    pub fn next_look(&self) -> Option<Instant> {
        self.may_call().then(|| Instant::now() + PATIENCE)
    }
}
