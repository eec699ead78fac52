//! Replies, as payloads ready for framing.

use std::fmt::Write;

use crate::frame::{MAX_PACKET, escape};
use crate::request::PointKind;
use crate::thread_id::ThreadId;

/// What the client said it understands.
#[derive(Debug, Default, Clone, Copy)]
#[allow(missing_docs)]
pub struct Dialect {
    pub lldb: bool,
    pub multiprocess: bool,
    pub software_break_reason: bool,
    pub hardware_break_reason: bool,
    pub fork_events: bool,
    pub vfork_events: bool,
    pub exec_events: bool,
    pub nothing_resumed_reply: bool,
    /// gdb built without XML may fetch the description all the same, and then assumes a fixed register layout.
    pub parses_xml: bool,
    pub has_read_description: bool,
    pub threads_in_stops: bool,
    pub error_strings: bool,
    /// These two imitate an old stub.
    pub omits_stop_thread: bool,
    pub omits_stop_details: bool,
}

impl Dialect {
    /// Takes in the features of `qSupported`.
    pub fn negotiate(&mut self, features: &[&str]) {
        let has = |feature| features.contains(&feature);
        let architectures = features.iter().find_map(|feature| feature.strip_prefix("xmlRegisters="));
        // No client names itself, but gdb lists only i386 here.
        self.lldb = architectures.is_some_and(|list| list.contains("mips"));
        self.parses_xml = architectures.is_some();
        self.multiprocess = has("multiprocess+");
        self.software_break_reason = has("swbreak+");
        self.hardware_break_reason = has("hwbreak+");
        self.fork_events = has("fork-events+");
        self.vfork_events = has("vfork-events+");
        self.exec_events = has("exec-events+");
        self.nothing_resumed_reply = has("no-resumed+");
    }

    /// An error, with its text for the requests whose errors gdb shows and for lldb.
    pub fn error(self, message: &str, gdb_shows_text: bool) -> Vec<u8> {
        if self.error_strings {
            format!("E01;{}", const_hex::encode(message)).into()
        } else if gdb_shows_text && !self.lldb {
            format!("E.{}", message.replace(['$', '#', '*', '}'], "")).into()
        } else {
            b"E01".into()
        }
    }
}

/// Why a thread stopped, beyond its signal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reason {
    Signal,
    Step,
    SoftwareBreakpoint,
    HardwareBreakpoint,
    Watchpoint {
        kind: PointKind,
        address: u64,
    },
    /// A fault that lldb shows by this description.
    Exception(String),
    Fork(ThreadId),
    Vfork(ThreadId),
    VforkDone,
    Exec(Vec<u8>),
    SyscallEntry(u64),
    SyscallReturn(u64),
    Created,
    /// A recording goes no further.
    EndOfHistory {
        is_start: bool,
    },
}

/// A stop of one thread, with what saves the client from asking more.
#[derive(Debug, Clone)]
pub struct ThreadStop {
    /// The thread.
    pub thread: ThreadId,
    /// In the client's numbering.
    pub signal: u8,
    /// Why it stopped.
    pub reason: Reason,
    /// Register numbers and values.
    pub registers: Vec<(usize, u64)>,
    /// The thread's name, for lldb.
    pub name: Option<String>,
    /// Every thread of the process with its PC, for lldb.
    pub siblings: Vec<(ThreadId, u64)>,
}

/// A stop reply.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Stop {
    Thread(ThreadStop),
    ThreadExited {
        thread: ThreadId,
        status: u8,
    },
    Exited {
        pid: i32,
        status: u8,
    },
    Killed {
        pid: i32,
        signal: u8,
    },
    /// Every resumed thread is gone.
    NothingResumed,
}

impl Stop {
    /// The payload.
    pub fn encode(&self, dialect: Dialect) -> Vec<u8> {
        let process = |pid: &i32| if dialect.multiprocess { format!(";process:{pid:x}") } else { String::new() };
        match self {
            Self::Thread(stop) if dialect.omits_stop_details => format!("S{:02x}", stop.signal),
            Self::Thread(stop) => stop.encode(dialect),
            Self::ThreadExited { thread, status } => format!("w{status:02x};{}", thread.encode(dialect.multiprocess)),
            Self::Exited { pid, status } => format!("W{status:02x}{}", process(pid)),
            Self::Killed { pid, signal } => format!("X{signal:02x}{}", process(pid)),
            Self::NothingResumed => "N".into(),
        }
        .into()
    }
}

impl ThreadStop {
    fn encode(&self, dialect: Dialect) -> String {
        let mut text = format!("T{:02x}{}", self.signal, self.encode_reason(dialect));
        for (number, value) in &self.registers {
            let _ = write!(text, "{number:02x}:{};", const_hex::encode(value.to_le_bytes()));
        }
        if !dialect.omits_stop_thread {
            let _ = write!(text, "thread:{};", self.thread.encode(dialect.multiprocess));
        }
        if let Some(name) = &self.name {
            let _ = write!(text, "hexname:{};", const_hex::encode(name));
        }
        if !self.siblings.is_empty() {
            let (tids, pcs): (Vec<_>, Vec<_>) =
                self.siblings.iter().map(|(thread, pc)| (format!("{:x}", thread.tid), format!("{pc:x}"))).unzip();
            let _ = write!(text, "threads:{};thread-pcs:{};", tids.join(","), pcs.join(","));
        }
        text
    }

    fn encode_reason(&self, dialect: Dialect) -> String {
        let child = |event: &str, child: &ThreadId| {
            let reason = if dialect.lldb { format!("reason:{event};") } else { String::new() };
            format!("{reason}{event}:{};", child.encode(true))
        };
        match (&self.reason, dialect.lldb) {
            (Reason::Step, true) => "reason:trace;".into(),
            (Reason::SoftwareBreakpoint | Reason::HardwareBreakpoint, true) => "reason:breakpoint;".into(),
            (Reason::SoftwareBreakpoint, _) if dialect.software_break_reason => "swbreak:;".into(),
            (Reason::HardwareBreakpoint, _) if dialect.hardware_break_reason => "hwbreak:;".into(),
            (Reason::Watchpoint { kind: PointKind::Read, address }, _) => format!("rwatch:{address:x};"),
            (Reason::Watchpoint { kind: PointKind::Access, address }, _) => format!("awatch:{address:x};"),
            (Reason::Watchpoint { address, .. }, _) => format!("watch:{address:x};"),
            (Reason::Exception(text), true) => format!("reason:exception;description:{};", const_hex::encode(text)),
            (Reason::EndOfHistory { is_start }, _) => format!("replaylog:{};", if *is_start { "begin" } else { "end" }),
            (Reason::Fork(thread), _) => child("fork", thread),
            (Reason::Vfork(thread), _) => child("vfork", thread),
            (Reason::VforkDone, true) => "reason:vforkdone;".into(),
            (Reason::VforkDone, false) => "vforkdone:;".into(),
            (Reason::Exec(_), true) => "reason:exec;".into(),
            (Reason::Exec(path), false) => format!("exec:{};", const_hex::encode(path)),
            (Reason::SyscallEntry(number), _) => format!("syscall_entry:{number:x};"),
            (Reason::SyscallReturn(number), _) => format!("syscall_return:{number:x};"),
            (Reason::Created, _) => "create:;".into(),
            _ => String::new(),
        }
    }
}

/// Bytes as pairs of digits.
pub fn hex(data: impl AsRef<[u8]>) -> Vec<u8> {
    const_hex::encode(data).into()
}

/// `O` packets, which the client prints.
pub fn console(text: &str) -> impl Iterator<Item = Vec<u8>> {
    text.as_bytes().chunks(2048).map(|chunk| [b"O".to_vec(), hex(chunk)].concat())
}

/// The part of a `qXfer` object that the client asked for.
pub fn object_part(object: &[u8], offset: usize, length: usize) -> Vec<u8> {
    let rest = object.get(offset..).unwrap_or_default();
    // Escaping can double the size.
    let part = &rest[..rest.len().min(length).min(MAX_PACKET / 2 - 1)];
    let mut payload = vec![if part.len() < rest.len() { b'm' } else { b'l' }];
    escape(part, &mut payload);
    payload
}

/// Text made safe for an XML attribute or element.
pub fn xml_text(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '&' => safe.push_str("&amp;"),
            '"' => safe.push_str("&quot;"),
            // XML has no way to write these.
            '\0'..' ' => safe.push('?'),
            _ => safe.push(character),
        }
    }
    safe
}
