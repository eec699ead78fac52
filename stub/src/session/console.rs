//! Text for the user, which waits until the protocol allows it to be sent.

const LANE_REMEDY: &str =
    "sees one lane of one warp, and can miss. `cuda condition PLACE EXPRESSION` tests every lane.\n";

/// A condition that the client tests by itself is tested in one lane of one warp, and can miss. The user is told once.
#[derive(Debug, Default, PartialEq, Eq)]
enum LaneWarning {
    #[default]
    NotDue,
    /// gdb has been told of a hit at which it may be testing a condition.
    DueAtResume,
    Given,
}

#[derive(Debug, Default)]
pub(super) struct Console {
    text: String,
    /// This waits for `monitor helper news`. Other text goes to standard error where the connection cannot carry it.
    news: String,
    lane_warning: LaneWarning,
    has_warned_of_constant_watch: bool,
}

impl Console {
    pub fn write(&mut self, text: impl AsRef<str>) {
        self.text += text.as_ref();
    }

    /// Writes a line in the stub's own name.
    pub fn warn(&mut self, problem: impl std::fmt::Display) {
        self.text += &format!("warpstub: {problem:#}\n");
    }

    /// As [`Console::warn`], unless the same words are waiting already.
    pub fn warn_without_repeating(&mut self, problem: &str) {
        if !self.text.contains(problem) {
            self.warn(problem);
        }
    }

    pub fn keep_as_news(&mut self, text: String) {
        self.news += &text;
    }

    pub fn take_news(&mut self) -> String {
        std::mem::take(&mut self.news)
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub fn warn_of_constant_watch(&mut self) {
        if !std::mem::replace(&mut self.has_warned_of_constant_watch, true) {
            self.warn("a kernel's parameters never change, so that watchpoint cannot fire.");
        }
    }

    /// A warp has hit a breakpoint for which the stub has no condition, so the client may have one.
    pub fn note_plain_hit(&mut self, client_hides_conditions: bool) {
        self.lane_warning = match self.lane_warning {
            LaneWarning::Given => return,
            _ if client_hides_conditions => {
                self.write(format!("warpstub: in GPU code a condition of lldb's {LANE_REMEDY}"));
                LaneWarning::Given
            }
            _ => LaneWarning::DueAtResume,
        };
    }

    /// The user has seen the last stop, so no condition of gdb's passed over it.
    pub fn note_visible_stop(&mut self) {
        if self.lane_warning == LaneWarning::DueAtResume {
            self.lane_warning = LaneWarning::NotDue;
        }
    }

    pub fn note_resume(&mut self) {
        if self.lane_warning == LaneWarning::DueAtResume {
            self.write(format!("warpstub: gdb passed a GPU breakpoint by a test of its own, which {LANE_REMEDY}"));
            self.lane_warning = LaneWarning::Given;
        }
    }
}
