//! The process that a `monitor` command is about, and the coordinates in its GPU.

use anyhow::{Context, Result};
use gpu_target::{Dim3, Gpu, Location, Selection, Viewpoint};
use protocol_ext::monitor::{Axis, Coordinate, Position};

use crate::cuda::CudaProcess;
use crate::session::threads::ThreadView;
use crate::target::Debugger;

const NO_FOCUS: &str = "the focus is not on a GPU thread; `info cuda kernels` shows what is running";

/// There may be no process, since settings can be changed before a program starts.
pub struct CurrentProcess<'a> {
    debugger: &'a mut Debugger,
    threads: &'a ThreadView,
}

pub(super) fn position(at: &Location, axis: Axis) -> [u64; 3] {
    let triple = |Dim3 { x, y, z }| [x, y, z].map(u64::from);
    let single = |number: u32| [number.into(), 0, 0];
    match axis {
        Axis::Kernel => single(at.kernel),
        Axis::Grid => [at.grid, 0, 0],
        Axis::Cluster => triple(at.cluster),
        Axis::Block => triple(at.block),
        Axis::Thread => triple(at.thread),
        Axis::Device => single(at.slot.device),
        Axis::Sm => single(at.slot.sm),
        Axis::Warp => single(at.slot.warp),
        Axis::Lane => single(at.lane),
    }
}

impl<'a> CurrentProcess<'a> {
    pub fn new(debugger: &'a mut Debugger, threads: &'a ThreadView) -> Self {
        Self { debugger, threads }
    }

    pub fn debugger(&mut self) -> &mut Debugger {
        self.debugger
    }

    pub fn threads(&self) -> &'a ThreadView {
        self.threads
    }

    pub fn pid(&self) -> Result<i32> {
        self.threads.pid(self.debugger)
    }

    /// The process's CUDA side, which stays dormant if it is.
    pub fn cuda(&mut self) -> Result<&mut CudaProcess> {
        let cuda = self.debugger.cuda_mut(self.pid()?);
        cuda.context("the GPU is not being debugged: there is no NVIDIA driver, or --gpu=off was given")
    }

    /// The process's GPU, with its driver armed.
    pub fn gpu(&mut self) -> Result<&mut Gpu> {
        self.debugger.wake(self.pid()?)?;
        Ok(self.cuda()?.gpu_mut())
    }

    pub fn focus_location(&mut self) -> Result<Location> {
        self.gpu()?.focus_location().context(NO_FOCUS)
    }

    pub fn focus_pc(&mut self) -> Result<u64> {
        let view = self.focus()?;
        Ok(self.gpu()?.host_registers(view)?.pc)
    }

    pub fn focus(&mut self) -> Result<Viewpoint> {
        self.gpu()?.focus().context(NO_FOCUS)
    }

    pub fn selection(&mut self, coordinates: &[Coordinate]) -> Result<Selection> {
        let mut wanted = Selection::default();
        for &(axis, place) in coordinates {
            let place = match place {
                Position::At(place) => place,
                Position::Current => position(&self.focus_location()?, axis),
                Position::Any => continue,
            };
            // Nothing has a coordinate that large, so this is reported as out of range.
            let [x, y, z] = place.map(|part| part.try_into().unwrap_or(u32::MAX));
            match axis {
                Axis::Kernel => wanted.kernel = Some(x),
                Axis::Grid => wanted.grid = Some(place[0]),
                Axis::Cluster => wanted.cluster = Some(Dim3::new(x, y, z)),
                Axis::Block => wanted.block = Some(Dim3::new(x, y, z)),
                Axis::Thread => wanted.thread = Some(Dim3::new(x, y, z)),
                Axis::Device => wanted.device = Some(x),
                Axis::Sm => wanted.sm = Some(x),
                Axis::Warp => wanted.warp = Some(x),
                Axis::Lane => wanted.lane = Some(x),
            }
        }
        Ok(wanted)
    }
}
