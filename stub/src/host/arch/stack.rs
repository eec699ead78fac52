//! The little that calling conventions need of a process's memory.

use std::io;

pub trait Stack {
    fn read_word(&self, address: u64) -> io::Result<u64>;
    fn write_word(&mut self, address: u64, word: u64) -> io::Result<()>;
}
