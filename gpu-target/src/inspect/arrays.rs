//! Arrays of numbers in GPU memory. They may be larger than the stub's own memory, and so are read piece by piece.

use super::memory::ClientMemory;
use crate::error::{Error, Refusable, Result};
use crate::expression::number::Format;
use crate::state::lane::Lane;
use crate::state::machine::Machine;
use crate::waiting::give_turn;

const PIECE_SIZE: u64 = 4 << 20;

#[derive(Debug)]
pub(crate) struct Array {
    lane: Lane,
    address: u64,
    format: Format,
    /// The number of elements along each axis, outermost first.
    shape: Vec<u64>,
    size: u64,
}

impl Array {
    pub(super) fn new(lane: Lane, address: u64, format: Format, shape: Vec<u64>) -> Result<Self> {
        let size = shape.iter().try_fold(format.size(), |size, &count| size.checked_mul(count));
        match size.filter(|&size| address.checked_add(size).is_some()) {
            None => Err(Error::Request("that array is larger than any memory; check its count".into())),
            Some(0) => Err(Error::Request("the length of that array is unknown; give it as in array[0]@COUNT".into())),
            Some(size) => Ok(Self { lane, address, format, shape, size }),
        }
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    pub(super) fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn count(&self) -> u64 {
        self.size / self.format.size()
    }

    /// The subscripts of the element at this distance from the first, such as `[1][2]`.
    pub(super) fn subscripts(&self, mut index: u64) -> String {
        self.shape.iter().rev().fold(String::new(), |inner, count| {
            let text = format!("[{}]{inner}", index % count);
            index /= count;
            text
        })
    }

    /// Gives all the bytes to `take`, in pieces of whole elements.
    pub(super) fn read(&self, machine: &mut Machine, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // A count that is too large is refused before the long work begins.
        self.read_piece(machine, self.size - 1, 1)?;
        for offset in (0..self.size).step_by(PIECE_SIZE as usize) {
            take(&self.read_piece(machine, offset, PIECE_SIZE.min(self.size - offset))?)?;
            give_turn();
        }
        Ok(())
    }

    fn read_piece(&self, machine: &mut Machine, offset: u64, length: u64) -> Result<Vec<u8>> {
        let (mut memory, mut piece) = (ClientMemory::new(machine, &self.lane), Vec::new());
        while piece.len() < length as usize {
            let next = offset + piece.len() as u64;
            let read = memory.read(self.address + next, length as usize - piece.len(), Some(self.lane.view));
            piece.extend(read.unless_refused()?.filter(|bytes| !bytes.is_empty()).ok_or_else(|| {
                let element = self.subscripts(next / self.format.size());
                Error::Request(format!("element {element} cannot be read; check the address and the count"))
            })?);
        }
        Ok(piece)
    }
}

/// The bits of each element in a piece.
pub(super) fn elements(format: Format, piece: &[u8]) -> impl Iterator<Item = u64> {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    piece.chunks_exact(format.size() as usize).map(word)
}
