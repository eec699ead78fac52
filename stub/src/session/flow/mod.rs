//! The [`Session`]: it takes each request to the part that answers it, and joins host and GPU in run control.

mod gpu_running;
mod monitor;
mod processes;
mod reporting;
mod requests;
mod resuming;

use std::collections::HashMap;

use anyhow::Result;

use super::console::Console;
use super::dumping::DumpProgress;
use super::gpu_motion::GpuMotion;
use super::profile::ClientProfile;
use super::recording::PendingRecording;
use super::run_control::RunControl;
use super::stop::StopReport;
use super::synthetic::SyntheticStops;
use super::threads::ThreadView;
use super::transfers::Transfers;
use crate::config::options::Packet;
use crate::cuda::CudaProcess;
use crate::target::{self, Debugger};
use crate::transport::{Connection, Input};

pub enum Ending {
    /// `expects_more` says whether there is a reason to wait for another client.
    ClientLeft { expects_more: bool, last_stop: Option<StopReport> },
    /// A signal or `monitor exit` has told the stub to end.
    Shutdown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Stage {
    Debugging,
    /// The client has let go of its last process.
    Finished,
    /// `R` has no reply, so the client hears of this failure when it asks why the program stopped.
    RestartFailed(String),
    MustExit,
}

pub struct Session<'a> {
    debugger: &'a mut Debugger,
    connection: Connection,
    stage: Stage,
    profile: ClientProfile,
    threads: ThreadView,
    run: RunControl,
    gpu_motions: HashMap<i32, GpuMotion>,
    synthetic: SyntheticStops,
    transfers: Transfers,
    console: Console,
    dump_progress: DumpProgress,
    recording: PendingRecording,
}

impl<'a> Session<'a> {
    pub fn new(debugger: &'a mut Debugger, connection: Connection, disabled: &[Packet]) -> Self {
        Self {
            debugger,
            connection,
            stage: Stage::Debugging,
            profile: ClientProfile::new(disabled),
            threads: ThreadView::default(),
            run: RunControl::default(),
            gpu_motions: HashMap::new(),
            synthetic: SyntheticStops::default(),
            transfers: Transfers::default(),
            console: Console::default(),
            dump_progress: DumpProgress::default(),
            recording: PendingRecording::default(),
        }
    }

    /// Serves the client until it leaves. `earlier_stop` is the last stop that the previous client saw.
    pub fn run(mut self, earlier_stop: Option<StopReport>) -> Ending {
        self.begin(earlier_stop);
        while !self.connection.is_closed() && self.stage != Stage::MustExit {
            match self.connection.next_input() {
                Some(Input::Packet(packet)) => self.answer(&packet),
                Some(Input::Unusable(reason)) => self.connection.send(&self.profile.dialect().error(reason, false)),
                Some(Input::Interrupt) => self.interrupt(),
                None => self.wait(),
            }
            self.advance();
        }
        if self.stage == Stage::MustExit {
            return Ending::Shutdown;
        }
        Ending::ClientLeft {
            expects_more: self.profile.is_extended() || (self.stage == Stage::Debugging && self.debugger.has_target()),
            last_stop: self.run.last_stop().filter(|_| !self.run.is_running()).cloned(),
        }
    }

    fn wait(&mut self) {
        let idle_deadlines = self.gpu_motions.values().filter_map(GpuMotion::idle_deadline);
        let due = idle_deadlines.chain(self.debugger.cuda_processes().filter_map(CudaProcess::next_look)).min();
        if target::wait(self.debugger, self.connection.receive(), due.filter(|_| self.run.is_running())).must_stop {
            self.stage = Stage::MustExit;
        }
    }

    /// The process that a request is about when it names none.
    fn pid(&self) -> Result<i32> {
        self.threads.pid(self.debugger)
    }

    fn take_console(&mut self) -> String {
        self.debugger.take_messages() + &self.console.take()
    }

    /// Sends the text that is waiting to a client that waits for a stop. In non-stop mode none does.
    fn flush_console(&mut self) {
        let text = self.take_console();
        if self.run.is_non_stop() { crate::log::program_output(text.as_bytes()) } else { self.connection.print(&text) }
    }
}
