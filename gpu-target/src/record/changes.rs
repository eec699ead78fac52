//! Writing only what differs from what a recording says so far. A warp is given by its number in the file.

use std::collections::HashMap;

use cuda_code::ids::{Bank, WARP_SIZE};

use super::stretches::Stretches;
use crate::device::recording::format::{Area, Entry, Writer};
use crate::device::types::Warp;
use crate::error::Result;

pub(super) struct Changes {
    file: Stretches,
    registers: HashMap<(usize, Bank, u32), Vec<u32>>,
    callers: HashMap<(usize, u32), Vec<u64>>,
    words: HashMap<(Area, u64), [u8; 4]>,
}

impl Changes {
    pub fn new(file: Writer) -> Self {
        let (registers, callers, words) = Default::default();
        Self { file: Stretches::new(file), registers, callers, words }
    }

    /// Adds an entry of a kind that is not compared.
    pub fn add(&mut self, entry: Entry) -> Result<()> {
        self.file.add(entry)
    }

    pub fn add_gap(&mut self) -> Result<()> {
        self.file.add_gap()
    }

    pub fn finish(self) -> Result<u64> {
        self.file.finish()
    }

    /// A register's word in each lane, if it has been written.
    pub fn register(&self, register: (usize, Bank, u32)) -> Option<&[u32]> {
        self.registers.get(&register).map(Vec::as_slice)
    }

    pub fn has_word(&self, area: Area, address: u64) -> bool {
        self.words.contains_key(&(area, address))
    }

    pub fn write_status(&mut self, number: usize, warp: &Warp) -> Result<()> {
        let (valid, active, pcs) = (warp.valid, warp.active, warp.pcs.clone());
        let exception = warp.exception.map(|exception| (exception.code, exception.pc));
        self.file.add(Entry::Status { warp: number as u32, valid, active, pcs, exception })
    }

    pub fn write_callers(&mut self, number: usize, lane: u32, addresses: &[u64]) -> Result<()> {
        let known = self.callers.entry((number, lane)).or_default();
        if known == addresses {
            return Ok(());
        }
        *known = addresses.into();
        self.file.add(Entry::Callers { warp: number as u32, lane, addresses: addresses.into() })
    }

    /// Lanes that are not among `words` keep their values.
    pub fn write_register(
        &mut self,
        (number, bank, index): (usize, Bank, u32),
        words: impl Iterator<Item = (u32, u32)>,
    ) -> Result<()> {
        let (old, is_uniform) = (self.registers.get(&(number, bank, index)), bank.is_uniform());
        let mut values = old.cloned().unwrap_or_else(|| vec![0; if is_uniform { 1 } else { WARP_SIZE as usize }]);
        words.for_each(|(lane, word)| values[if is_uniform { 0 } else { lane as usize }] = word);
        if old != Some(&values) {
            let distinct = if values.iter().all(|&value| value == values[0]) { &values[..1] } else { &values };
            let words = Vec::from_iter(distinct.iter().flat_map(|value| value.to_le_bytes())).into();
            self.file.add(Entry::Register { warp: number as u32, bank: bank as u8, index, words })?;
            self.registers.insert((number, bank, index), values);
        }
        Ok(())
    }

    /// `words` have ascending addresses. With `were_there`, those that are new have been the same since the last gap.
    pub fn write_words(
        &mut self,
        area: Area,
        words: impl Iterator<Item = (u64, [u8; 4])>,
        were_there: bool,
    ) -> Result<()> {
        let words = words.map(|(at, word)| (at, word, self.words.insert((area, at), word)));
        let news: Vec<_> = words.filter(|(_, word, old)| *old != Some(*word)).collect();
        for run in news.chunk_by(|one, next| one.0 + 4 == next.0 && one.2.is_none() == next.2.is_none()) {
            let bytes = Vec::from_iter(run.iter().flat_map(|word| word.1));
            match run[0] {
                (address, _, None) if were_there => self.file.add_unchanged(area, address, bytes)?,
                (address, ..) => {
                    self.file.add(Entry::Memory { area, address, bytes: bytes.into(), is_initial: false })?
                }
            }
        }
        Ok(())
    }
}
