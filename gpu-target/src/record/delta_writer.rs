//! Taking warps' state into a recording: all of it at first, and then what each step can have changed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cuda_code::ids::{Bank, DeviceAddress, WARP_SIZE, lanes_in};
use cuda_code::model::Write;
use cuda_code::sass::{Effect, Flow, INSTRUCTION_SIZE, Instruction, Region, STACK_POINTER};

use super::banks::read_bank;
use super::changes::Changes;
use super::computed::{LOCAL_LINE, Path, Step};
use crate::device::recording::format::{Area, Entry, Writer};
use crate::device::types::{Grid, Hardware, Space, Warp};
use crate::error::{Refusable, Result};
use crate::findings::Findings;
use crate::inspect::accesses::next_accesses;
use crate::inspect::memory::read_what_there_is;
use crate::inspect::pointers::pointer_arguments;
use crate::inspect::register_recovery::past_accesses;
use crate::inspect::saved_findings;
use crate::inspect::source_files::read_source;
use crate::modules::triton_cache;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;
use crate::view::window::LINE;

/// How many bytes are recorded ahead of any use: of a stack, a constant bank, a variable, and what an argument points
/// to.
const HEAD: u64 = 4096;

pub(super) struct DeltaWriter {
    file: Changes,
    /// The warps as last written, by their number in the file.
    warps: Vec<Warp>,
    /// All the memory that has been read. It is read again after a write that could not be decoded.
    spans: HashSet<(Area, u64, u64)>,
    /// What this round's instructions are about to write.
    targets: HashSet<(Area, u64, u64)>,
    images: BTreeSet<usize>,
    sources: BTreeSet<String>,
    /// While this is set, memory that is seen for the first time is taken to have been there since the last gap.
    is_before_round: bool,
}

impl DeltaWriter {
    pub fn begin(machine: &mut Machine, file: Writer, warps: &[Warp]) -> Result<Self> {
        let (spans, targets, images, sources) = Default::default();
        let mut writer = Self {
            file: Changes::new(file),
            warps: warps.into(),
            spans,
            targets,
            images,
            sources,
            is_before_round: true,
        };
        for Hardware { name, architecture, sms, warps_per_sm } in machine.source().hardware()? {
            writer.file.add(Entry::Device { name, architecture, sms, warps_per_sm })?;
        }
        for (number, warp) in warps.iter().enumerate() {
            let (id, shared_size) = (warp.id, machine.source().shared_size(warp.slot).unless_refused()?.unwrap_or(0));
            if writer.first_of_block(number) == number as u32 {
                writer.note_launch(machine, number)?;
                writer.observe(machine, Area::Shared(number as u32), 0, shared_size.into())?;
            }
            let (block, sm, slot) = (id.block.into(), warp.slot.sm, warp.slot.warp);
            writer.file.add(Entry::Warp {
                device: id.device,
                grid: id.grid,
                block,
                rank: id.rank,
                sm,
                slot,
                shared_size,
            })?;
            writer.note_warp(machine, number, warp.clone(), None)?;
            writer.note_stacks(machine, number)?;
            // With what the other lanes used, a reader can tell which lane's address was bad.
            let culprit = warp.exception.and_then(|exception| machine.code_at(id.at(exception.pc?)));
            for lane_access in culprit.and_then(|code| past_accesses(machine, warp, &code)?.ok()).unwrap_or_default() {
                writer.note_access(machine, number, lane_access)?;
            }
        }
        Ok(writer)
    }

    pub fn save_findings(&mut self, findings: Findings) -> Result<()> {
        self.file.add(Entry::Source { path: saved_findings::PATH.into(), text: saved_findings::encode(findings) })
    }

    pub fn finish(self) -> Result<u64> {
        self.file.finish()
    }

    pub fn live_warps(&self) -> Vec<Warp> {
        self.warps.iter().filter(|warp| warp.valid != 0).cloned().collect()
    }

    fn number_of(&self, warp: &Warp) -> usize {
        self.warps.iter().position(|known| known.id == warp.id).unwrap_or(0)
    }

    fn first_of_block(&self, number: usize) -> u32 {
        self.warps.iter().position(|warp| warp.id.is_in_block_of(self.warps[number].id)).unwrap_or(number) as u32
    }

    fn note_launch(&mut self, machine: &mut Machine, number: usize) -> Result<()> {
        let warp = self.warps[number].clone();
        let (device, grid) = (warp.id.device, warp.id.grid);
        let Grid { entry, grid_dim, block_dim, cluster_dim, apertures, dynamic_shared, .. } = machine.grid(warp.id)?;
        let banks = (0..8).filter_map(|bank| {
            machine.source().constant_bank(device, grid, bank).ok().map(|range| (bank, range.start, range.end))
        });
        let banks: Vec<(u32, u64, u64)> = banks.collect();
        let heads = banks
            .iter()
            .map(|bank| bank.1)
            .chain(pointer_arguments(machine, &warp).into_iter().map(|pointer| pointer.1));
        heads.into_iter().try_for_each(|start| self.observe(machine, Area::Global, start / LINE * LINE, HEAD))?;
        if let Some(kernel) = machine.code_at(DeviceAddress { device, address: entry }) {
            self.observe(machine, Area::Parameter(number as u32), kernel.image.cubin.parameter_base, 8 * HEAD)?;
        }
        let [grid_dim, block_dim, cluster_dim] = [grid_dim, block_dim, cluster_dim].map(Into::into);
        let apertures = apertures.map(|bases| [bases.shared, bases.local]);
        self.file.add(Entry::Launch {
            device,
            grid,
            entry,
            grid_dim,
            block_dim,
            cluster_dim,
            apertures,
            dynamic_shared,
            banks,
        })?;
        self.note_code(machine, device, entry)
    }

    /// Adds the module at a real address, with its variables, and the source of the function there.
    fn note_code(&mut self, machine: &mut Machine, device: u32, real: u64) -> Result<()> {
        const MOST_VARIABLES: usize = 256;
        let Some(code) = machine.code_at(DeviceAddress { device, address: real }) else { return Ok(()) };
        if self.images.insert(code.number) {
            let image = machine.source().relocated_image(code.number, device)?;
            let variables = cuda_code::cubin::variable_addresses(&image)?.into_iter().filter(|&address| address != 0);
            let lines: BTreeSet<u64> = variables.map(|address| address / HEAD * HEAD).collect();
            lines
                .into_iter()
                .take(MOST_VARIABLES)
                .try_for_each(|start| self.observe(machine, Area::Global, start, HEAD))?;
            if let Some((path, text)) = triton_cache::saved_notes(&code.image) {
                self.file.add(Entry::Source { path, text })?;
            }
            self.file.add(Entry::Module {
                device,
                image: code.image.cubin.bytes().to_vec().into(),
                relocated: Vec::from(image).into(),
                sections: machine
                    .modules()
                    .placed_sections(code.number, device)
                    .into_iter()
                    .map(|(index, address)| (index.0, address))
                    .collect(),
            })?;
        }
        for path in code.frames().into_iter().filter_map(|frame| frame.file) {
            if let Some(text) = self.sources.insert(path.clone()).then(|| read_source(machine, &path)).flatten() {
                self.file.add(Entry::Source { path, text })?;
            }
        }
        Ok(())
    }

    /// Records a warp's state. If it has executed just `instruction`, only what that can change is read.
    fn note_warp(
        &mut self,
        machine: &mut Machine,
        number: usize,
        warp: Warp,
        instruction: Option<Instruction>,
    ) -> Result<()> {
        self.file.write_status(number, &warp)?;
        let (mut code, is_unknown) = (BTreeSet::from_iter(warp.pcs.iter().copied()), instruction.is_none());
        code.extend(warp.exception.and_then(|exception| exception.pc));
        for lane in lanes_in(warp.valid).filter(|_| is_unknown) {
            let addresses = machine.source().return_addresses(warp.slot, lane)?;
            code.extend(&addresses);
            self.file.write_callers(number, lane, &addresses)?;
        }
        code.into_iter().try_for_each(|real| self.note_code(machine, warp.id.device, real))?;
        for bank in Bank::ALL.into_iter().filter(|_| warp.valid != 0) {
            if instruction.is_none_or(|instruction| {
                (0..bank.size_on(instruction.architecture)).any(|index| instruction.may_write(bank, index))
            }) {
                let (lanes, all) = read_bank(machine, warp.slot, warp.valid, bank)?;
                all.iter().try_for_each(|write| self.write_register(number, lanes, write))?;
            }
        }
        self.warps[number] = warp;
        Ok(())
    }

    fn write_register(&mut self, number: usize, lanes: u32, Write { bank, index, words }: &Write) -> Result<()> {
        let lanes = lanes_in(lanes).take(if bank.is_uniform() { 1 } else { WARP_SIZE as usize });
        self.file.write_register((number, *bank, *index), lanes.map(|lane| (lane, words[lane as usize])))
    }

    fn note_stacks(&mut self, machine: &mut Machine, number: usize) -> Result<()> {
        let (warp, mut size) = (self.warps[number].clone(), None);
        let Some(pointers) = self.file.register((number, Bank::General, STACK_POINTER)).map(Vec::from) else {
            return Ok(());
        };
        for lane in lanes_in(warp.valid) {
            // Finding the stack's end takes a dozen reads, and it is the same in every lane.
            let start = u64::from(pointers[lane as usize]) / 4 * 4;
            let length = |bytes: Vec<u8>| start + bytes.len() as u64;
            let end = *size.get_or_insert_with(|| {
                read_what_there_is(machine, Space::Local(warp.slot, lane), start, HEAD as usize).map_or(0, length)
            });
            self.observe(
                machine,
                Area::Local { warp: number as u32, lane },
                start,
                end.saturating_sub(start).min(HEAD),
            )?;
        }
        Ok(())
    }

    /// Reads what there is of some memory, and writes down the words that are new or have changed.
    fn observe(&mut self, machine: &mut Machine, area: Area, address: u64, length: u64) -> Result<()> {
        let space = match area {
            Area::Global => Space::Global,
            Area::Shared(first) | Area::Parameter(first) => {
                // Any live warp of the block will do.
                let live = (0..self.warps.len())
                    .find(|&number| self.first_of_block(number) == first && self.warps[number].valid != 0);
                let Some(slot) = live.map(|number| self.warps[number].slot) else { return Ok(()) };
                if area == Area::Shared(first) { Space::Shared(slot) } else { Space::Parameter(slot) }
            }
            Area::Local { warp, lane } => Space::Local(self.warps[warp as usize].slot, lane),
        };
        if length == 0 {
            return Ok(());
        }
        let Some(mut bytes) = read_what_there_is(machine, space, address, length as usize).unless_refused()? else {
            return Ok(());
        };
        self.spans.insert((area, address, bytes.len() as u64));
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let words = (address..).step_by(4).zip(bytes.as_chunks().0.iter().copied());
        self.file.write_words(area, words, self.is_before_round)
    }

    /// Whose memory an access uses, and how much of that is recorded at once.
    fn area_of(&self, number: usize, lane_access: LaneAccess) -> (Area, u64) {
        match lane_access.region {
            Region::Global | Region::Generic => (Area::Global, LINE),
            Region::Shared => (Area::Shared(self.first_of_block(number)), LINE),
            Region::Local => (Area::Local { warp: number as u32, lane: lane_access.lane }, LOCAL_LINE),
        }
    }

    /// Records the memory around an access, and returns the span that it lies in.
    fn note_access(
        &mut self,
        machine: &mut Machine,
        number: usize,
        lane_access: LaneAccess,
    ) -> Result<(Area, u64, u64)> {
        let (area, unit) = self.area_of(number, lane_access);
        let start = lane_access.address / unit * unit;
        if !self.file.has_word(area, start) {
            self.observe(machine, area, start, unit)?;
        }
        Ok((area, start, unit))
    }

    /// Takes in the memory that these instructions are about to use.
    pub fn before_round(&mut self, machine: &mut Machine, movers: &[(Warp, Option<Instruction>)]) -> Result<()> {
        self.is_before_round = true;
        for (warp, instruction) in movers {
            let Some((instruction, access)) = instruction.and_then(|found| Some((found, found.access()?))) else {
                continue;
            };
            let number = self.number_of(warp);
            for lane_access in next_accesses(machine, warp, instruction)? {
                let span = self.note_access(machine, number, lane_access)?;
                self.targets.extend((access.effect != Effect::Load).then_some(span));
            }
        }
        Ok(())
    }

    /// Takes in the code and the memory that computed steps are about to use.
    pub fn before_paths(&mut self, machine: &mut Machine, paths: &[Path]) -> Result<()> {
        self.is_before_round = true;
        let mut places = BTreeSet::new();
        for Path { warp, steps } in paths {
            places.extend(steps.iter().map(|step| warp.id.at(step.stack[0])));
            for &lane_access in steps.iter().flat_map(|step| &step.memory.first_uses) {
                self.note_access(machine, self.number_of(warp), lane_access)?;
            }
        }
        places.into_iter().try_for_each(|place| self.note_code(machine, place.device, place.address))
    }

    /// Records computed steps that the warps have made, one of each warp in a round.
    pub fn after_paths(&mut self, paths: &[Path]) -> Result<()> {
        for round in 0..paths.iter().map(|path| path.steps.len()).max().unwrap_or(0) {
            self.file.add(Entry::Round)?;
            for (warp, step) in paths.iter().filter_map(|path| Some((&path.warp, path.steps.get(round)?))) {
                self.write_step(self.number_of(warp), step)?;
            }
        }
        Ok(())
    }

    fn write_step(&mut self, number: usize, Step { stack, writes, memory }: &Step) -> Result<()> {
        let warp = &mut self.warps[number];
        let (lanes, is_whole) = (warp.active & warp.valid, warp.pcs.len() == 1);
        lanes_in(if is_whole { 1 } else { lanes }).for_each(|lane| warp.pcs[lane as usize] = stack[0]);
        self.file.write_status(number, warp)?;
        lanes_in(lanes).try_for_each(|lane| self.file.write_callers(number, lane, &stack[1..]))?;
        for write in writes {
            // A register that the device does not show has not been compared.
            if self.file.register((number, write.bank, write.index)).is_some() {
                self.write_register(number, lanes, write)?;
            }
        }
        let mut areas: Vec<(Area, BTreeMap<u64, [u8; 4]>)> = Vec::new();
        for word in &memory.stores {
            let (area, _) = self.area_of(number, word.place);
            match areas.iter_mut().find(|(known, _)| *known == area) {
                Some((_, words)) => drop(words.insert(word.place.address, word.bytes)),
                None => areas.push((area, BTreeMap::from([(word.place.address, word.bytes)]))),
            }
        }
        areas.into_iter().try_for_each(|(area, words)| self.file.write_words(area, words.into_iter(), false))
    }

    /// Records the state after warps have moved unseen. Anything may have changed, so everything is read again.
    pub fn after_gap(&mut self, machine: &mut Machine) -> Result<()> {
        self.file.add_gap()?;
        self.is_before_round = true;
        let stale = Vec::from_iter(self.spans.iter().copied().filter(|span| !matches!(span.0, Area::Parameter(_))));
        for (number, before) in self.warps.clone().into_iter().enumerate().filter(|(_, warp)| warp.valid != 0) {
            let after = machine.find(before.id)?.unwrap_or(Warp { valid: 0, pcs: Vec::new(), ..before });
            self.note_warp(machine, number, after, None)?;
            self.note_stacks(machine, number)?;
        }
        stale.into_iter().try_for_each(|(area, address, length)| self.observe(machine, area, address, length))
    }

    /// Records what the round has changed.
    pub fn after_round(&mut self, machine: &mut Machine, movers: &[(Warp, Option<Instruction>)]) -> Result<()> {
        self.file.add(Entry::Round)?;
        let mut is_all_known = true;
        for (number, before) in self.warps.clone().into_iter().enumerate().filter(|(_, warp)| warp.valid != 0) {
            let after = machine.find(before.id)?.unwrap_or(Warp { valid: 0, pcs: Vec::new(), ..before.clone() });
            let mover = movers.iter().find(|mover| mover.0.id == before.id);
            if mover.is_none() && (&after.pcs, after.exception) == (&before.pcs, before.exception) {
                continue;
            }
            let instruction = mover.and_then(|mover| mover.1);
            let is_next = after.active == before.active && after.active_pc() == before.active_pc() + INSTRUCTION_SIZE;
            let is_jump = instruction.is_some_and(|found| matches!(found.flow(), Flow::Branch(_) | Flow::Elsewhere));
            is_all_known &= (is_next || is_jump) && instruction.is_some_and(|found| !found.may_write_unseen());
            self.note_warp(machine, number, after, instruction.filter(|_| is_next))?;
        }
        self.is_before_round = false;
        let mut stale = std::mem::take(&mut self.targets);
        stale.extend(self.spans.iter().filter(|span| !is_all_known && !matches!(span.0, Area::Parameter(_))));
        stale.into_iter().try_for_each(|(area, address, length)| self.observe(machine, area, address, length))
    }
}
