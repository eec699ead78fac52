//! Taking each request to what answers it.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use gpu_target::shadow::Dialect;
use protocol_ext::frame::MAX_PACKET;
use protocol_ext::reply::{hex, object_part};
use protocol_ext::request::{Point, PointKind, Request};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::Session;
use crate::config::options::Packet;
use crate::cuda::publisher::addresses::{FAKE_RESUME_PROBE, FOCUS_PROBE, HELPER_PROBE, is_in_shadow};
use crate::cuda::warp_of;
use crate::host::arch;
use crate::os::ptrace;
use crate::session::breakpoints::{self, Inserted};
use crate::session::monitor::{CurrentProcess, focus, inspect};
use crate::session::reply::{Reply, ok, text, unsupported};
use crate::session::transfers::objects;
use crate::session::{memory, regions, registers, threads};
use crate::target::Target;

/// What lldb wants to know of the machine, and again of each process.
fn machine_info() -> String {
    format!("triple:{};ostype:linux;endian:little;ptrsize:8;", const_hex::encode(arch::TRIPLE))
}

/// The part of a packet that says what kind it is.
fn packet_name(packet: &[u8]) -> impl std::fmt::Display {
    let is_named = matches!(packet, [b'q' | b'Q' | b'v', ..]);
    let length =
        if is_named { packet.iter().take(32).take_while(|byte| byte.is_ascii_alphabetic()).count() } else { 1 };
    packet[..length.min(packet.len())].escape_ascii()
}

impl Session<'_> {
    pub(super) fn answer(&mut self, packet: &[u8]) {
        let _span = tracing::debug_span!("packet", name = %packet_name(packet)).entered();
        let heartbeat = self.connection.keep_client_waiting();
        let request = Request::parse(packet);
        // gdb takes a longer error for data in the replies to other requests.
        let shows_text = matches!(
            request,
            Ok(Request::Run(_)
                | Request::Attach(_)
                | Request::StopReason
                | Request::WriteRegister { .. }
                | Request::Insert(_))
        );
        let reply =
            request.map_err(Into::into).and_then(|request| self.dispatch_checked(request)).unwrap_or_else(|error| {
                tracing::debug!("refused: {error:#}");
                Some(self.profile.dialect().error(&format!("{error:#}"), shows_text))
            });
        drop(heartbeat);
        if let Some(payload) = reply {
            self.connection.send(&payload);
        }
    }

    /// A dump can change in the middle of a request, and the answer would then rest on what is missing.
    fn dispatch_checked(&mut self, request: Request) -> Result<Reply> {
        if matches!(request, Request::Detach(_) | Request::KillProcess(_) | Request::KillAll) {
            return self.dispatch(request);
        }
        // Clients hide the text of most errors.
        let check = |session: &Self| {
            session.debugger.ensure_dump_is_unchanged().inspect_err(|error| crate::log::problem_once(error))
        };
        check(self)?;
        let reply = self.dispatch(request);
        check(self).and(reply)
    }

    fn dispatch(&mut self, request: Request) -> Result<Reply> {
        let is_multiprocess = self.profile.dialect().multiprocess;
        match request {
            Request::SupportedMotions | Request::Resume(_) if self.profile.is_disabled(Packet::Resume) => {
                return unsupported();
            }
            Request::CurrentThread if self.profile.is_disabled(Packet::CurrentThread) => return unsupported(),
            Request::ListThreads { .. } if self.profile.is_disabled(Packet::ThreadList) => return unsupported(),

            Request::Supported(features) => return self.negotiate(&features),
            Request::StopAcknowledging => self.connection.stop_acknowledging(),
            Request::ExtendedMode => self.profile.enable_extended_mode(),
            Request::NonStop(is_on) => self.run.set_non_stop(is_on),
            Request::ThreadEvents(is_on) => self.debugger.tracer_mut().interests().threads = is_on,

            Request::Launch(setting) => self.debugger.launch_mut().apply(setting),
            Request::Run(words) => return self.start_program(words),
            Request::Restart => return self.restart(),
            Request::Attach(pid) => return self.attach(pid),
            Request::WasAttached(pid) => return self.was_attached(pid),
            Request::Detach(pid) => self.detach(pid)?,
            Request::KillProcess(pid) => self.kill(pid)?,
            Request::KillAll => return self.kill_all(),

            Request::StopReason => return self.repeat_stops(),
            Request::NextStop => return self.next_stop(),
            Request::Interrupt => {
                self.connection.send(b"OK");
                self.interrupt();
                return Ok(None);
            }
            Request::SupportedMotions => return text("vCont;c;C;t;s;S;r"),
            Request::Resume(actions) => return self.resume(&actions),
            Request::ResumeSelected { motion, signal } => return self.resume_selected(motion, signal),
            Request::Reverse(_) if self.debugger.target() != Target::Replay => return unsupported(),
            Request::Reverse(motion) => return self.resume_backwards(motion),
            Request::PassSignals(numbers) => {
                self.debugger.tracer_mut().interests().passed_signals = self.profile.host_signals(numbers)
            }
            Request::ProgramSignals(numbers) => {
                self.debugger.tracer_mut().interests().program_signals = Some(self.profile.host_signals(numbers))
            }
            Request::CatchSyscalls(numbers) => {
                let pid = self.pid()?;
                self.debugger.tracer_mut().catch_syscalls(pid, numbers)?
            }
            // The processor has no read watchpoint. Told so, gdb uses an access watchpoint and compares values.
            Request::Insert(Point { kind: PointKind::Read, .. })
            | Request::Remove(Point { kind: PointKind::Read, .. }) => {
                return self.pid().and_then(|_| unsupported());
            }
            Request::Insert(point) => self.insert(point)?,
            Request::Remove(point) => breakpoints::remove(self.debugger, self.pid()?, &point)?,
            Request::Hold(addresses) => breakpoints::hold(self.debugger, self.pid().ok(), &addresses)?,
            Request::Sought(words) => {
                let has_left_out = self.transfers.seek_in_libraries(self.pid().ok().zip(words));
                return text(if has_left_out { "left-out" } else { "OK" });
            }
            Request::Conditions { pid, conditions } => breakpoints::set_conditions(self.debugger, pid, conditions)?,
            Request::Places(places) => self.debugger.prefer(|preferences| preferences.breakpoint_places = places),
            Request::HelperVersion(_) => drop(self.profile.fix_shadow_dialect()),
            Request::BreakpointHint(has_some) => {
                if self.profile.fix_shadow_dialect() {
                    self.debugger.prefer(|preferences| preferences.shadow_dialect = Dialect::GdbWithFirstHelper);
                }
                self.debugger.prefer(|preferences| preferences.arming.by_client = Some(has_some))
            }

            Request::Select(wanted) => self.threads.select(self.debugger, wanted)?,
            Request::SelectForResume(wanted) => self.threads.select_for_resume(wanted),
            Request::IsAlive(wanted) => {
                let thread = self.find_thread(Some(wanted))?;
                threads::ensure_alive(self.debugger, thread)?
            }
            Request::CurrentThread => return text(format!("QC{}", self.find_thread(None)?.encode(is_multiprocess))),
            Request::ListThreads { restart } => {
                if restart {
                    let listed = self.list_threads();
                    self.threads.start_list(listed);
                }
                return text(self.threads.next_page(is_multiprocess));
            }
            Request::DescribeThread(wanted) => {
                let thread = self.find_thread(Some(wanted))?;
                // After one empty reply gdb asks no more, and one without XML has no other way to learn the details.
                let name = self.profile.is_gdb_without_xml().then(|| threads::name(self.debugger, thread)).flatten();
                return text(hex(threads::detail(self.debugger, thread).or(name).unwrap_or_default()));
            }
            Request::ThreadLocalAddress { thread, offset, link_map } => {
                let thread = self.find_thread(Some(thread))?;
                let block = threads::thread_local_block(self.debugger, thread, link_map)?;
                return text(format!("{:x}", block.wrapping_add(offset)));
            }

            Request::ReadRegisters { thread } => {
                let thread = self.find_thread(thread)?;
                return text(registers::read_all(self.debugger, &self.profile, &self.synthetic.anchor, thread)?);
            }
            Request::ReadRegister { thread, number } => {
                let thread = self.find_thread(thread)?;
                return text(registers::read_one(
                    self.debugger,
                    &self.profile,
                    &self.synthetic.anchor,
                    thread,
                    number,
                )?);
            }
            Request::WriteRegisters { thread, values } => self.write_registers(thread, 0, &values)?,
            Request::WriteRegister { thread, number, value } => self.write_registers(thread, number, &value)?,
            Request::ReadMemory { length: 0, binary: true, .. } if self.profile.quirks().has_own_binary_reads => {}
            Request::ReadMemory { address, length, binary } => {
                let data = self.read_memory(address, length.min(MAX_PACKET / 2))?;
                return text(self.profile.memory_reply(&data, binary));
            }
            Request::WriteMemory { address, data } => memory::write(self.debugger, &self.threads, address, &data)?,
            Request::ReadObject { object, annex, offset, length } => {
                return self.read_object(object, annex, offset, length);
            }
            Request::WriteObject { object: "siginfo", offset, data } => {
                objects::write_signal_info(self.find_thread(None)?, offset, &data)?;
                return text(format!("{:x}", data.len()));
            }
            Request::File(packet) => return text(self.transfers.answer_file_request(self.debugger, packet)?),
            Request::Monitor(line) => return self.monitor(&line),
            Request::SymbolOffer | Request::EnableThreadSuffix => {}

            Request::EnableThreadsInStops => self.profile.enable_threads_in_stops(),
            Request::EnableErrorStrings => self.profile.enable_error_strings(),
            Request::HostInfo => return text(machine_info() + arch::MACHINE_DETAILS),
            Request::ProcessInfo => return text(format!("pid:{:x};{}", self.pid()?, machine_info())),
            Request::ThreadStopReason(wanted) => {
                let report = self.find_thread(Some(wanted)).map(|thread| self.run.stop_of(thread))?;
                return text(self.encode(&report));
            }
            Request::MemoryRegion(address) => return text(regions::describe(self.debugger, self.pid()?, address)?),
            Request::WatchpointSupport => return text(format!("num:{};", arch::WATCHPOINT_COUNT)),
            Request::WriteObject { .. } | Request::Unknown => return unsupported(),
        }
        ok()
    }

    fn negotiate(&mut self, offered: &[&str]) -> Result<Reply> {
        self.profile.negotiate(offered, self.debugger.has_gpu());
        let (dialect, quirks) = (self.profile.dialect(), self.profile.quirks());
        self.debugger.relay_jits(quirks.follows_one_jit_list);
        let interests = self.debugger.tracer_mut().interests();
        (interests.forks, interests.vforks) = (dialect.fork_events, dialect.vfork_events);
        interests.embedded_breakpoints = self.profile.takes_embedded_breakpoints();
        if quirks.shadow_dialect != Dialect::default() && self.profile.fix_shadow_dialect() {
            self.debugger.prefer(|preferences| preferences.shadow_dialect = quirks.shadow_dialect);
        }
        if quirks.hides_breakpoint_details {
            self.debugger.prefer(|preferences| preferences.arming.by_client = Some(true));
        }
        text(self.profile.features(self.debugger.target() == Target::Replay))
    }

    /// With `None`, finds the current thread.
    pub(super) fn find_thread(&mut self, wanted: Option<Threads>) -> Result<ThreadId> {
        self.threads.find(self.debugger, wanted.unwrap_or_default())
    }

    /// gdb lists the threads at every stop that the user sees, so this also marks the end of a command.
    fn list_threads(&mut self) -> Vec<ThreadId> {
        self.console.note_visible_stop();
        self.synthetic.watches.end_command();
        self.synthetic.replay_steps.end_command();
        self.debugger.for_each_cuda(|cuda, _| cuda.gpu_mut().hint_passing(false));
        let listed = self.debugger.threads();
        for &thread in &listed {
            if let Some(warp) = warp_of(thread.tid).filter(|_| self.run.is_non_stop() && !self.threads.is_known(thread))
            {
                self.gpu_motions.entry(thread.pid).or_default().set_presumed_running(warp, true);
            }
            self.threads.note_known(thread);
        }
        listed
    }

    fn insert(&mut self, point: Point) -> Result<()> {
        let (pid, address) = (self.pid()?, point.address);
        if let Inserted::GpuWatch(cost) = breakpoints::insert(self.debugger, &self.threads, point)?
            && self.synthetic.watches.note_watch(pid, address, self.threads.selected())
            && !cost.is_empty()
        {
            self.console.warn_without_repeating(&format!("{cost}."));
        }
        Ok(())
    }

    fn write_registers(&mut self, wanted: Option<Threads>, first: usize, values: &[u8]) -> Result<()> {
        let thread = self.find_thread(wanted)?;
        registers::write(self.debugger, &self.profile, &mut self.synthetic.anchor, thread, first, values)
    }

    fn read_memory(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        let answer = match address {
            _ if length == 0 => return Ok(Vec::new()),
            HELPER_PROBE => focus::answer_probe(
                &mut CurrentProcess::new(self.debugger, &self.threads),
                &mut self.synthetic.focus_switch,
                length,
            ),
            FOCUS_PROBE => focus::is_in_selected_thread(&mut CurrentProcess::new(self.debugger, &self.threads)),
            FAKE_RESUME_PROBE => self.offer_fake_resume(),
            _ => {
                if is_in_shadow(address) {
                    self.profile.fix_shadow_dialect();
                }
                self.synthetic.replay_steps.note_read(self.threads.selected());
                return memory::read_for_client(self.debugger, &self.threads, self.profile.quirks(), address, length);
            }
        };
        self.dump_progress.note_probe(length);
        Ok(u32::from(answer).to_le_bytes().into_iter().take(length).collect())
    }

    fn read_object(&mut self, name: &str, annex: &str, offset: usize, length: usize) -> Result<Reply> {
        let contents = match self.transfers.object_in_progress(name, annex).filter(|_| offset > 0) {
            Some(contents) => contents,
            None => {
                let Some(contents) = self.make_object(name, annex)? else { return unsupported() };
                self.transfers.start_object(name, annex, contents.clone());
                contents
            }
        };
        text(object_part(&contents, offset, length))
    }

    fn make_object(&mut self, name: &str, annex: &str) -> Result<Option<Bytes>> {
        Ok(Some(match name {
            "features" => {
                // Until there is a process, the user may choose any architecture.
                ensure!(!self.debugger.pids().is_empty(), "no program is being debugged");
                if annex != "target.xml" {
                    bail!("there is no such description");
                }
                self.profile.note_description_read();
                let gpu = self.profile.gpu_registers().describe(self.profile.quirks().needs_invalidation_lists);
                self.profile.host_registers().describe(gpu).to_xml()?.into()
            }
            "threads" => {
                let listed = self.list_threads();
                objects::thread_list(self.debugger, listed, self.profile.dialect().multiprocess)?.into()
            }
            "cuda" => inspect::table_object(&mut CurrentProcess::new(self.debugger, &self.threads), annex)?.into(),
            "auxv" => objects::auxiliary_vector(self.debugger, self.pid()?, self.profile.quirks())?.into(),
            "libraries-svr4" => {
                self.transfers.library_list(self.debugger, self.pid()?, self.connection.local_gdb())?.into()
            }
            "exec-file" => {
                let pid = if annex.is_empty() { self.pid()? } else { i32::from_str_radix(annex, 16)? };
                objects::executable(self.debugger, pid)?.into()
            }
            "siginfo" => Bytes::from_owner(ptrace::read_signal_info(self.find_thread(None)?.tid)?),
            "osdata" => objects::os_table(annex)?.into(),
            _ => return Ok(None),
        }))
    }
}
