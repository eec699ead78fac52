//! What the user has chosen, on the command line and by `monitor` commands. It holds for every process.

use cuda_code::rewrite::Checks;
use gpu_target::Settings;
use gpu_target::shadow::Dialect;
use protocol_ext::monitor::{ApiFailures, DumpKind};

use super::options::{CheckScope, DriverFeature, Rewrite};

/// What decides how faults are caught and whether the driver is armed, apart from breakpoints.
#[derive(Debug, Default, Clone, Copy)]
pub struct Arming {
    /// The user gave `--gpu=eager`.
    pub is_eager: bool,
    /// The user did not give `--faults=off`.
    pub catches_faults: bool,
    /// While faults are caught, this says whether kernels are rewritten so that none is lost.
    pub rewrite: Rewrite,
    /// Whether the client's breakpoints are put into kernels as they load.
    pub kernel_breakpoints: DriverFeature,
    /// Whether kernels get a check for watchpoints before each store as they load.
    pub kernel_watchpoints: bool,
    /// The checks that kernels get as they load.
    pub checks: Option<Checks>,
    /// The user typed `cuda arm` or `cuda disarm`.
    pub by_user: Option<bool>,
    /// Whether the client may have a breakpoint in code that the stub has not published. A bare gdb never says.
    pub by_client: Option<bool>,
}

#[derive(Debug, Clone)]
pub struct Preferences {
    pub gpu: Settings,
    pub shadow_dialect: Dialect,
    /// The places of the client's breakpoints, as the user typed them.
    pub breakpoint_places: Vec<String>,
    /// The kernels that `cuda arm` has named, for a client that does not tell of its breakpoints.
    pub armed_kernels: Vec<String>,
    pub arming: Arming,
    pub check_scope: CheckScope,
    /// A program that has checks keeps no ring.
    pub launch_ring: DriverFeature,
    pub api_failures: ApiFailures,
    pub coalesces: bool,
    pub dump_file: String,
    pub dump_on_fault: Option<DumpKind>,
    pub autosteps_made: u32,
}

impl Default for Preferences {
    fn default() -> Self {
        Self::new(Arming::default())
    }
}

impl Preferences {
    /// The preferences that a new client starts with. Of `arming`, only the command line's part is kept.
    pub fn new(arming: Arming) -> Self {
        Self {
            gpu: Settings::default(),
            shadow_dialect: Dialect::default(),
            breakpoint_places: Vec::new(),
            armed_kernels: Vec::new(),
            arming: Arming { by_user: None, by_client: None, ..arming },
            check_scope: CheckScope::default(),
            launch_ring: DriverFeature::Off,
            api_failures: ApiFailures::Hide,
            coalesces: true,
            dump_file: "core.%e.%p.%t.nvcudmp".into(),
            dump_on_fault: None,
            autosteps_made: 0,
        }
    }

    /// Whether any preference works only with the driver armed.
    pub fn need_driver(&self) -> bool {
        self.gpu.plants_breakpoints() || self.api_failures != ApiFailures::Hide
    }
}
