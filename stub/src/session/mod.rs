//! One client's session: its requests, answered from the host and the GPU.

mod arming;
mod breakpoints;
mod decoy;
mod dumping;
mod files;
mod gpu_control;
mod lane_warning;
mod library_names;
mod lldb;
mod memory;
mod monitor;
mod objects;
mod processes;
mod recording;
mod registers;
mod replay;
mod run_control;
mod stops;
mod threads;
mod watches;

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Context, Result};
use files::Files;
pub use files::dump_program;
use gpu_control::GpuMotion;
use lane_warning::LaneWarning;
pub use monitor::GPU_HELP;
use protocol_ext::files::FileService;
use protocol_ext::frame::MAX_PACKET;
use protocol_ext::reply::{self, Dialect, Reason};
use protocol_ext::request::Request;
use protocol_ext::thread_id::{ThreadId, Threads};
pub use stops::Report;

use crate::cli::Packet;
use crate::debugger::Debugger;
use crate::gpu::registers::GpuRegisters;
use crate::host::signals;
use crate::server::wait_for;
use crate::transport::{Connection, Input};

pub enum Ending {
    /// `expects_more` if there is a reason to wait for another client.
    ClientLeft { expects_more: bool, last_stop: Option<Report> },
    /// By a signal, or by `monitor exit`.
    Shutdown,
}

/// A reply's payload. `None` when it comes later, as a stop, or never.
type Reply = Option<Vec<u8>>;

fn text(payload: impl Into<Vec<u8>>) -> Result<Reply> {
    Ok(Some(payload.into()))
}

fn ok() -> Result<Reply> {
    text("OK")
}

fn unsupported() -> Result<Reply> {
    text("")
}

pub struct Session<'a> {
    debugger: &'a mut Debugger,
    connection: Connection,
    dialect: Dialect,
    disabled: &'a [Packet],
    gpu_registers: GpuRegisters,
    /// gdb itself, and not a script that speaks the protocol.
    is_gdb: bool,
    is_extended: bool,
    is_non_stop: bool,
    /// The client has let go of its last process, or asked the stub to exit.
    is_finished: bool,
    must_exit: bool,

    /// The process that was last started or attached to, which is where Ctrl-C stops.
    newest_pid: Option<i32>,
    selected: Option<ThreadId>,
    selected_for_resume: Threads,
    /// What is left of a thread list that is being sent in parts.
    unlisted_threads: Vec<ThreadId>,
    /// For each process, the threads that the client has heard of, with the numbers that gdb gives them.
    known_threads: HashMap<i32, HashMap<i32, usize>>,

    /// All-stop: the client waits for a stop reply. Non-stop: something is resumed.
    is_running: bool,
    /// Non-stop: some thread has been resumed since the last stop was reported.
    owes_stop: bool,
    /// Ctrl-C came while nothing ran.
    owes_interrupt: bool,
    last_stop: Option<Report>,
    /// Non-stop: stops that the client has yet to take. It has been sent the first.
    unacknowledged: VecDeque<Report>,
    gpu_motions: HashMap<i32, GpuMotion>,
    /// A host thread that seems to be at the JIT anchor, with the PC that it shows.
    at_anchor: Option<(ThreadId, u64)>,
    /// Text for the user, sent when the protocol next allows it.
    console: String,
    switch: monitor::Switch,
    polling: dumping::Polling,
    lane_warning: LaneWarning,
    watches: watches::Watches,
    /// To be made at the next resume of that process.
    recording: Option<(i32, crate::record::Order)>,
    /// The resume in progress goes back in time.
    is_backward: bool,
    attention: replay::Attention,

    /// The `qXfer` object that is being read in parts.
    object: (String, Vec<u8>),
    files: Files,
    library_names: library_names::LibraryNames,
    file_service: FileService,
}

impl<'a> Session<'a> {
    pub fn new(debugger: &'a mut Debugger, connection: Connection, disabled: &'a [Packet]) -> Self {
        let mut session = Self {
            debugger,
            connection,
            dialect: Dialect::default(),
            disabled,
            gpu_registers: GpuRegisters::default(),
            is_gdb: false,
            is_extended: false,
            is_non_stop: false,
            is_finished: false,
            must_exit: false,
            newest_pid: None,
            selected: None,
            selected_for_resume: Threads::default(),
            unlisted_threads: Vec::new(),
            known_threads: HashMap::new(),
            is_running: false,
            owes_stop: false,
            owes_interrupt: false,
            last_stop: None,
            unacknowledged: VecDeque::new(),
            gpu_motions: HashMap::new(),
            at_anchor: None,
            console: String::new(),
            switch: monitor::Switch::default(),
            polling: Default::default(),
            lane_warning: LaneWarning::default(),
            watches: Default::default(),
            recording: None,
            is_backward: false,
            attention: Default::default(),
            object: Default::default(),
            files: Files::default(),
            library_names: Default::default(),
            file_service: FileService::default(),
        };
        if let Some(&pid) = session.debugger.pids().first() {
            session.take_up(pid);
        }
        session
    }

    /// `earlier_stop` is the last one that the previous client saw.
    pub fn run(mut self, earlier_stop: Option<Report>) -> Ending {
        if let Some(Report::Thread { thread, signal, reason }) = earlier_stop
            && self.find_thread(thread.into()).is_ok()
        {
            // Its breakpoints are gone, and a fork or an exec must not be followed twice.
            let reason = if matches!(reason, Reason::Exception(_)) { reason } else { Reason::Signal };
            self.remember(&Report::Thread { thread, signal, reason });
        }
        while !self.connection.is_closed() && !self.must_exit {
            match self.connection.next_input() {
                Some(Input::Packet(packet)) => self.answer(&packet),
                Some(Input::Unusable(reason)) => self.connection.send(&self.dialect.error(reason, false)),
                Some(Input::Interrupt) => self.interrupt(),
                None => self.wait(),
            }
            self.advance();
        }
        let has_more = !self.is_finished && self.debugger.has_target();
        if self.must_exit {
            Ending::Shutdown
        } else {
            Ending::ClientLeft {
                expects_more: self.is_extended || has_more,
                last_stop: self.last_stop.filter(|_| !self.is_running),
            }
        }
    }

    /// Sleeps until the client, a process, a GPU or a signal has something to say.
    fn wait(&mut self) {
        let gpus = self.debugger.sides.iter().filter_map(|(&pid, side)| Some((pid, side.doorbell()?)));
        let (pids, gpu_doorbells): (Vec<i32>, Vec<_>) = gpus.unzip();
        let own = vec![self.debugger.stop_doorbell(), self.connection.doorbell(), self.debugger.tracer.doorbell()];
        let rung = wait_for(&[own, gpu_doorbells].concat(), self.time_to_adjust().filter(|_| self.is_running));
        let [stop, client, tracer, ref gpus @ ..] = rung[..] else { return };
        self.must_exit |= stop;
        if client {
            self.connection.receive();
        }
        if tracer {
            self.debugger.tracer.collect();
            self.debugger.follow_milestones();
        }
        for (pid, _) in pids.into_iter().zip(gpus).filter(|(_, has_rung)| **has_rung) {
            self.take_gpu_events(pid);
        }
    }

    fn answer(&mut self, packet: &[u8]) {
        self.connection.owe_reply(true);
        let request = Request::parse(packet);
        // gdb takes a longer error for data in the replies to other requests.
        let shows_text = matches!(
            request,
            Ok(Request::Run(_) | Request::Attach(_) | Request::WriteRegister { .. } | Request::Insert(_))
        );
        let reply = request.map_err(Into::into).and_then(|request| self.dispatch(request)).unwrap_or_else(|error| {
            tracing::debug!("refused: {error:#}");
            Some(self.dialect.error(&format!("{error:#}"), shows_text))
        });
        self.connection.owe_reply(false);
        reply.inspect(|payload| self.connection.send(payload));
    }

    fn dispatch(&mut self, request: Request) -> Result<Reply> {
        match request {
            Request::SupportedMotions | Request::Resume(_) if self.is_disabled(Packet::Resume) => unsupported(),
            Request::CurrentThread if self.is_disabled(Packet::CurrentThread) => unsupported(),
            Request::ListThreads { .. } if self.is_disabled(Packet::ThreadList) => unsupported(),

            Request::Supported(features) => self.negotiate(&features),
            Request::StopAcknowledging => {
                self.connection.stop_acknowledging();
                ok()
            }
            Request::ExtendedMode => self.set(|session| session.is_extended = true),
            Request::NonStop(is_on) => self.set(|session| session.is_non_stop = is_on),
            Request::ThreadEvents(is_on) => self.set(|session| session.debugger.tracer.interests.threads = is_on),

            Request::Launch(setting) => self.set(|session| session.debugger.launch.apply(setting)),
            Request::Run(words) => self.start_program(words),
            Request::Restart => self.restart(),
            Request::Attach(pid) => self.attach(pid),
            Request::WasAttached(pid) => self.was_attached(pid),
            Request::Detach(pid) => self.detach(pid),
            Request::KillProcess(pid) => self.kill(pid),
            Request::KillAll => self.kill_all(),

            Request::StopReason => self.repeat_stops(),
            Request::NextStop => self.next_unacknowledged_stop(),
            Request::Interrupt => {
                self.connection.send(b"OK");
                self.interrupt();
                Ok(None)
            }
            Request::SupportedMotions => text("vCont;c;C;t;s;S;r"),
            Request::Resume(actions) => self.resume(&actions),
            Request::ResumeSelected { motion, signal } => self.resume_selected(motion, signal),
            Request::Reverse(_) if !self.debugger.is_replay() => unsupported(),
            Request::Reverse(motion) => self.resume_backwards(motion),
            Request::PassSignals(numbers) => {
                self.debugger.tracer.interests.passed_signals = self.host_signals(numbers);
                ok()
            }
            Request::ProgramSignals(numbers) => {
                self.debugger.tracer.interests.program_signals = Some(self.host_signals(numbers));
                ok()
            }
            Request::CatchSyscalls(numbers) => self.catch_syscalls(numbers),
            Request::Insert(point) => self.insert(point),
            Request::Remove(point) => self.remove(&point),

            Request::Select(threads) => self.select(threads),
            Request::SelectForResume(threads) => self.set(|session| session.selected_for_resume = threads),
            Request::IsAlive(thread) => self.is_alive(thread),
            Request::CurrentThread => self.current_thread(),
            Request::ListThreads { restart } => self.list_threads(restart),
            Request::DescribeThread(thread) => self.describe_thread(thread),
            Request::ThreadLocalAddress { thread, offset, link_map } => {
                self.thread_local_address(thread, offset, link_map)
            }

            Request::ReadRegisters { thread } => self.read_registers(thread),
            Request::WriteRegisters { thread, values } => self.write_registers(thread, 0, &values),
            Request::ReadRegister { thread, number } => self.read_register(thread, number),
            Request::WriteRegister { thread, number, value } => self.write_registers(thread, number, &value),
            Request::ReadMemory { address, length, binary } => self.read_memory(address, length, binary),
            Request::WriteMemory { address, data } => self.write_memory(address, &data),
            Request::ReadObject { object, annex, offset, length } => self.read_object(object, annex, offset, length),
            Request::WriteObject { object, offset, data } => self.write_object(object, offset, &data),
            Request::File(packet) => text(self.file_service.answer(packet, &mut self.files.with(self.debugger))?),
            Request::Monitor(line) => self.monitor(&line),
            Request::BreakpointHint(has_some) => {
                self.set(|session| session.debugger.prefer(|preferences| preferences.arming.by_client = Some(has_some)))
            }
            Request::Hold(addresses) => self.hold(addresses),
            Request::SymbolOffer => ok(),

            Request::EnableThreadSuffix => ok(),
            Request::EnableThreadsInStops => self.set(|session| session.dialect.threads_in_stops = true),
            Request::EnableErrorStrings => self.set(|session| session.dialect.error_strings = true),
            Request::HostInfo => self.host_info(),
            Request::ProcessInfo => self.process_info(),
            Request::ThreadStopReason(thread) => self.thread_stop_reason(thread),
            Request::MemoryRegion(address) => self.memory_region(address),
            Request::WatchpointSupport => text(format!("num:{};", crate::host::arch::WATCHPOINT_COUNT)),
            Request::Unknown => unsupported(),
        }
    }

    fn set(&mut self, change: impl FnOnce(&mut Self)) -> Result<Reply> {
        change(self);
        ok()
    }

    fn is_disabled(&self, packet: Packet) -> bool {
        self.disabled.contains(&packet)
            || (packet != Packet::DetailedStops && self.disabled.contains(&Packet::AllOfThose))
    }

    fn negotiate(&mut self, offered: &[&str]) -> Result<Reply> {
        self.dialect.negotiate(offered);
        self.is_gdb = offered.contains(&"qRelocInsn+");
        self.dialect.omits_stop_thread = self.is_disabled(Packet::ThreadInStops);
        self.dialect.omits_stop_details = self.is_disabled(Packet::DetailedStops);
        self.debugger.relay_jits(self.dialect.lldb);
        let Dialect { lldb, fork_events, vfork_events, software_break_reason, .. } = self.dialect;
        let interests = &mut self.debugger.tracer.interests;
        (interests.forks, interests.vforks) = (fork_events, vfork_events);
        interests.embedded_breakpoints = software_break_reason && !lldb;
        if self.debugger.has_gpu {
            self.gpu_registers = GpuRegisters::new(lldb);
        }
        // lldb cannot say whether a breakpoint is pending.
        if lldb {
            self.debugger.prefer(|preferences| preferences.arming.by_client = Some(true));
        }

        let common = "QStartNoAckMode multiprocess fork-events vfork-events swbreak hwbreak QPassSignals vContSupported \
            qXfer:features:read qXfer:auxv:read qXfer:siginfo:read qXfer:cuda:read";
        // Offered the library list, lldb never loads libc when it starts at the dynamic linker's entry.
        let own = if lldb {
            "native-signals"
        } else {
            "exec-events no-resumed QNonStop QThreadEvents QProgramSignals QCatchSyscalls ConditionalBreakpoints \
            BreakpointCommands QStartupWithShell QDisableRandomization QEnvironmentHexEncoded QEnvironmentReset \
            QEnvironmentUnset QSetWorkingDir binary-upload qXfer:libraries-svr4:read qXfer:threads:read \
            qXfer:exec-file:read qXfer:osdata:read qXfer:siginfo:write"
        };
        let reverse = if self.debugger.is_replay() { "ReverseContinue ReverseStep" } else { "" };
        let features: String = [common, own, reverse]
            .iter()
            .flat_map(|list| list.split_whitespace())
            .map(|name| format!(";{name}+"))
            .collect();
        text(format!("PacketSize={MAX_PACKET:x}{features}"))
    }

    /// lldb numbers signals as Linux does.
    fn host_signal(&self, number: u8) -> Option<i32> {
        if self.dialect.lldb { Some(number.into()) } else { signals::from_gdb(number) }
    }

    fn host_signals(&self, numbers: Vec<u8>) -> HashSet<i32> {
        numbers.into_iter().filter_map(|number| self.host_signal(number)).collect()
    }

    fn client_signal(&self, signal: i32) -> u8 {
        if self.dialect.lldb { signal as u8 } else { signals::to_gdb(signal) }
    }

    /// The process that requests without one are about.
    fn pid(&self) -> Result<i32> {
        let pids = self.debugger.pids();
        let selected = self.selected.map(|thread| thread.pid).filter(|pid| pids.contains(pid));
        selected.or(pids.first().copied()).context("no program is being debugged")
    }

    fn take_console(&mut self) -> String {
        let messages: String = self.debugger.sides.values_mut().map(|side| side.take_messages()).collect();
        messages + &std::mem::take(&mut self.console)
    }

    /// Sends the text that is waiting to a client that waits for a stop. In non-stop mode none does.
    fn flush_console(&mut self) {
        let text = self.take_console();
        if self.is_non_stop { crate::log::program_output(text.as_bytes()) } else { self.print(&text) }
    }

    fn print(&mut self, text: &str) {
        reply::console(text).for_each(|packet| self.connection.send(&packet));
    }
}
