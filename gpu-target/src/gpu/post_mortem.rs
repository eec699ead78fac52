//! All that can be said of a fault.

use super::frames::Frame;
use super::{Culprits, FaultKind, Gpu, Touch};
use crate::device::{Bank, Space, Warp};
use crate::findings::{self, Kernel, Nearest};
use crate::image::Code;
use cuda_code::sass::{INSTRUCTION_SIZE, Region};

impl Gpu {
    pub(super) fn describe_fault(&mut self, kernels: &[Kernel]) -> Option<findings::Fault> {
        let fault = self.fault.clone()?;
        let warp = fault.warp.and_then(|id| self.find(id).ok()?);
        let is_exact = matches!(fault.kind, FaultKind::Assertion | FaultKind::Trap);
        let stack = warp
            .as_ref()
            .and_then(|warp| self.call_stack(Frame::innermost(warp, warp.leader())).ok())
            .unwrap_or_default();
        let stopped_in = stack.first().and_then(|&pc| self.code_at(fault.device, pc));
        // An assertion stops just after its call into the driver.
        let real = if fault.kind == FaultKind::Assertion {
            stack.first().map(|pc| pc.wrapping_sub(INSTRUCTION_SIZE))
        } else {
            fault.pc
        };
        let code = real.and_then(|real| self.code_at(fault.device, real));

        let mut found = findings::Fault { exception: fault.name, ..Default::default() };
        if let Some(code) = &code {
            // A warp that has run on into another function has other callers.
            let start = |code: &Code| code.function().map(|function| code.address_of(function.range.start));
            let callers = stack.get(1..).filter(|_| stopped_in.as_ref().and_then(start) == start(code));
            found.frames = self.frames_at(fault.device, code.address(), callers.unwrap_or_default());
            found.instruction = self
                .disassemble(code.address(), 1)
                .ok()
                .filter(|_| !is_exact)
                .and_then(|mut listing| Some(listing.pop()?.1));
            found.source_line = found.frames.iter().find_map(|frame| self.source_line(frame));
        }
        let mut lane = warp.as_ref().filter(|_| is_exact).map(Warp::leader);
        match self.culprits() {
            Some(Culprits::Unknown(reason)) => found.why_access_is_unknown = Some(reason),
            Some(ref culprits @ (Culprits::Seen(access, ref touches) | Culprits::Inferred(access, ref touches))) => {
                lane = Some(touches[0].lane);
                found.access = Some(findings::Access {
                    effect: format!("{:?}", access.effect).to_lowercase(),
                    space: format!("{:?}", touches[0].region).to_lowercase(),
                    size: access.size,
                    address: format!("{:#x}", touches[0].address),
                    is_inferred: matches!(culprits, Culprits::Inferred(..)),
                    other_lanes: touches[1..].iter().map(|touch| touch.lane).collect(),
                    nearest: warp.as_ref().and_then(|warp| self.nearest_memory(warp, touches[0])),
                });
            }
            None => {}
        }
        if let Some(warp) = &warp {
            found.kernel =
                kernels.iter().position(|kernel| (kernel.device, kernel.grid) == (warp.id.device, warp.id.grid));
            found.block = Some(warp.id.block.into());
            found.thread = lane.and_then(|lane| Some(warp.thread(lane, &self.grid(warp.id).ok()?).into()));
            let mut calls = stack.iter().take(2).filter(|_| fault.kind == FaultKind::Assertion);
            found.assertion = calls.find_map(|&after| self.assertion_at(warp, after.wrapping_sub(INSTRUCTION_SIZE)));
        }
        Some(findings::Fault { lane, ..found })
    }

    /// The text of the assertion that is reported by the call at this real address, from the call's arguments.
    fn assertion_at(&mut self, warp: &Warp, call: u64) -> Option<String> {
        let code = self.code_at(warp.id.device, call)?;
        let past = self.past(warp.id.device, &code, None)?;
        let mut hindsight = self.hindsight(&past, warp, warp.leader());
        let words: Option<Vec<u32>> =
            (4..=8).map(|index| hindsight.register(code.offset, Bank::General, index)).collect();
        let words = words?;
        let [text, file] = [0, 2].map(|first| {
            let bytes = self
                .read_what_there_is(Space::Global, u64::from(words[first + 1]) << 32 | u64::from(words[first]), 1024)
                .ok()?;
            Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
        });
        Some(format!("{} ({}:{})", text?, file?, words[4]))
    }

    fn nearest_memory(&mut self, warp: &Warp, touch: Touch) -> Option<Nearest> {
        let (name, base, mapped) = match touch.region {
            Region::Shared => ("shared memory".into(), 0, 0..self.device.shared_size(warp.slot).ok()?.into()),
            Region::Local => return None,
            _ if !self.device.holds_memory() => return None,
            Region::Global | Region::Generic => {
                let names = self.probe(warp, touch.lane, Self::arguments).ok()?;
                // Indices count upwards, so a pointer below the address comes first.
                let pointers = self.pointer_arguments(warp).into_iter();
                let (number, base) =
                    pointers.min_by_key(|&(_, base)| (base > touch.address, base.abs_diff(touch.address)))?;
                let below = self.mapped_extent(|distance| base.checked_sub(distance));
                let above = self.mapped_extent(|distance| base.checked_add(distance));
                (names.get(number)?.0.clone(), base, base - below..base + above + 1)
            }
        };
        let distance = touch.address.wrapping_sub(touch.address.clamp(mapped.start, mapped.end)) as i64;
        Some(Nearest {
            name,
            offset: touch.address.wrapping_sub(base) as i64,
            mapped_size: mapped.end - mapped.start,
            distance,
        })
    }

    /// Each word among the kernel's arguments that points to global memory, with its argument's number.
    pub(super) fn pointer_arguments(&mut self, warp: &Warp) -> Vec<(usize, u64)> {
        let kernel = self.grid(warp.id).ok().and_then(|grid| self.code_at(warp.id.device, grid.entry));
        let Some((kernel, function)) = kernel.as_ref().and_then(|kernel| Some((kernel, kernel.function()?))) else {
            return Vec::new();
        };
        let words = function.parameters.iter().enumerate().flat_map(|(number, parameter)| {
            (0..parameter.size / 8)
                .map(move |word| (number, kernel.image.cubin.parameter_base + parameter.offset + 8 * word))
        });
        let pointers = words.filter_map(|(number, offset)| {
            let pointer =
                u64::from_le_bytes(*self.device.read(Space::Parameter(warp.slot), offset, 8).ok()?.first_chunk()?);
            self.device.read(Space::Global, pointer, 1).ok().map(|_| (number, pointer))
        });
        pointers.collect()
    }

    /// How far memory goes on, in the direction of `address_at`. No call lists allocations, so it is probed.
    fn mapped_extent(&mut self, address_at: impl Fn(u64) -> Option<u64>) -> u64 {
        let mut is_mapped =
            |distance| address_at(distance).is_some_and(|address| self.device.read(Space::Global, address, 1).is_ok());
        let mut beyond = (0..48).map(|power| 1 << power).find(|&distance| !is_mapped(distance)).unwrap_or(0);
        let mut within = beyond / 2;
        while within + 1 < beyond {
            let middle = u64::midpoint(within, beyond);
            *(if is_mapped(middle) { &mut within } else { &mut beyond }) = middle;
        }
        within
    }

    /// The text of a source file. A dump can name any path, so only plain files of a likely size are read.
    pub(super) fn read_source(&self, path: &str) -> Option<String> {
        const LARGEST: u64 = 4 << 20;
        let path = self.device.source_copy(path).unwrap_or(path.into());
        std::fs::metadata(&path).ok().filter(|file| file.is_file() && (1..LARGEST).contains(&file.len()))?;
        Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
    }

    fn source_line(&self, frame: &findings::Frame) -> Option<String> {
        let text = self.read_source(frame.file.as_ref()?)?;
        Some(text.lines().nth(frame.line?.checked_sub(1)? as usize)?.trim().into())
    }
}
