//! What the stub and its worker say to each other. Each request is answered by one `Result`.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use cuda_code::ids::Bank;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::device::types::{ModuleId, Slot, Space};

/// The longest message is a cubin, and no cubin comes near this.
const LONGEST_MESSAGE: u64 = 2 << 30;
/// Memory for a message is set aside this much at a time, as its bytes arrive.
const CHUNK: u64 = 4 << 20;

/// Apart from the first five, these are the methods of [`crate::device::Device`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Open(PathBuf),
    StartWithoutGpu(String, bool),
    Start,
    PrepareDetach(u32),
    Finish,
    Hardware,
    Events,
    Acknowledge,
    Image(ModuleId, bool),
    Residents,
    Warp(Slot),
    Grid(u32, u64),
    ParentGrid(u32, u64),
    Contexts,
    SharedSize(Slot),
    ConstantBank(u32, u64, u32),
    WriteDump(PathBuf, bool),
    Registers(Slot, u32, Bank),
    ReturnAddresses(Slot, u32),
    Read(Space, u64, usize),
    Write(Space, u64, ByteBuf),
    WriteRegister(Slot, u32, Bank, u32, u32),
    Halt,
    Resume,
    SetBreakpoints(Vec<(u32, u64)>),
    Step(Slot),
    RunUntil(Vec<Slot>, u64, bool),
}

pub(super) fn send(mut channel: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut framed = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let length = framed.len() as u64 - 8;
    framed[..8].copy_from_slice(&length.to_le_bytes());
    channel.write_all(&framed)
}

/// The worker hosts a library that can corrupt its memory, so the length that it sends is not trusted.
pub(super) fn receive<T: DeserializeOwned>(mut channel: impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    channel.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > LONGEST_MESSAGE {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a message claims to have {length} bytes")));
    }
    let mut body = Vec::new();
    while (body.len() as u64) < length {
        let start = body.len();
        body.resize(length.min(start as u64 + CHUNK) as usize, 0);
        channel.read_exact(&mut body[start..])?;
    }
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_several_chunks_arrives_whole() {
        let (message, mut channel) = (ByteBuf::from(vec![7; CHUNK as usize + 5]), Vec::new());
        send(&mut channel, &message).unwrap();
        assert!(receive::<ByteBuf>(channel.as_slice()).unwrap() == message);
    }

    #[test]
    fn an_impossible_length_is_refused() {
        let error = receive::<ByteBuf>(u64::MAX.to_le_bytes().as_slice()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn no_memory_is_set_aside_for_bytes_that_never_come() {
        struct Ended(usize);
        impl Read for Ended {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0 = self.0.max(buffer.len());
                Ok(0)
            }
        }
        let mut ended = Ended(0);
        let error = receive::<ByteBuf>(LONGEST_MESSAGE.to_le_bytes().as_slice().chain(&mut ended)).unwrap_err();
        assert_eq!((error.kind(), ended.0 as u64), (io::ErrorKind::UnexpectedEof, CHUNK));
    }
}
