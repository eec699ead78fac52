//! Telling the user of CUDA calls that fail. An armed driver calls an empty function at each one.

use std::rc::Rc;

use anyhow::{Context, Result};
use protocol_ext::monitor::ApiFailures;
use protocol_ext::thread_id::ThreadId;

use super::DriverLink;
use super::libcuda::API_FAILURE;
use crate::config::preferences::Preferences;
use crate::host::{EventKind, Tracer};

impl DriverLink {
    pub fn prefer(&mut self, preferences: Rc<Preferences>, tracer: &mut Tracer) {
        self.preferences = preferences;
        self.watch_api_failures(tracer);
    }

    pub(super) fn watch_api_failures(&mut self, tracer: &mut Tracer) {
        const HIDE_NOT_READY: u32 = 1;
        let Some(mut program) = self.program(tracer).filter(|_| !self.waits_for_cuda()) else { return };
        let is_wanted = self.preferences.api_failures != ApiFailures::Hide;
        let hooked = program.set_hook(API_FAILURE, is_wanted);
        if is_wanted
            && let Err(error) = hooked.and_then(|()| program.set("cudbgReportDriverApiErrorFlags", HIDE_NOT_READY))
        {
            self.say(error.context("failures of CUDA calls cannot be watched"));
        }
    }

    pub(super) fn report_api_failure(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let mut program = self.program(tracer).context("the driver has been unloaded")?;
        let code = program.get("cudbgReportedDriverApiErrorCode")?;
        let [function, name] =
            ["FuncName", "Name"].map(|part| program.text(&format!("cudbgReportedDriverApiError{part}Addr")).ok());
        let (function, name) = (function.unwrap_or("a call".into()), name.unwrap_or("an error".into()));
        self.say(format_args!("CUDA API failure: {function} returned {name} ({code})"));
        if self.preferences.api_failures == ApiFailures::Stop {
            tracer.raise(thread, EventKind::Signal(0));
        }
        Ok(())
    }
}
