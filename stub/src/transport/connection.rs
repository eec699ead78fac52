//! One client's byte stream, as packets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol_ext::frame::{self, Decoder, Frame};

use crate::log::PACKETS;
use crate::os::runtime::{self, Heartbeat, Runtime, Watched};

/// gdb gives up on a reply after two silent seconds, and then takes it for the reply to its next request.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Input {
    Packet(Bytes),
    /// A packet that was lost, for this reason. It is owed an error reply.
    Unusable(&'static str),
    Interrupt,
}

#[derive(Debug)]
enum Acknowledgements {
    /// The last packet is kept, since the client may ask for it again.
    On {
        last_sent: Bytes,
    },
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stream {
    /// All that had arrived has been read.
    Drained,
    /// The last read filled the buffer.
    MayHaveMore,
    Closed,
}

#[derive(Debug)]
pub struct Connection {
    local_gdb: Option<i32>,
    reader: Rc<File>,
    /// A plain file cannot be watched, and is always ready.
    watched: Option<Watched<Rc<File>>>,
    writer: Rc<File>,
    runtime: Runtime,
    stream: Stream,
    buffer: Box<[u8]>,
    decoder: Decoder,
    frames: VecDeque<Frame>,
    acknowledgements: Acknowledgements,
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
    pub(super) fn new(reader: Rc<File>, writer: Rc<File>, local_gdb: Option<i32>) -> io::Result<Self> {
        let watched = match Watched::new(reader.clone()) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            watched => Some(watched?),
        };
        Ok(Self {
            local_gdb,
            reader,
            watched,
            writer,
            runtime: Runtime::get()?,
            stream: Stream::Drained,
            buffer: vec![0; 64 * 1024].into(),
            decoder: Decoder::default(),
            frames: VecDeque::new(),
            acknowledgements: Acknowledgements::On { last_sent: Bytes::new() },
        })
    }

    /// The client's process, if it is a gdb on this machine.
    pub fn local_gdb(&self) -> Option<i32> {
        self.local_gdb
    }

    /// A failed write counts too, so that callers need not check each one.
    pub fn is_closed(&self) -> bool {
        self.stream == Stream::Closed
    }

    pub fn stop_acknowledging(&mut self) {
        self.acknowledgements = Acknowledgements::Off;
    }

    /// Waits until the client may have sent something, and reads it.
    pub async fn receive(&mut self) {
        if let (Some(watched), Stream::Drained) = (&self.watched, self.stream) {
            watched.arrival().await;
        }
        self.read_available();
    }

    fn read_available(&mut self) {
        if self.is_closed() {
            return;
        }
        // Standard input may be shared with other processes, so the stream is left in blocking mode.
        if !runtime::is_readable(self.reader.as_fd()) {
            self.stream = Stream::Drained;
            return;
        }
        self.stream = match (&*self.reader).read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Stream::Drained,
            Err(error) if error.kind() == ErrorKind::Interrupted => Stream::MayHaveMore,
            Ok(0) | Err(_) => Stream::Closed,
            Ok(count) => {
                self.decoder.feed(&self.buffer[..count], &mut self.frames);
                if count == self.buffer.len() { Stream::MayHaveMore } else { Stream::Drained }
            }
        };
    }

    /// The next thing received.
    pub fn next_input(&mut self) -> Option<Input> {
        loop {
            let input = match (self.frames.pop_front()?, &self.acknowledgements) {
                (Frame::Interrupt, _) => return Some(Input::Interrupt),
                (Frame::Packet(payload), _) => Input::Packet(payload.into()),
                (Frame::Oversized, _) => Input::Unusable("the packet is longer than PacketSize"),
                (Frame::Corrupt, Acknowledgements::Off) => Input::Unusable("the packet's checksum is wrong"),
                (Frame::Corrupt, Acknowledgements::On { .. }) => {
                    self.write(b"-");
                    continue;
                }
                (Frame::Retransmit, Acknowledgements::On { last_sent }) => {
                    self.write(&last_sent.clone());
                    continue;
                }
                (Frame::Retransmit, Acknowledgements::Off) => continue,
            };
            if let Acknowledgements::On { .. } = self.acknowledgements {
                self.write(b"+");
            }
            if let Input::Packet(payload) = &input {
                tracing::debug!(target: PACKETS, "<- {}", excerpt(payload));
            }
            return Some(input);
        }
    }

    /// Waits for the next thing to arrive, and shows it if it is a packet. Nothing is consumed.
    pub fn peek(&mut self, limit: Duration) -> Option<&[u8]> {
        let runtime = self.runtime;
        runtime.block_until(Some(Instant::now() + limit), async {
            while self.frames.is_empty() && !self.is_closed() {
                self.receive().await;
            }
        });
        if let Frame::Packet(payload) = self.frames.front()? { Some(payload) } else { None }
    }

    /// Whether the client wants a long operation to end: by Ctrl-C, or by leaving. Nothing is consumed.
    pub fn wants_attention(&mut self) -> bool {
        runtime::beat_if_due();
        self.read_available();
        self.is_closed() || self.frames.iter().any(|frame| is_interrupt(frame) || is_pause(frame))
    }

    /// Whether the client wants attention to stop a thread, and not for Ctrl-C.
    pub fn is_only_pausing(&self) -> bool {
        self.frames.iter().any(is_pause) && !self.frames.iter().any(is_interrupt)
    }

    /// Drops the Ctrl-C that has ended a long operation, so that it does not stop the next one too.
    pub fn forget_interrupts(&mut self) {
        for frame in std::mem::take(&mut self.frames) {
            match frame {
                Frame::Packet(_) if is_interrupt(&frame) => self.send(b"OK"),
                Frame::Interrupt => {}
                other => self.frames.push_back(other),
            }
        }
    }

    /// Keeps the client waiting for a reply for as long as the result lives. Clients skip acknowledgements that they did
    /// not expect, so those are sent meanwhile.
    pub fn keep_client_waiting(&self) -> Heartbeat {
        let writer = self.writer.clone();
        // The next real write notices a failure.
        Heartbeat::start(HEARTBEAT_INTERVAL, move || drop((&*writer).write_all(b"+")))
    }

    pub fn send(&mut self, payload: &[u8]) {
        tracing::debug!(target: PACKETS, "-> {}", excerpt(payload));
        let packet = frame::packet(payload);
        self.write(&packet);
        if let Acknowledgements::On { last_sent } = &mut self.acknowledgements {
            *last_sent = packet.into();
        }
    }

    /// Sends text for a client that waits for a stop, or for the end of a `monitor` command, to print.
    pub fn print(&mut self, text: &str) {
        protocol_ext::reply::console(text).for_each(|packet| self.send(&packet));
    }

    pub fn notify_stop(&mut self, stop: &[u8]) {
        tracing::debug!(target: PACKETS, "-> %Stop:{}", excerpt(stop));
        self.write(&frame::stop_notification(stop));
    }

    fn write(&mut self, bytes: &[u8]) {
        if (&*self.writer).write_all(bytes).is_err() {
            self.stream = Stream::Closed;
        }
    }
}
