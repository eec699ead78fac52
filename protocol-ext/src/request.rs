//! Packets as typed requests. [`Request::parse`] is the one table of what is understood.

use crate::agent::{Expression, Machine};
use crate::frame::unescape;
use crate::text::{
    Malformed, Parsed, bytes, hexadecimal_text, items, number, pair, split, split_optional, switch, word,
};
use crate::thread_id::Threads;

/// The most conditions and commands that one breakpoint takes.
pub const MAX_EXPRESSIONS: usize = 256;

/// How a thread is to move.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    /// Run until something happens.
    Continue,
    /// Execute one instruction.
    Step,
    /// Step at least once, and on until the PC is outside `start..end`.
    #[allow(missing_docs)]
    Range { start: u64, end: u64 },
    /// Stop (non-stop mode).
    Stop,
}

/// One action of `vCont`. The first action that names a thread is the one that applies to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Action {
    /// The threads that it names.
    pub threads: Threads,
    /// What they do.
    pub motion: Motion,
    /// The signal to deliver, in the client's numbering.
    pub signal: Option<u8>,
}

/// The kinds of breakpoint and watchpoint, `Z0` to `Z4`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum PointKind {
    Software,
    Hardware,
    Write,
    Read,
    Access,
}

/// A breakpoint or watchpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Point {
    /// What triggers it.
    pub kind: PointKind,
    /// Where it is.
    pub address: u64,
    /// The bytes that a watchpoint covers.
    pub length: u64,
    /// It stops when any of these is true, or always when there is none.
    pub conditions: Vec<Expression>,
    /// Run at a hit, in place of stopping (`dprintf`).
    pub commands: Vec<Expression>,
}

impl Point {
    /// Tests the conditions at a hit and runs the commands. Returns whether the client is to hear of it.
    /// It does hear when an expression fails, so that it can say why.
    pub fn stops(&self, machine: &mut dyn Machine) -> bool {
        let holds =
            self.conditions.is_empty() || self.conditions.iter().any(|condition| condition.evaluate(machine) != Ok(0));
        holds && (self.commands.is_empty() || self.commands.iter().any(|command| command.evaluate(machine).is_err()))
    }
}

/// A change to how the next program is started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LaunchSetting {
    /// `NAME=VALUE`.
    SetVariable(Vec<u8>),
    /// Remove this variable.
    UnsetVariable(Vec<u8>),
    /// Go back to the stub's own environment.
    ResetVariables,
    /// The working directory; empty for the stub's own.
    Directory(Vec<u8>),
    /// Whether a shell expands the arguments.
    Shell(bool),
    /// Whether address space randomisation is turned off.
    DisableRandomization(bool),
}

/// What a library must hold to matter to the user's breakpoints. In a packet each text is in hexadecimal.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct SoughtWords {
    /// The kind `p`: the name of a breakpoint's function or file.
    pub places: Vec<String>,
    /// The kind `c`: a name in a condition.
    pub conditions: Vec<String>,
    /// The kind `d`: the first digits of a build id for which the client has a file of debug information.
    pub build_ids: Vec<String>,
}

impl SoughtWords {
    fn parse(fields: &[u8]) -> Parsed<Self> {
        let mut words = Self::default();
        for field in items(fields) {
            let (list, text) = match split(field, b',')? {
                (b"p", text) => (&mut words.places, text),
                (b"c", text) => (&mut words.conditions, text),
                (b"d", text) => (&mut words.build_ids, text),
                _ => return Err(Malformed("the kind of a word")),
            };
            list.push(hexadecimal_text(text)?);
        }
        Ok(words)
    }
}

/// A request from the client, named after what it asks. The packet's own name is in [`Request::parse`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Request<'a> {
    Supported(Vec<&'a str>),
    StopAcknowledging,
    ExtendedMode,
    NonStop(bool),
    ThreadEvents(bool),

    Launch(LaunchSetting),
    Run(Vec<Vec<u8>>),
    Restart,
    Attach(i32),
    WasAttached(Option<i32>),
    Detach(Option<i32>),
    KillProcess(i32),
    KillAll,

    StopReason,
    NextStop,
    Interrupt,
    SupportedMotions,
    Resume(Vec<Action>),
    /// `c`, `C`, `s` and `S`, which apply to the threads chosen by [`Request::SelectForResume`].
    ResumeSelected {
        motion: Motion,
        signal: Option<u8>,
    },
    /// `bc` and `bs`: the same, backwards in time.
    Reverse(Motion),
    PassSignals(Vec<u8>),
    ProgramSignals(Vec<u8>),
    /// `None` catches no system call, and an empty list every one.
    CatchSyscalls(Option<Vec<u64>>),
    Insert(Point),
    Remove(Point),

    Select(Threads),
    SelectForResume(Threads),
    IsAlive(Threads),
    CurrentThread,
    ListThreads {
        restart: bool,
    },
    DescribeThread(Threads),
    ThreadLocalAddress {
        thread: Threads,
        offset: u64,
        link_map: u64,
    },

    ReadRegisters {
        thread: Option<Threads>,
    },
    WriteRegisters {
        thread: Option<Threads>,
        values: Vec<u8>,
    },
    ReadRegister {
        thread: Option<Threads>,
        number: usize,
    },
    WriteRegister {
        thread: Option<Threads>,
        number: usize,
        value: Vec<u8>,
    },
    ReadMemory {
        address: u64,
        length: usize,
        binary: bool,
    },
    WriteMemory {
        address: u64,
        data: Vec<u8>,
    },
    ReadObject {
        object: &'a str,
        annex: &'a str,
        offset: usize,
        length: usize,
    },
    WriteObject {
        object: &'a str,
        offset: usize,
        data: Vec<u8>,
    },
    /// A whole `vFile` packet, for [`crate::files::FileService`].
    File(&'a [u8]),
    Monitor(String),
    /// The client offers to look symbols up.
    SymbolOffer,

    // lldb's extensions.
    EnableThreadSuffix,
    EnableThreadsInStops,
    EnableErrorStrings,
    HostInfo,
    ProcessInfo,
    ThreadStopReason(Threads),
    MemoryRegion(u64),
    WatchpointSupport,
    /// `QWarpstubBreakpoints:0|1`, from the helper: whether the user has one that could be meant for GPU code.
    BreakpointHint(bool),
    /// `QWarpstubHelper:VERSION`, from the helper before its hints. That of the first release does not send it.
    HelperVersion(u64),
    /// `QWarpstubPlaces:TEXT;...`, from the helper: the places of the user's breakpoints as they were typed, in hexadecimal.
    Places(Vec<String>),
    /// `QWarpstubConditions:PID;ADDRESS,TEXT;...`, from the helper: the conditions of the user's breakpoints in GPU code,
    /// in hexadecimal. An address that also has a breakpoint with no condition is left out.
    Conditions {
        pid: u64,
        conditions: Vec<(u64, String)>,
    },
    /// `QWarpstubHold:ADDRESS;...`, from the helper: the client's breakpoints there are not to stop the current process,
    /// until the next such packet.
    Hold(Vec<u64>),
    /// `QWarpstubSought:KIND,TEXT;...`, from the helper: until the next such packet, a library that the current process
    /// loads is to be listed only if it may hold one of these. The reply is `OK`, or `left-out` if one has not been listed.
    Sought(Option<SoughtWords>),

    /// Answered with an empty packet, which means "not supported".
    Unknown,
}

impl<'a> Request<'a> {
    /// Parses a packet's payload.
    pub fn parse(packet: &'a [u8]) -> Result<Self, Malformed> {
        let Some((&letter, rest)) = packet.split_first() else { return Ok(Self::Unknown) };
        Ok(match letter {
            b'q' | b'Q' | b'v' => return Self::parse_named(packet),
            b'!' => Self::ExtendedMode,
            b'?' => Self::StopReason,
            b'R' => Self::Restart,
            b'k' => Self::KillAll,
            b'D' => Self::Detach(split_optional(rest, b';').1.map(number).transpose()?),
            b'c' | b'C' | b's' | b'S' => {
                let (motion, signal) = parse_motion(packet)?;
                Self::ResumeSelected { motion, signal }
            }
            b'b' if rest == b"c" || rest == b"s" => Self::Reverse(parse_motion(rest)?.0),
            b'Z' | b'z' => match parse_point(rest)? {
                Some(point) if letter == b'Z' => Self::Insert(point),
                Some(point) => Self::Remove(point),
                None => Self::Unknown,
            },
            b'H' => match rest.split_first() {
                Some((b'g', thread)) => Self::Select(Threads::parse(thread)?),
                Some((b'c', thread)) => Self::SelectForResume(Threads::parse(thread)?),
                _ => return Err(Malformed("Hg or Hc")),
            },
            b'T' => Self::IsAlive(Threads::parse(rest)?),
            b'g' | b'G' | b'p' | b'P' => return Self::parse_registers(letter, rest),
            b'm' | b'x' => {
                let (address, length) = pair(rest)?;
                Self::ReadMemory { address, length, binary: letter == b'x' }
            }
            b'M' | b'X' => {
                let (range, data) = split(rest, b':')?;
                let (address, length): (u64, usize) = pair(range)?;
                let data = if letter == b'X' { unescape(data) } else { bytes(data)? };
                if data.len() != length {
                    return Err(Malformed("as many bytes as the length says"));
                }
                Self::WriteMemory { address, data }
            }
            _ => Self::Unknown,
        })
    }

    fn parse_named(packet: &'a [u8]) -> Parsed<Self> {
        if let Some(thread) = packet.strip_prefix(b"qThreadStopInfo") {
            return Ok(Self::ThreadStopReason(Threads::parse(thread)?));
        }
        let name = packet.split(|byte| b":;,".contains(byte)).next().unwrap_or_default();
        let rest = packet.get(name.len() + 1..).unwrap_or_default();
        Ok(match name {
            b"qSupported" => Self::Supported(items(rest).map(word).collect::<Parsed<_>>()?),
            b"QStartNoAckMode" => Self::StopAcknowledging,
            b"QNonStop" => Self::NonStop(switch(rest)?),
            b"QThreadEvents" => Self::ThreadEvents(switch(rest)?),

            b"QEnvironmentHexEncoded" => Self::Launch(LaunchSetting::SetVariable(bytes(rest)?)),
            b"QEnvironmentUnset" => Self::Launch(LaunchSetting::UnsetVariable(bytes(rest)?)),
            b"QEnvironmentReset" => Self::Launch(LaunchSetting::ResetVariables),
            b"QSetWorkingDir" => Self::Launch(LaunchSetting::Directory(bytes(rest)?)),
            b"QStartupWithShell" => Self::Launch(LaunchSetting::Shell(switch(rest)?)),
            b"QDisableRandomization" => Self::Launch(LaunchSetting::DisableRandomization(switch(rest)?)),
            // Empty words count: the first means "the default program", the others are empty arguments.
            b"vRun" => Self::Run(rest.split(|&byte| byte == b';').map(bytes).collect::<Parsed<_>>()?),
            b"vAttach" => Self::Attach(number(rest)?),
            b"qAttached" => Self::WasAttached(optional_number(rest)?),
            b"vKill" => Self::KillProcess(number(rest)?),

            b"vStopped" => Self::NextStop,
            b"vCtrlC" => Self::Interrupt,
            b"vCont?" => Self::SupportedMotions,
            b"vCont" if items(rest).next().is_none() => return Err(Malformed("an action")),
            b"vCont" => Self::Resume(items(rest).map(parse_action).collect::<Parsed<_>>()?),
            b"QPassSignals" => Self::PassSignals(numbers(rest)?),
            b"QProgramSignals" => Self::ProgramSignals(numbers(rest)?),
            b"QCatchSyscalls" => {
                let (enabled, list) = split_optional(rest, b';');
                Self::CatchSyscalls(switch(enabled)?.then_some(numbers(list.unwrap_or_default())?))
            }

            b"qC" => Self::CurrentThread,
            b"qfThreadInfo" => Self::ListThreads { restart: true },
            b"qsThreadInfo" => Self::ListThreads { restart: false },
            b"qThreadExtraInfo" => Self::DescribeThread(Threads::parse(rest)?),
            b"qGetTLSAddr" => {
                let (thread, place) = split(rest, b',')?;
                let (offset, link_map) = pair(place)?;
                Self::ThreadLocalAddress { thread: Threads::parse(thread)?, offset, link_map }
            }

            b"qXfer" => return Self::parse_transfer(rest),
            b"vFile" => Self::File(packet),
            b"qRcmd" => Self::Monitor(String::from_utf8_lossy(&bytes(rest)?).into_owned()),
            b"qSymbol" => Self::SymbolOffer,

            b"QThreadSuffixSupported" => Self::EnableThreadSuffix,
            b"QListThreadsInStopReply" => Self::EnableThreadsInStops,
            b"QEnableErrorStrings" => Self::EnableErrorStrings,
            b"qHostInfo" => Self::HostInfo,
            b"qProcessInfo" => Self::ProcessInfo,
            b"qMemoryRegionInfo" if !rest.is_empty() => Self::MemoryRegion(number(rest)?),
            b"QWarpstubBreakpoints" => Self::BreakpointHint(rest != b"0"),
            b"QWarpstubHelper" => Self::HelperVersion(number(rest)?),
            b"QWarpstubConditions" => Self::parse_conditions(rest)?,
            b"QWarpstubPlaces" => Self::Places(items(rest).map(hexadecimal_text).collect::<Parsed<_>>()?),
            b"QWarpstubHold" => Self::Hold(numbers(rest)?),
            b"QWarpstubSought" => Self::Sought((!rest.is_empty()).then(|| SoughtWords::parse(rest)).transpose()?),
            b"qWatchpointSupportInfo" => Self::WatchpointSupport,
            _ => Self::Unknown,
        })
    }

    fn parse_conditions(rest: &[u8]) -> Parsed<Self> {
        let mut fields = items(rest);
        let pid = number(fields.next().unwrap_or_default())?;
        let conditions = fields.map(|field| {
            let (address, text) = split(field, b',')?;
            Ok((number(address)?, hexadecimal_text(text)?))
        });
        Ok(Self::Conditions { pid, conditions: conditions.collect::<Parsed<_>>()? })
    }

    fn parse_registers(letter: u8, rest: &[u8]) -> Parsed<Self> {
        let (rest, suffix) = split_optional(rest, b';');
        let thread = match suffix.and_then(|suffix| items(suffix).next()) {
            Some(suffix) => Some(Threads::parse(suffix.strip_prefix(b"thread:").ok_or(Malformed("a thread"))?)?),
            None => None,
        };
        Ok(match letter {
            b'g' => Self::ReadRegisters { thread },
            b'G' => Self::WriteRegisters { thread, values: bytes(rest)? },
            b'p' => Self::ReadRegister { thread, number: number(rest)? },
            _ => {
                let (register, value) = split(rest, b'=')?;
                Self::WriteRegister { thread, number: number(register)?, value: bytes(value)? }
            }
        })
    }

    fn parse_transfer(text: &'a [u8]) -> Parsed<Self> {
        let (object, text) = split(text, b':')?;
        let (direction, text) = split(text, b':')?;
        let (annex, text) = split(text, b':')?;
        Ok(match direction {
            b"read" => {
                let (offset, length) = pair(text)?;
                Self::ReadObject { object: word(object)?, annex: word(annex)?, offset, length }
            }
            b"write" => {
                let (offset, data) = split(text, b':')?;
                Self::WriteObject { object: word(object)?, offset: number(offset)?, data: unescape(data) }
            }
            _ => Self::Unknown,
        })
    }
}

fn optional_number<T: TryFrom<u64>>(digits: &[u8]) -> Parsed<Option<T>> {
    if digits.is_empty() { Ok(None) } else { number(digits).map(Some) }
}

fn numbers<T: TryFrom<u64>>(list: &[u8]) -> Parsed<Vec<T>> {
    items(list).map(number).collect()
}

fn parse_motion(text: &[u8]) -> Parsed<(Motion, Option<u8>)> {
    let signal = |digits| number(digits).map(|signal| Some(signal).filter(|&signal| signal != 0));
    Ok(match text {
        b"c" => (Motion::Continue, None),
        b"s" => (Motion::Step, None),
        b"t" => (Motion::Stop, None),
        [b'C', digits @ ..] => (Motion::Continue, signal(digits)?),
        [b'S', digits @ ..] => (Motion::Step, signal(digits)?),
        [b'r', range @ ..] => {
            let (start, end) = pair(range)?;
            (Motion::Range { start, end }, None)
        }
        _ => return Err(Malformed("one of c, C, s, S, r and t, with no address")),
    })
}

fn parse_action(text: &[u8]) -> Parsed<Action> {
    let (motion, threads) = split_optional(text, b':');
    let (motion, signal) = parse_motion(motion)?;
    Ok(Action { threads: threads.map(Threads::parse).transpose()?.unwrap_or_default(), motion, signal })
}

fn parse_point(text: &[u8]) -> Parsed<Option<Point>> {
    let (head, options) = split_optional(text, b';');
    let (kind, place) = split(head, b',')?;
    let kind = match kind {
        b"0" => PointKind::Software,
        b"1" => PointKind::Hardware,
        b"2" => PointKind::Write,
        b"3" => PointKind::Read,
        b"4" => PointKind::Access,
        _ => return Ok(None),
    };
    let (address, length) = pair(place)?;
    let mut point = Point { kind, address, length, conditions: Vec::new(), commands: Vec::new() };
    for option in items(options.unwrap_or_default()) {
        match option.strip_prefix(b"cmds:") {
            Some(commands) => parse_expressions(split(commands, b',')?.1, &mut point.commands)?,
            None => parse_expressions(option, &mut point.conditions)?,
        }
    }
    Ok(Some(point))
}

/// gdb joins several `Xlength,code` with nothing between them.
fn parse_expressions(text: &[u8], into: &mut Vec<Expression>) -> Parsed<()> {
    let text = text.strip_prefix(b"X").ok_or(Malformed("an agent expression"))?;
    for expression in text.split(|&byte| byte == b'X') {
        let (length, code) = split(expression, b',')?;
        let code = bytes(code)?;
        if code.len() != number(length)? {
            return Err(Malformed("an agent expression of the stated length"));
        }
        if into.len() == MAX_EXPRESSIONS {
            return Err(Malformed("at most 256 agent expressions"));
        }
        into.push(Expression::new(code)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_keeps_empty_arguments() {
        assert_eq!(Request::parse(b"vRun;;61;"), Ok(Request::Run(vec![vec![], b"a".into(), vec![]])));
    }

    #[test]
    fn names_match_whole() {
        assert_eq!(Request::parse(b"qCRC:0,4"), Ok(Request::Unknown));
        assert_eq!(Request::parse(b"qC"), Ok(Request::CurrentThread));
    }

    #[test]
    fn resume_actions_keep_their_order_and_signals() {
        let one = Threads { pid: Some(1), tid: Some(0x2a) };
        let process = Threads { pid: Some(1), tid: None };
        let expected = vec![
            Action { threads: one, motion: Motion::Range { start: 0x10, end: 0x20 }, signal: None },
            Action { threads: process, motion: Motion::Continue, signal: Some(11) },
        ];
        assert_eq!(Request::parse(b"vCont;r10,20:p1.2a;C0b:p1.-1"), Ok(Request::Resume(expected)));
    }

    #[test]
    fn breakpoints_carry_conditions_and_commands() {
        let Ok(Request::Insert(point)) = Request::parse(b"Z0,40,1;X3,220127X1,27;cmds:0,X1,27") else { panic!() };
        assert_eq!((point.address, point.conditions.len(), point.commands.len()), (0x40, 2, 1));
    }

    #[test]
    fn broken_packets_are_refused() {
        let broken: [&[u8]; 7] =
            [b"m10", b"mzz,1", b"M0,2:00", b"vCont;", b"Z0,1,1;X2,27", b"m1ffffffffffffffff,1", b"Hx"];
        for packet in broken {
            assert!(Request::parse(packet).is_err(), "{}", packet.escape_ascii());
        }
    }
}
