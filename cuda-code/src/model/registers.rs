//! The registers of all the lanes of a warp.

use crate::ids::{Bank, WARP_SIZE, lanes_in};
use crate::sass::logic::Condition;

/// A word for each lane. All lanes have the same one in a uniform register.
pub type LaneWords = [u32; WARP_SIZE as usize];

/// The new contents of one register.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Write {
    pub bank: Bank,
    pub index: u32,
    pub words: LaneWords,
}

/// A register that has not been written is unknown.
#[derive(Debug, Clone)]
pub struct WarpRegisters {
    lanes: u32,
    files: [Vec<Option<LaneWords>>; Bank::ALL.len()],
}

impl WarpRegisters {
    /// `lanes` has a bit for each lane that runs.
    pub fn new(lanes: u32) -> Self {
        Self { lanes, files: Default::default() }
    }

    /// The lanes that run.
    pub fn lanes(&self) -> u32 {
        self.lanes
    }

    /// One lane's word, if the register is known.
    pub fn get(&self, bank: Bank, index: u32, lane: u32) -> Option<u32> {
        self.words(bank, index)?.get(lane as usize).copied()
    }

    /// Sets a register.
    pub fn apply(&mut self, write: &Write) {
        let (file, index) = (&mut self.files[write.bank as usize], write.index as usize);
        file.resize(file.len().max(index + 1), None);
        file[index] = Some(write.words);
    }

    /// The first of the registers known in `other` that is not the same here, in some lane.
    pub fn first_difference(&self, other: &Self) -> Option<(Bank, u32)> {
        let all = Bank::ALL
            .into_iter()
            .flat_map(|bank| (0..other.files[bank as usize].len() as u32).map(move |index| (bank, index)));
        all.filter(|&(bank, index)| other.words(bank, index).is_some()).find(|&(bank, index)| {
            lanes_in(other.lanes).any(|lane| self.get(bank, index, lane) != other.get(bank, index, lane))
        })
    }

    fn words(&self, bank: Bank, index: u32) -> Option<&LaneWords> {
        self.files[bank as usize].get(index as usize)?.as_ref()
    }

    /// What a register becomes if `lanes` write to it, given the value of each.
    pub(super) fn written(
        &self,
        (bank, index): (Bank, u32),
        lanes: u32,
        mut value: impl FnMut(u32) -> Option<u32>,
    ) -> Option<Write> {
        if bank.is_uniform() {
            return Some(Write { bank, index, words: [value(lanes_in(lanes).next()?)?; _] });
        }
        let mut words = self.words(bank, index).copied().or((lanes == self.lanes).then_some([0; _]))?;
        for lane in lanes_in(lanes) {
            words[lane as usize] = value(lane)?;
        }
        Some(Write { bank, index, words })
    }

    /// The live lanes in which a predicate holds.
    pub(super) fn lanes_with(&self, Condition { register, is_negated }: Condition) -> Option<u32> {
        let set = match register {
            Some((bank, index)) => {
                (0..).zip(self.words(bank, index)?).map(|(lane, &word)| u32::from(word != 0) << lane).sum()
            }
            None => u32::MAX,
        };
        Some(self.lanes & if is_negated { !set } else { set })
    }

    /// The value of a general register, if every live lane has the same.
    pub(super) fn common(&self, index: u32) -> Option<u32> {
        let words = self.words(Bank::General, index)?;
        let mut live = lanes_in(self.lanes).map(|lane| words[lane as usize]);
        live.next().filter(|&first| live.all(|other| other == first))
    }
}
