//! `set cuda NAME VALUE`.

use super::words::{Error, choose, number, switch};

/// Which launches stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Launches {
    None,
    Application,
    System,
    All,
}

/// What happens when a call of CUDA's fails.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum ApiFailures {
    /// Nothing.
    #[default]
    Hide,
    /// A warning.
    Ignore,
    /// A warning and a stop.
    Stop,
}

/// How much a core dump holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum DumpKind {
    Full,
    Light,
}

pub(super) const DUMP_KINDS: [(&str, DumpKind); 2] = [("full", DumpKind::Full), ("light", DumpKind::Light)];

/// In which launches a watchpoint has breakpoints on the stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StoreWatching {
    Always,
    Never,
    InGrid(u64),
}

/// A setting with its new value.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Setting {
    AllWarps(bool),
    ApiFailures(ApiFailures),
    BreakOnLaunch(Launches),
    Coalescing(bool),
    /// `None` for all of them.
    Device(Option<u32>),
    DumpFile(String),
    DumpOnFault(Option<DumpKind>),
    SoftwarePreemption,
    WatchStores(StoreWatching),
}

type Parser = fn(&str) -> Result<Setting, Error>;

const SETTINGS: [(&str, Parser); 9] = [
    ("all_warps", |value| switch(value).map(Setting::AllWarps)),
    ("api_failures", |value| {
        use ApiFailures::*;
        choose(&[("hide", Hide), ("ignore", Ignore), ("stop", Stop)], value).map(Setting::ApiFailures)
    }),
    ("break_on_launch", |value| {
        use Launches::*;
        choose(&[("none", None), ("application", Application), ("system", System), ("all", All)], value)
            .map(Setting::BreakOnLaunch)
    }),
    ("coalescing", |value| switch(value).map(Setting::Coalescing)),
    ("device", |value| (value != "all").then(|| number("device", value)).transpose().map(Setting::Device)),
    ("dump_file", |value| {
        if value.is_empty() {
            Err(Error::Usage("set cuda dump_file FILE"))
        } else {
            Ok(Setting::DumpFile(value.into()))
        }
    }),
    ("dump_on_fault", |value| {
        choose(&[("off", None), ("full", Some(DumpKind::Full)), ("light", Some(DumpKind::Light))], value)
            .map(Setting::DumpOnFault)
    }),
    ("software_preemption", |value| switch(value).map(|_| Setting::SoftwarePreemption)),
    ("watch_stores", |value| {
        let named = choose(&[("on", StoreWatching::Always), ("off", StoreWatching::Never)], value);
        let grid =
            || value.parse().map(StoreWatching::InGrid).map_err(|_| Error::Usage("set cuda watch_stores on|off|GRID"));
        named.or_else(|_| grid()).map(Setting::WatchStores)
    }),
];

impl Setting {
    pub(super) fn parse(name: &str, value: &str) -> Result<Self, Error> {
        choose(&SETTINGS, name)?(value)
    }
}
