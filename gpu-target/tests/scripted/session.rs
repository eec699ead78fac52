//! A `Gpu` on a scripted device, driven as a debugger would drive it.

use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;

use gpu_target::{Client, Extent, Goal, Gpu, Handle, Place, Progress, Stop, Verdict, Viewpoint};

use crate::cubin::{KERNEL, Op};
use crate::device::{Call, Script, Scripted};

/// A client whose breakpoints all have this condition.
pub struct Condition<F>(pub F);

impl<F: FnMut(&mut Gpu, Viewpoint) -> Verdict> Client for Condition<F> {
    fn test(&mut self, gpu: &mut Gpu, lane: Viewpoint, _: u64) -> Verdict {
        self.0(gpu, lane)
    }

    fn interrupted(&mut self) -> bool {
        false
    }
}

pub fn unconditional() -> impl Client {
    Condition(|_: &mut Gpu, _| Verdict::Stop)
}

pub struct Session {
    pub gpu: Gpu,
    /// The first warp, which has the focus at the start.
    pub first: Handle,
    device: Scripted,
    /// The stable address of the first instruction.
    code: u64,
}

impl Session {
    /// Starts with the program loaded as module 0, and with one halted warp at each of `starts`.
    pub fn new(program: &[Op], starts: &[usize]) -> Self {
        Self::of(Gpu::default(), program, starts)
    }

    /// Does the same with a `Gpu` that has been prepared for the load.
    pub fn of(mut gpu: Gpu, program: &[Op], starts: &[usize]) -> Self {
        let device = Scripted(Rc::new(RefCell::new(Script::new(program, starts))));
        device.0.borrow_mut().load(0);
        gpu.connect(device.clone());
        gpu.expect_kernel(KERNEL);
        gpu.take_events().unwrap();
        let first = gpu.interrupt().unwrap().unwrap().warp().unwrap();
        let code = gpu.instructions_at(&Place::Function(KERNEL.into()), Extent::Instructions(1)).pop_first().unwrap();
        device.0.borrow_mut().calls.clear();
        Self { gpu, first, device, code }
    }

    pub fn script(&self) -> RefMut<'_, Script> {
        self.device.0.borrow_mut()
    }

    /// The calls that have controlled the device since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.script().calls)
    }

    /// The stable address of an instruction.
    pub fn address(&self, index: usize) -> u64 {
        self.code + 16 * index as u64
    }

    /// The goal of stepping out of a line that consists of these instructions.
    pub fn leave(&self, line: Range<usize>) -> Goal {
        Goal::Leave(std::iter::once(self.address(line.start)..self.address(line.end)).collect())
    }

    /// Steps the first warp.
    pub fn step(&mut self, goal: Goal, others_resumed: bool) -> Progress {
        self.gpu.resume(Some((self.first, Some(goal))), others_resumed, &mut unconditional()).unwrap()
    }

    /// Lets all warps run, until a stop or until the device has nothing more to say.
    pub fn continue_all(&mut self, client: &mut dyn Client) -> Option<Stop> {
        if let Progress::Stopped(stop) = self.gpu.resume(None, true, client).unwrap() {
            return Some(stop);
        }
        (0..10).find_map(|_| {
            self.gpu.take_events().unwrap();
            self.gpu.check(client).unwrap()
        })
    }

    /// The number of the focused thread, and the index of its next instruction.
    pub fn focus(&mut self) -> (u32, usize) {
        let view = self.gpu.focus().unwrap();
        let index = (self.gpu.host_registers(view).unwrap().pc - self.code) / 16;
        (self.gpu.location(view).unwrap().thread.x, index as usize)
    }
}
