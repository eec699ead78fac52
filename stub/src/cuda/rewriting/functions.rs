//! The functions in the program that load modules, and those that the stub calls to rewrite one.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use protocol_ext::thread_id::ThreadId;

use crate::host::{RunnableThreads, Tracer, libraries};
use crate::os::procfs::Mapping;

/// One of the driver's ways to load code. Its second argument is the code, or the path of a file that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Loader {
    pub name: &'static str,
    pub argument_count: usize,
    /// For a function that reads a file, this names its twin that takes the file's contents.
    pub twin_for_memory: Option<&'static str>,
    /// The arguments that hold the compiler's options: their count, their keys and their values.
    pub jit_options: Option<[usize; 3]>,
    /// The arguments that hold a library's options, in the same order.
    pub library_options: Option<[usize; 3]>,
}

const MODULE: Loader = Loader {
    name: "cuModuleLoadData",
    argument_count: 2,
    twin_for_memory: None,
    jit_options: None,
    library_options: None,
};
const LIBRARY: Loader = Loader {
    name: "cuLibraryLoadData",
    argument_count: 8,
    twin_for_memory: None,
    jit_options: Some([4, 2, 3]),
    library_options: Some([7, 5, 6]),
};
const LOADERS: [Loader; 6] = [
    MODULE,
    Loader { name: "cuModuleLoadFatBinary", ..MODULE },
    Loader { name: "cuModuleLoadDataEx", argument_count: 5, jit_options: Some([2, 3, 4]), ..MODULE },
    Loader { name: "cuModuleLoad", twin_for_memory: Some(MODULE.name), ..MODULE },
    LIBRARY,
    Loader { name: "cuLibraryLoadFromFile", twin_for_memory: Some(LIBRARY.name), ..LIBRARY },
];

#[derive(Debug, Default)]
pub(super) struct Functions {
    addresses: HashMap<String, u64>,
    loaders: HashMap<u64, Loader>,
}

impl Functions {
    pub fn find(tid: i32, libcuda: &Mapping) -> Self {
        let prefixes = ["cuModuleLoad", "cuLibraryLoad", "cuLink", "cuDeviceGet", "cuMem"];
        let mut addresses =
            libraries::exports(tid, libcuda, |name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        addresses.extend(
            libraries::c_library(tid)
                .into_iter()
                .flat_map(|libc| libraries::exports(tid, &libc, |name| name == "mmap")),
        );
        let loaders = LOADERS.iter().filter_map(|loader| Some((*addresses.get(loader.name)?, *loader))).collect();
        Self { addresses, loaders }
    }

    pub fn address(&self, name: &str) -> Result<u64> {
        self.addresses.get(name).copied().with_context(|| format!("the program has no function {name}"))
    }

    pub fn loader_at(&self, address: u64) -> Option<Loader> {
        self.loaders.get(&address).copied()
    }

    pub fn loader_addresses(&self) -> impl Iterator<Item = u64> {
        self.loaders.keys().copied()
    }

    /// Calls a function that returns at once, in a thread that is at a hook.
    pub fn call(&self, tracer: &mut Tracer, thread: ThreadId, name: &str, arguments: &[u64]) -> Result<u64> {
        let run = RunnableThreads::only(tracer, thread.pid, |_| false);
        tracer.call(thread, self.address(name)?, arguments, &run, || Ok(()))
    }

    /// The compute capability of each GPU that the program sees, such as 90.
    pub fn capabilities(&self, tracer: &mut Tracer, thread: ThreadId) -> Result<Vec<u32>> {
        const MAJOR: u64 = 75;
        const MINOR: u64 = 76;
        let answer = tracer.registers(thread.tid)?.scratch_space();
        let mut ask = |name, question: &[u64]| {
            let result = self.call(tracer, thread, name, &[&[answer], question].concat())? as u32;
            ensure!(result == 0, "{name} failed with error {result}");
            Ok(tracer.memory(thread.pid)?.read_u32(answer)?)
        };
        let devices = 0..u64::from(ask("cuDeviceGetCount", &[])?);
        devices
            .map(|device| {
                Ok(10 * ask("cuDeviceGetAttribute", &[MAJOR, device])? + ask("cuDeviceGetAttribute", &[MINOR, device])?)
            })
            .collect()
    }
}
