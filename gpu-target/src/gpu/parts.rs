//! The parts of a [`Gpu`], and its life: connecting, settings, modules and events.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::checks::program::CheckedProgram;
use crate::control::breakpoints::Breakpoints;
use crate::control::events::{Notice, take_events};
use crate::control::run::Run;
use crate::control::stepper::Stepper;
use crate::control::watches::Watches;
use crate::device::interface::Device;
use crate::error::Result;
use crate::inspect::saved_findings::saved_fault;
use crate::modules::lost_sources::ProgramStrings;
use crate::record::replay_control::ReplayControl;
use crate::settings::Settings;
use crate::state::faults::CheckSource;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;
use crate::view::shadow::Dialect;

/// The GPU side of one process. Whatever needs the devices stopped stops them, and they stay so until they are resumed.
#[derive(Default)]
pub struct Gpu {
    pub(super) machine: Machine,
    pub(super) warps: WarpList,
    pub(super) breakpoints: Breakpoints,
    pub(super) watches: Watches,
    pub(super) stepper: Stepper,
    pub(super) replay: ReplayControl,
}

impl Gpu {
    /// Borrows the parts for a resume.
    pub(super) fn split(&mut self) -> (Run<'_>, &mut Stepper, &mut ReplayControl) {
        let Self { machine, warps, breakpoints, watches, stepper, replay } = self;
        (Run { machine, warps, breakpoints, watches }, stepper, replay)
    }

    /// Takes its state from `device` from now on.
    pub fn connect(&mut self, device: impl Device + 'static) {
        self.machine.connect(Box::new(device));
        if let Some(finding) = saved_fault(&self.machine).and_then(|fault| fault.check) {
            self.machine.faults_mut().set_check_source(CheckSource::Saved(finding.into()));
        }
    }

    /// Says where the checks in the program's kernels log their findings, so that a stop at one is understood.
    pub fn expect_findings(&mut self, program: CheckedProgram) {
        self.machine.faults_mut().set_check_source(CheckSource::Live(program));
    }

    /// A GPU side with the same shadows and breakpoints and no device: for a forked child, or when the driver is gone.
    pub fn disconnected(&self) -> Self {
        Self {
            machine: self.machine.disconnected(),
            warps: self.warps.successor(),
            breakpoints: self.breakpoints.successor(),
            watches: self.watches.successor(),
            ..Self::default()
        }
    }

    /// Says where to find the source of kernels that were compiled from strings, for modules that are loaded later.
    pub fn look_for_sources_in(&mut self, program: impl ProgramStrings + 'static) {
        self.machine.source().look_for_sources_in(Rc::new(program));
    }

    /// Replaces the settings. They take effect at the next resume.
    pub fn configure(&mut self, settings: Settings) {
        self.machine.configure(&settings);
        self.warps.configure(&settings);
        self.breakpoints.configure(&settings);
        self.watches.configure(&settings);
    }

    /// Says who reads the shadows. That must not change once a client has begun to read one.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.machine.source().set_dialect(dialect);
    }

    /// Makes a shadow of a cubin that is not loaded yet, so that breakpoints find their places before the program runs.
    pub fn expect_module(&mut self, cubin: Vec<u8>) -> Result<()> {
        self.machine.source().expect_module(cubin.into())
    }

    /// Makes shadows of the modules that define this kernel, even if they have no line information.
    pub fn expect_kernel(&mut self, mangled_name: &str) {
        self.machine.source().want_kernel(mangled_name);
    }

    /// Does so for each kernel that one of these places of breakpoints may name. They replace those of the last call.
    pub fn expect_names(&mut self, places: &[String]) {
        self.machine.source().want_names(places);
    }

    /// The mangled names of the program's kernels whose code has been put on a device since the last call.
    pub fn take_new_kernels(&mut self) -> BTreeSet<String> {
        self.machine.source().take_new_kernels()
    }

    /// Whether any module is loaded on a device.
    pub fn has_modules(&self) -> bool {
        !self.machine.modules().is_empty()
    }

    /// The shadow objects, in the order in which they were made. The list only grows, so each keeps its index. One that
    /// has been given to [`Gpu::release_shadow`] is empty.
    pub fn shadows(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.machine.modules().images().count()).map(|index| self.shadow(index).unwrap_or_default())
    }

    /// The shadow at an index of [`Gpu::shadows`], unless it has been released.
    pub fn shadow(&self, index: usize) -> Option<&[u8]> {
        self.machine.modules().images().shadow(index)
    }

    /// The indices of the shadows whose code was unloaded long ago, and that have not been released.
    ///
    /// No warp can be at their addresses again: if the same cubin comes back, it gets a new shadow. A debugger should
    /// make its client forget each of them, and then release it.
    pub fn retired_shadows(&self) -> impl Iterator<Item = usize> {
        self.machine.modules().images().retired_shadows()
    }

    /// Frees a retired shadow, which the client must not read any more. Any other shadow is left alone.
    pub fn release_shadow(&mut self, index: usize) {
        self.machine.source().release_shadow(index);
    }

    /// Returns the problems since the last call that cost the user something but stopped nothing.
    pub fn take_complaints(&mut self) -> Vec<String> {
        self.machine.take_complaints()
    }

    /// Takes in the device's events. The program waits at them until [`Gpu::acknowledge`].
    pub fn take_events(&mut self) -> Result<Vec<Notice>> {
        take_events(&mut self.machine, self.breakpoints.own_mut(), &self.watches)
    }

    /// Lets the program go on from the events seen so far, once the code that they brought has its breakpoints.
    pub fn acknowledge(&mut self) -> Result<()> {
        self.split().0.acknowledge()
    }

    /// Acknowledges the events of an attach or a detach. Unlike [`Gpu::acknowledge`], it plants no breakpoints.
    pub fn release_program(&mut self) -> Result<()> {
        self.machine.source().acknowledge()
    }
}
