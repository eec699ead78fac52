//! One client's byte stream, as packets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use protocol_ext::frame::{self, Decoder, Frame};

use super::heartbeat::Writer;
use crate::log::PACKETS;
use crate::server::wait_for;

#[derive(Debug)]
pub enum Input {
    Packet(Vec<u8>),
    /// A packet that was lost, for this reason. It is owed an error reply.
    Unusable(&'static str),
    Interrupt,
}

#[derive(Debug)]
pub struct Connection {
    /// The client's process, if it is a gdb on this machine.
    pub local_gdb: Option<i32>,
    reader: File,
    writer: Writer,
    buffer: Box<[u8]>,
    decoder: Decoder,
    frames: VecDeque<Frame>,
    /// The last packet sent, for as long as the client may ask for it again.
    last_sent: Option<Vec<u8>>,
    is_closed: bool,
}

fn excerpt(payload: &[u8]) -> impl std::fmt::Display {
    payload[..payload.len().min(200)].escape_ascii()
}

fn is_interrupt(frame: &Frame) -> bool {
    matches!(frame, Frame::Interrupt) || matches!(frame, Frame::Packet(payload) if payload == b"vCtrlC")
}

fn is_pause(frame: &Frame) -> bool {
    matches!(frame, Frame::Packet(payload) if payload.starts_with(b"vCont;t"))
}

impl Connection {
    pub(super) fn new(reader: File, writer: File, local_gdb: Option<i32>) -> Self {
        let (decoder, frames) = Default::default();
        Self {
            local_gdb,
            reader,
            writer: Writer::new(writer),
            buffer: vec![0; 64 * 1024].into(),
            decoder,
            frames,
            last_sent: Some(Vec::new()),
            is_closed: false,
        }
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// A failed write counts too, so that callers need not check each one.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn stop_acknowledging(&mut self) {
        self.last_sent = None;
    }

    /// Reads once. This blocks unless the doorbell has rung.
    pub fn receive(&mut self) {
        match self.reader.read(&mut self.buffer) {
            Err(error) if [ErrorKind::Interrupted, ErrorKind::WouldBlock].contains(&error.kind()) => {}
            Ok(0) | Err(_) => self.is_closed = true,
            Ok(count) => self.decoder.feed(&self.buffer[..count], &mut self.frames),
        }
    }

    /// The next thing received.
    pub fn next_input(&mut self) -> Option<Input> {
        loop {
            let input = match (self.frames.pop_front()?, self.last_sent.is_some()) {
                (Frame::Interrupt, _) => return Some(Input::Interrupt),
                (Frame::Packet(payload), _) => Input::Packet(payload),
                (Frame::Oversized, _) => Input::Unusable("the packet is longer than PacketSize"),
                (Frame::Corrupt, false) => Input::Unusable("the packet's checksum is wrong"),
                (Frame::Corrupt, true) => {
                    self.write(b"-");
                    continue;
                }
                (Frame::Retransmit, _) => {
                    self.write(&self.last_sent.clone().unwrap_or_default());
                    continue;
                }
            };
            if self.last_sent.is_some() {
                self.write(b"+");
            }
            if let Input::Packet(payload) = &input {
                tracing::debug!(target: PACKETS, "<- {}", excerpt(payload));
            }
            return Some(input);
        }
    }

    /// Waits for the next thing to arrive, and shows it if it is a packet. Nothing is consumed.
    pub fn peek(&mut self, patience: Duration) -> Option<&[u8]> {
        while self.frames.is_empty() && !self.is_closed && wait_for(&[self.doorbell()], Some(patience))[0] {
            self.receive();
        }
        if let Frame::Packet(payload) = self.frames.front()? { Some(payload) } else { None }
    }

    /// Whether the client wants a long operation to end: by Ctrl-C, or by leaving. Nothing is consumed.
    pub fn wants_attention(&mut self) -> bool {
        if poll(&mut [PollFd::new(self.doorbell(), PollFlags::POLLIN)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
        {
            self.receive();
        }
        self.is_closed || self.frames.iter().any(|frame| is_interrupt(frame) || is_pause(frame))
    }

    /// Whether it wants attention to stop a thread, and not for Ctrl-C.
    pub fn is_only_pausing(&self) -> bool {
        self.frames.iter().any(is_pause) && !self.frames.iter().any(is_interrupt)
    }

    /// A long operation has ended for the Ctrl-C that is still in the queue.
    pub fn forget_interrupts(&mut self) {
        for frame in std::mem::take(&mut self.frames) {
            match frame {
                Frame::Packet(_) if is_interrupt(&frame) => self.send(b"OK"),
                Frame::Interrupt => {}
                other => self.frames.push_back(other),
            }
        }
    }

    /// While it is, the client is kept from giving up.
    pub fn owe_reply(&self, is_owed: bool) {
        self.writer.owe_reply(is_owed);
    }

    pub fn send(&mut self, payload: &[u8]) {
        tracing::debug!(target: PACKETS, "-> {}", excerpt(payload));
        let packet = frame::packet(payload);
        self.write(&packet);
        if let Some(last_sent) = &mut self.last_sent {
            *last_sent = packet;
        }
    }

    pub fn notify_stop(&mut self, stop: &[u8]) {
        tracing::debug!(target: PACKETS, "-> %Stop:{}", excerpt(stop));
        self.write(&frame::stop_notification(stop));
    }

    fn write(&mut self, bytes: &[u8]) {
        self.is_closed |= self.writer.write_all(bytes).is_err();
    }
}
