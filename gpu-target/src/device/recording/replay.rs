//! A recording in memory, which can answer for any of its rounds.

use std::collections::{BTreeMap, HashMap};
use std::fs::Permissions;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use cuda_code::cubin::Outline;
use cuda_code::ids::{Bank, LaunchId, WARP_SIZE};
use cuda_code::sass::INSTRUCTION_SIZE;
use tempfile::TempDir;

use super::format::{self, Area, Coverage, Entry, Item, damaged};
use super::history::History;
use crate::device::timeline::Timeline;
use crate::device::types::{
    Apertures, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId,
};
use crate::error::{Error, Result};
use crate::input_file::InputFile;

/// The states that one warp has had.
struct Track {
    id: WarpId,
    slot: Slot,
    shared_size: u32,
    /// The number of its block's first warp.
    first_of_block: u32,
    states: History<Warp>,
    callers: HashMap<u32, History<Vec<u64>>>,
    registers: BTreeMap<(Bank, u32), History<Vec<u8>>>,
}

/// An open recording.
#[derive(Default)]
pub struct Replay {
    /// The round that reads are answered from.
    now: u32,
    rounds: u32,
    /// This is set for an excerpt.
    coverage: Option<Coverage>,
    /// The rounds that follow a gap, in order.
    gaps: Vec<u32>,
    hardware: Vec<Hardware>,
    images: Vec<[Bytes; 2]>,
    /// The modules' loads, until they are asked for.
    events: Vec<Event>,
    /// Each recorded source file's path, with that of its copy in `folder`.
    sources: HashMap<String, String>,
    folder: Option<TempDir>,
    grids: HashMap<LaunchId, Grid>,
    banks: HashMap<(LaunchId, u32), Range<u64>>,
    tracks: Vec<Track>,
    words: HashMap<(Area, u64), History<[u8; 4]>>,
}

fn lane_word(words: &[u8], lane: u32) -> u32 {
    let words = words.as_chunks().0;
    words.get(lane as usize).or(words.first()).copied().map_or(0, u32::from_le_bytes)
}

fn nearest(rounds: impl Iterator<Item = u32>, is_backward: bool) -> Option<u32> {
    if is_backward { rounds.max() } else { rounds.min() }
}

impl Replay {
    /// Reads the whole file, and stands at its start.
    pub fn open(path: &Path) -> Result<Self> {
        Self::of_file(&InputFile::open(path)?)
    }

    /// As [`Replay::open`], for a file that is open already.
    pub fn of_file(file: &InputFile) -> Result<Self> {
        Self::parse(BufReader::new(file.file()))
            .map_err(|error| Error::Dump(format!("{}: {error}", file.path().display())))
    }

    /// Reads a whole recording from any bytes, and stands at its start.
    pub fn parse(file: impl Read) -> Result<Self> {
        let mut replay = Self::default();
        format::read(file, |item| {
            replay.take(item).ok_or_else(|| damaged("an entry refers to something that is not in it"))
        })?;
        Ok(replay)
    }

    fn take(&mut self, item: Item) -> Option<()> {
        match item {
            Item::Entry(entry) => self.take_entry(entry)?,
            Item::Coverage(coverage) => self.coverage = Some(coverage),
            Item::Gap => {
                self.take_entry(Entry::Round)?;
                self.gaps.push(self.rounds);
            }
        }
        Some(())
    }

    fn take_entry(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Device { name, architecture, sms, warps_per_sm } => {
                self.hardware.push(Hardware { name, architecture, sms, warps_per_sm })
            }
            Entry::Module { device, image, relocated, sections } => {
                let module = ModuleId { device, handle: self.images.len() as u64 };
                self.events.extend([
                    Event::ModuleLoaded(module, Outline::parse(&image).ok()?),
                    Event::CodePlaced(module, sections),
                ]);
                self.images.push([image, relocated].map(|bytes| bytes.into_vec().into()));
            }
            // Without a copy the client still looks for the original.
            Entry::Source { path, text } => self.copy_source(path, &text).unwrap_or(()),
            Entry::Launch {
                device,
                grid,
                entry,
                grid_dim,
                block_dim,
                cluster_dim,
                apertures,
                dynamic_shared,
                banks,
            } => {
                let [grid_dim, block_dim, cluster_dim] = [grid_dim, block_dim, cluster_dim].map(Into::into);
                let apertures = apertures.map(|[shared, local]| Apertures { shared, local });
                self.grids.insert(
                    LaunchId { device, grid },
                    Grid { entry, grid_dim, block_dim, cluster_dim, context: 0, apertures, dynamic_shared },
                );
                self.banks.extend(
                    banks
                        .into_iter()
                        .map(|(bank, start, end)| ((LaunchId { device, grid }, bank), start..end.max(start))),
                );
            }
            Entry::Warp { device, grid, block, rank, sm, slot, shared_size } => {
                self.grids.get(&LaunchId { device, grid }).filter(|_| rank < WARP_SIZE && self.rounds == 0)?;
                let id = WarpId { device, grid, block: block.into(), rank };
                let first = self.tracks.iter().position(|other| other.id.is_in_block_of(id));
                let (slot, first_of_block) =
                    (Slot { device, sm, warp: slot }, first.unwrap_or(self.tracks.len()) as u32);
                let (states, callers, registers) = Default::default();
                self.tracks.push(Track { id, slot, shared_size, first_of_block, states, callers, registers });
            }
            Entry::Round => self.rounds = self.rounds.checked_add(1)?,
            Entry::Status { warp, valid, active, pcs, exception } => {
                let Track { id, slot, states, .. } = self.tracks.get_mut(warp as usize)?;
                // Where the driver named no instruction, it is the one that the warp has just been taken across.
                let last = states.last().map(|(_, last)| last.active_pc());
                let crossed = last
                    .filter(|pc| pcs == [pc.wrapping_add(INSTRUCTION_SIZE)] && self.gaps.last() != Some(&self.rounds));
                let exception =
                    exception.map(|(code, pc)| Exception { code, pc: pc.filter(|&pc| pc != 0).or(crossed) });
                states.push(self.rounds, Warp { id: *id, slot: *slot, valid, active, trapped: false, pcs, exception });
            }
            Entry::Callers { warp, lane, addresses } => {
                self.tracks.get_mut(warp as usize)?.callers.entry(lane).or_default().push(self.rounds, addresses)
            }
            Entry::Register { warp, bank, index, words } => {
                let key = (*Bank::ALL.get(usize::from(bank))?, index);
                self.tracks
                    .get_mut(warp as usize)?
                    .registers
                    .entry(key)
                    .or_default()
                    .push(self.rounds, words.into_vec());
            }
            Entry::Memory { area, address, bytes, is_initial } => {
                for (index, &word) in (0..).zip(bytes.as_chunks().0) {
                    self.words
                        .entry((area, (address / 4).checked_add(index)?))
                        .or_default()
                        .push(if is_initial { 0 } else { self.rounds }, word);
                }
            }
            Entry::End => {}
        }
        Some(())
    }

    fn copy_source(&mut self, path: String, text: &str) -> Option<()> {
        let private =
            || tempfile::Builder::new().prefix("warpstub-").permissions(Permissions::from_mode(0o700)).tempdir();
        self.folder = self.folder.take().or_else(|| private().ok());
        // Only the last part of the recorded path is used, so nothing is written outside the folder.
        let (folder, name) = (self.folder.as_ref()?.path(), Path::new(&path).file_name()?);
        let folder =
            if folder.join(name).exists() { folder.join(self.sources.len().to_string()) } else { folder.into() };
        std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(name), text)).ok()?;
        let copy = folder.join(name).to_str()?.into();
        self.sources.insert(path, copy);
        Some(())
    }

    fn track(&self, slot: Slot) -> Result<&Track> {
        self.tracks.iter().find(|track| track.slot == slot).ok_or_else(|| Error::unavailable("that warp"))
    }

    fn area(&self, space: Space) -> Option<Area> {
        Some(match space {
            Space::Global | Space::Generic(..) => Area::Global,
            Space::Shared(slot) => Area::Shared(self.track(slot).ok()?.first_of_block),
            Space::Parameter(slot) => Area::Parameter(self.track(slot).ok()?.first_of_block),
            Space::Local(slot, lane) => {
                Area::Local { warp: self.tracks.iter().position(|track| track.slot == slot)? as u32, lane }
            }
        })
    }

    /// Whether it has no steps, as a report's small dump has none.
    pub fn is_still(&self) -> bool {
        self.rounds == 0
    }

    pub(crate) fn recorded_hardware(&self) -> Vec<Hardware> {
        self.hardware.clone()
    }

    pub(crate) fn take_module_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn recorded_image(&self, module: ModuleId, relocated: bool) -> Result<Bytes> {
        self.images
            .get(module.handle as usize)
            .map(|both| both[usize::from(relocated)].clone())
            .ok_or_else(|| Error::unavailable("that module"))
    }

    pub(crate) fn copy_of_source(&self, path: &str) -> Option<String> {
        self.sources.get(path).cloned()
    }

    pub(crate) fn recorded_residents(&self) -> Result<Residents> {
        let warps = self.tracks.iter().filter_map(|track| track.states.at(self.now)).filter(|warp| warp.valid != 0);
        Ok(Residents { warps: warps.cloned().collect(), exceptions: Vec::new() })
    }

    pub(crate) fn recorded_grid(&self, device: u32, grid: u64) -> Result<Grid> {
        self.grids.get(&LaunchId { device, grid }).copied().ok_or_else(|| Error::unavailable("that grid"))
    }

    pub(crate) fn recorded_registers(&self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let histories = self.track(slot)?.registers.range((bank, 0)..=(bank, u32::MAX));
        Ok(histories.map_while(|(_, history)| Some(lane_word(history.at(self.now)?, lane))).collect())
    }

    pub(crate) fn recorded_return_addresses(&self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        Ok(self.track(slot)?.callers.get(&lane).and_then(|history| history.at(self.now)).cloned().unwrap_or_default())
    }

    pub(crate) fn recorded_memory(&self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        let read = || {
            let (area, words) = (self.area(space)?, address / 4..address.checked_add(length as u64)?.div_ceil(4));
            let words: Option<Vec<[u8; 4]>> =
                words.map(|word| self.words.get(&(area, word))?.at(self.now).copied()).collect();
            Some(words?.as_flattened().get(address as usize % 4..)?.get(..length)?.to_vec())
        };
        read().ok_or_else(|| Error::unavailable("memory that was not recorded"))
    }

    pub(crate) fn recorded_shared_size(&self, slot: Slot) -> Result<u32> {
        Ok(self.track(slot)?.shared_size)
    }

    pub(crate) fn recorded_constant_bank(&self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.banks
            .get(&(LaunchId { device, grid }, bank))
            .cloned()
            .ok_or_else(|| Error::unavailable("that constant bank"))
    }
}

impl Timeline for Replay {
    fn has_steps(&self) -> bool {
        !self.is_still()
    }

    fn coverage(&self) -> Option<String> {
        let Coverage { warp, lines } = self.coverage.clone()?;
        let warp = warp.map(|rank| format!("warp {rank} of its block"));
        Some(Vec::from_iter(warp.into_iter().chain(lines)).join(", in "))
    }

    fn follows_gap(&self, round: u32) -> bool {
        self.gaps.binary_search(&round).is_ok()
    }

    fn now(&self) -> u32 {
        self.now
    }

    fn seek(&mut self, round: u32) {
        self.now = round;
    }

    fn slots(&self) -> Vec<Slot> {
        self.tracks.iter().map(|track| track.slot).collect()
    }

    fn last_round(&self, only: Option<Slot>) -> u32 {
        let tracks = self.tracks.iter().filter(|track| only.is_none_or(|only| only == track.slot));
        let ends = tracks.filter_map(|track| track.states.last());
        ends.map(|(round, state)| if state.valid == 0 { round.saturating_sub(1) } else { self.rounds })
            .max()
            .unwrap_or(0)
    }

    fn register(&self, slot: Slot, bank: Bank, index: u32) -> Option<[u32; WARP_SIZE as usize]> {
        let words = self.track(slot).ok()?.registers.get(&(bank, index))?.at(self.now)?;
        Some(std::array::from_fn(|lane| lane_word(words, lane as u32)))
    }

    fn find_move(
        &self,
        slot: Slot,
        from: u32,
        is_backward: bool,
        matters: &dyn Fn(&Warp, &Warp) -> bool,
    ) -> Option<u32> {
        // A warp that has just crossed a barrier can spend a round without moving.
        let moved = |old: &Warp, new: &Warp| {
            (&old.pcs, old.active, old.valid, old.exception) != (&new.pcs, new.active, new.valid, new.exception)
        };
        self.track(slot).ok()?.states.find_change(from, is_backward, |old, new| matters(old, new) && moved(old, new))
    }

    fn find_write(&self, space: Space, addresses: Range<u64>, is_backward: bool) -> Option<u32> {
        let area = self.area(space)?;
        let words = (addresses.start / 4..addresses.end.div_ceil(4)).filter_map(|word| self.words.get(&(area, word)));
        nearest(words.filter_map(|word| word.find_change(self.now, is_backward, |old, new| old != new)), is_backward)
    }

    fn find_register_change(&self, slot: Slot, lane: u32, registers: &[(Bank, u32)], is_backward: bool) -> Option<u32> {
        let histories = registers.iter().filter_map(|register| self.track(slot).ok()?.registers.get(register));
        let differs = |old: &Vec<u8>, new: &Vec<u8>| lane_word(old, lane) != lane_word(new, lane);
        nearest(histories.filter_map(|history| history.find_change(self.now, is_backward, differs)), is_backward)
    }
}
