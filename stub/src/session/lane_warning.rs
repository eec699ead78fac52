//! A condition that the client tests by itself is tested in one lane of one warp, and can miss. The user is told once.

use gpu_target::Handle;

use super::Session;

const REMEDY: &str = "sees one lane of one warp, and can miss. `cuda condition PLACE EXPRESSION` tests every lane.\n";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum LaneWarning {
    #[default]
    NotDue,
    /// gdb has been told of a hit that it may be testing a condition at.
    DueAtResume,
    Given,
}

impl LaneWarning {
    /// gdb lists the threads at every stop that the user sees.
    pub fn note_thread_listing(&mut self) {
        if *self == Self::DueAtResume {
            *self = Self::NotDue;
        }
    }
}

impl Session<'_> {
    pub(super) fn note_gpu_hit(&mut self, pid: i32, warp: Handle) {
        let is_plain = self.debugger.sides.get_mut(&pid).is_some_and(|side| {
            let registers = side.gpu.viewpoint(warp).and_then(|view| side.gpu.host_registers(view));
            registers.is_ok_and(|registers| side.gpu.is_plain_breakpoint(registers.pc))
        });
        if !is_plain || self.lane_warning == LaneWarning::Given {
            return;
        }
        if self.dialect.lldb {
            // lldb gives no sign of having a condition.
            self.console += &format!("warpstub: in GPU code a condition of lldb's {REMEDY}");
        }
        self.lane_warning = if self.dialect.lldb { LaneWarning::Given } else { LaneWarning::DueAtResume };
    }

    pub(super) fn warn_if_gdb_tested_one_lane(&mut self) {
        if self.lane_warning == LaneWarning::DueAtResume {
            self.console += &format!("warpstub: gdb passed a GPU breakpoint by a test of its own, which {REMEDY}");
            self.lane_warning = LaneWarning::Given;
        }
    }
}
