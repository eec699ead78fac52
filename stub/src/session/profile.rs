//! What kind of client this is, what it has agreed to, and the habits that the stub has to allow for.

use std::collections::HashSet;

use gpu_target::shadow;
use nix::libc::{SIGINT, SIGSTOP};
use protocol_ext::frame::{self, MAX_PACKET};
use protocol_ext::reply::{Dialect, hex};

use crate::config::options::Packet;
use crate::cuda::registers::GpuRegisters;
use crate::host::arch;
use crate::host::signal_numbers;

/// The ways in which gdb and lldb differ. A script that speaks the protocol is taken to behave as gdb does.
#[derive(Debug, Clone, Copy)]
pub(super) struct Quirks {
    /// The client numbers signals as Linux does.
    uses_host_signal_numbers: bool,
    /// The signal that the client expects to see after its Ctrl-C.
    pub interrupt_signal: i32,
    /// The signal that makes the client show a stop for which there is no better reason.
    pub plain_stop_signal: i32,
    /// The client passes over a trap where it has no breakpoint. The other kind passes over a stop with no reason.
    pub skips_unexplained_traps: bool,
    /// The client resumes from some stops by itself, so the user's Ctrl-C can arrive while nothing runs.
    pub resumes_by_itself: bool,
    /// A resume lists every thread, and has no action for "all the others".
    pub names_every_thread: bool,
    /// The client notices a new thread only at a stop, and takes its name from the stop reply.
    pub learns_threads_at_stops: bool,
    /// Before it resumes, the client takes each thread off its breakpoint by a step of its own.
    pub steps_threads_aside: bool,
    /// If a step off a breakpoint ends where it began, the client takes it again and shows no stop.
    pub repeats_steps_in_place: bool,
    /// The client ignores a change to a watched expression that has locals in it, unless it hears of the change in the
    /// thread that they belong to.
    pub ties_watchpoints_to_threads: bool,
    /// The client gives no sign of having a pending breakpoint, or a condition.
    pub hides_breakpoint_details: bool,
    /// The client follows only one list of just-in-time code.
    pub follows_one_jit_list: bool,
    /// The client looks for a vDSO again after an exec.
    pub finds_vdso_after_exec: bool,
    /// The client looks for a vDSO only once it has placed a program by its entry point.
    pub needs_entry_point: bool,
    /// The client takes in new symbols only while the program runs.
    pub loads_symbols_only_running: bool,
    /// The client waits for a stop reply after `k`. The other kind would take one for its next reply.
    pub expects_reply_to_kill: bool,
    /// The client would show the protocol's "unavailable" as a register's value.
    pub shows_unavailable_as_value: bool,
    /// The client keeps register values until the description says that a write has changed them.
    pub needs_invalidation_lists: bool,
    /// The client fills whole lines of its memory cache, and fails every read in a line that it could not fill.
    pub cache_line: Option<usize>,
    /// With no code to look at, the client unwinds from a function's first instruction as it would on the host.
    pub needs_code_bytes: bool,
    /// The client probes for binary reads with an empty one, and their replies have no prefix.
    pub has_own_binary_reads: bool,
    /// How shadows must describe types for the client.
    pub shadow_dialect: shadow::Dialect,
}

const GDB: Quirks = Quirks {
    uses_host_signal_numbers: false,
    interrupt_signal: SIGINT,
    plain_stop_signal: 0,
    skips_unexplained_traps: true,
    resumes_by_itself: true,
    names_every_thread: false,
    learns_threads_at_stops: false,
    steps_threads_aside: true,
    repeats_steps_in_place: false,
    ties_watchpoints_to_threads: true,
    hides_breakpoint_details: false,
    follows_one_jit_list: false,
    finds_vdso_after_exec: false,
    needs_entry_point: false,
    loads_symbols_only_running: true,
    expects_reply_to_kill: false,
    shows_unavailable_as_value: false,
    needs_invalidation_lists: false,
    cache_line: None,
    needs_code_bytes: false,
    has_own_binary_reads: false,
    shadow_dialect: shadow::Dialect::Gdb,
};

const LLDB: Quirks = Quirks {
    uses_host_signal_numbers: true,
    interrupt_signal: SIGSTOP,
    plain_stop_signal: SIGINT,
    skips_unexplained_traps: false,
    resumes_by_itself: false,
    names_every_thread: true,
    learns_threads_at_stops: true,
    steps_threads_aside: false,
    repeats_steps_in_place: true,
    ties_watchpoints_to_threads: false,
    hides_breakpoint_details: true,
    follows_one_jit_list: true,
    finds_vdso_after_exec: true,
    needs_entry_point: true,
    loads_symbols_only_running: false,
    expects_reply_to_kill: true,
    shows_unavailable_as_value: true,
    needs_invalidation_lists: true,
    cache_line: Some(512),
    needs_code_bytes: true,
    has_own_binary_reads: true,
    shadow_dialect: shadow::Dialect::Lldb,
};

const COMMON_FEATURES: &str = "QStartNoAckMode multiprocess fork-events vfork-events swbreak hwbreak QPassSignals \
    vContSupported qXfer:features:read qXfer:auxv:read qXfer:siginfo:read qXfer:cuda:read";
const GDB_FEATURES: &str = "exec-events no-resumed QNonStop QThreadEvents QProgramSignals QCatchSyscalls \
    ConditionalBreakpoints BreakpointCommands QStartupWithShell QDisableRandomization QEnvironmentHexEncoded \
    QEnvironmentReset QEnvironmentUnset QSetWorkingDir binary-upload qXfer:libraries-svr4:read qXfer:threads:read \
    qXfer:exec-file:read qXfer:osdata:read qXfer:siginfo:write";
/// Offered the library list, lldb never loads libc when it starts at the dynamic linker's entry.
const LLDB_FEATURES: &str = "native-signals";
const REPLAY_FEATURES: &str = "ReverseContinue ReverseStep";

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Client {
    /// A script, or a client that has not introduced itself yet.
    #[default]
    Other,
    Gdb,
    Lldb,
}

#[derive(Debug, Default)]
pub(super) struct ClientProfile {
    client: Client,
    dialect: Dialect,
    is_extended: bool,
    is_gdb_18_or_later: bool,
    /// The client has said who it is, or has begun to read shadows. Their dialect cannot change any more.
    is_shadow_dialect_fixed: bool,
    disabled: Vec<Packet>,
    gpu_registers: GpuRegisters,
}

impl ClientProfile {
    pub fn new(disabled: &[Packet]) -> Self {
        Self { disabled: disabled.into(), ..Self::default() }
    }

    /// gdb 18.1 fails an assertion if it connects in non-stop mode and finds a thread stopped by a signal.
    pub fn aborts_at_earlier_signals(&self) -> bool {
        self.is_gdb_18_or_later
    }

    /// Takes in the client's `qSupported`.
    pub fn negotiate(&mut self, offered: &[&str], has_gpu: bool) {
        self.dialect.negotiate(offered);
        self.dialect.parses_xml |= !arch::GDB_ANNOUNCES_XML;
        self.dialect.omits_stop_thread = self.is_disabled(Packet::ThreadInStops);
        self.dialect.omits_stop_details = self.is_disabled(Packet::DetailedStops);
        self.client = match (self.dialect.lldb, offered.contains(&"qRelocInsn+")) {
            (true, _) => Client::Lldb,
            (false, true) => Client::Gdb,
            (false, false) => Client::Other,
        };
        self.is_gdb_18_or_later = offered.contains(&"single-inf-arg+");
        if has_gpu {
            self.gpu_registers = GpuRegisters::new(self.client == Client::Lldb);
        }
    }

    /// The reply to `qSupported`.
    pub fn features(&self, can_reverse: bool) -> String {
        let own = if self.client == Client::Lldb { LLDB_FEATURES } else { GDB_FEATURES };
        let lists = [COMMON_FEATURES, own].into_iter().chain(can_reverse.then_some(REPLAY_FEATURES));
        // Offered a list of threads that it cannot parse, gdb does not ask for their details either.
        let is_usable = |name: &&str| *name != "qXfer:threads:read" || !self.is_gdb_without_xml();
        let features: String =
            lists.flat_map(str::split_whitespace).filter(is_usable).map(|name| format!(";{name}+")).collect();
        format!("PacketSize={MAX_PACKET:x}{features}")
    }

    /// Fixes the dialect of the shadows. Returns whether it could still be chosen.
    pub fn fix_shadow_dialect(&mut self) -> bool {
        !std::mem::replace(&mut self.is_shadow_dialect_fixed, true)
    }

    pub fn quirks(&self) -> Quirks {
        if self.client == Client::Lldb { LLDB } else { GDB }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The GPU's registers are numbered after those of [`arch::layout`], whichever layout the client has.
    pub fn host_registers(&self) -> &'static arch::Layout {
        let is_like_gdb = self.client != Client::Lldb && self.dialect.has_read_description;
        if is_like_gdb { arch::layout_for_gdb() } else { arch::layout() }
    }

    pub fn gpu_registers(&self) -> &GpuRegisters {
        &self.gpu_registers
    }

    pub fn is_disabled(&self, packet: Packet) -> bool {
        self.disabled.contains(&packet)
            || (packet != Packet::DetailedStops && self.disabled.contains(&Packet::AllThreadPackets))
    }

    pub fn is_extended(&self) -> bool {
        self.is_extended
    }

    pub fn enable_extended_mode(&mut self) {
        self.is_extended = true;
    }

    pub fn enable_threads_in_stops(&mut self) {
        self.dialect.threads_in_stops = true;
    }

    pub fn enable_error_strings(&mut self) {
        self.dialect.error_strings = true;
    }

    pub fn note_description_read(&mut self) {
        self.dialect.has_read_description = self.dialect.parses_xml;
    }

    pub fn is_gdb_without_xml(&self) -> bool {
        self.client == Client::Gdb && !self.dialect.parses_xml
    }

    /// A gdb without XML knows no GPU register, which `set $lane` and earlier helpers need.
    pub fn knows_gpu_registers(&self) -> bool {
        self.client == Client::Lldb || self.dialect.has_read_description
    }

    /// Whether a breakpoint instruction in the program itself is to be reported as a breakpoint, and not as a signal.
    pub fn takes_embedded_breakpoints(&self) -> bool {
        self.dialect.software_break_reason && self.client != Client::Lldb
    }

    /// Told no reason for a breakpoint hit, gdb takes the PC for the processor's own, and moves it back.
    pub fn moves_pc_back(&self) -> bool {
        !self.dialect.software_break_reason && self.client != Client::Lldb
    }

    pub fn understands_exec(&self) -> bool {
        self.dialect.exec_events || self.client == Client::Lldb
    }

    /// At Ctrl-C gdb leaves a `monitor` command after one packet, and would take a second for its next reply.
    pub fn needs_output_in_one_packet(&self) -> bool {
        self.client == Client::Gdb
    }

    pub fn host_signal(&self, number: u8) -> Option<i32> {
        if self.quirks().uses_host_signal_numbers { Some(number.into()) } else { signal_numbers::from_gdb(number) }
    }

    pub fn host_signals(&self, numbers: Vec<u8>) -> HashSet<i32> {
        numbers.into_iter().filter_map(|number| self.host_signal(number)).collect()
    }

    pub fn client_signal(&self, signal: i32) -> u8 {
        if self.quirks().uses_host_signal_numbers { signal as u8 } else { signal_numbers::to_gdb(signal) }
    }

    /// The reply to a read of memory.
    pub fn memory_reply(&self, data: &[u8], is_binary: bool) -> Vec<u8> {
        if !is_binary {
            return hex(data);
        }
        let mut payload = if self.quirks().has_own_binary_reads { Vec::new() } else { b"b".to_vec() };
        frame::escape(data, &mut payload);
        payload
    }
}
