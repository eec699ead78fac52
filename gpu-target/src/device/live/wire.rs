//! What the stub and its worker say to each other. Each request is answered by one `Result`.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use cuda_code::ids::Bank;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::device::types::{ModuleId, Slot, Space};

/// Apart from the first four, these are the methods of [`crate::device::Device`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Open(PathBuf),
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

pub(super) fn receive<T: DeserializeOwned>(mut channel: impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    channel.read_exact(&mut length)?;
    let mut body = vec![0; u64::from_le_bytes(length) as usize];
    channel.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
