//! A lane's registers during a rerun. One that is missing is unknown.

use std::collections::HashMap;

use super::reasons::{Flag, Reasons};
use super::words::Word;
use crate::ids::Bank;
use crate::sass::Instruction;
use crate::sass::logic::Condition;

#[derive(Debug, Default)]
pub(super) struct Registers {
    /// The compiler also keeps the outcomes of comparisons in words, which then have reasons.
    words: HashMap<(Bank, u32), (Word, Reasons)>,
    flags: HashMap<(Bank, u32), Flag>,
}

impl Registers {
    /// A register of any bank. A predicate is 0 or 1.
    pub fn get(&self, bank: Bank, index: u32) -> (Word, Reasons) {
        let of_flag = |flag: &Flag| (Word::plain(flag.value.map(u32::from)), flag.reasons.clone());
        self.flags
            .get(&(bank, index))
            .map(of_flag)
            .or_else(|| self.words.get(&(bank, index)).cloned())
            .unwrap_or_default()
    }

    pub fn flag(&self, Condition { register, is_negated }: Condition) -> Flag {
        let flag = register.map_or(Flag::constant(true), |key| self.flags.get(&key).cloned().unwrap_or_default());
        Flag { value: flag.value.map(|value| value != is_negated), ..flag }
    }

    pub fn set(&mut self, bank: Bank, index: u32, word: Word, reasons: Reasons) {
        // A constant may have been written on one way only, so it explains nothing.
        let reasons = reasons.filter(|reasons| !reasons.is_empty());
        if bank.is_predicate() {
            self.flags.insert((bank, index), Flag { value: word.value.map(|value| value != 0), reasons });
        } else {
            self.words.insert((bank, index), (word, reasons));
        }
    }

    /// Forgets all that an instruction may write.
    pub fn forget(&mut self, instruction: Instruction) {
        // From sm_120 the uniform unit has opcodes outside its own group, so one with no name may be any of those.
        let may_be_uniform = instruction.opcode().mnemonic().is_none() && instruction.architecture >= 120;
        let is_kept =
            |&(bank, index): &(Bank, u32)| !(instruction.may_write(bank, index) || may_be_uniform && bank.is_uniform());
        self.words.retain(|key, _| is_kept(key));
        self.flags.retain(|key, _| is_kept(key));
    }
}
