//! Whether the program loads all its modules in a way that lets a debugger see them first.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cuda_code::cubin::Outline;

#[derive(Debug, Default, Clone)]
pub(super) struct Previews {
    fingerprints: HashSet<u64>,
    has_missed_one: bool,
}

/// Only the kernels' names are sure to be the same in the program's cubin and in the driver's copy.
fn fingerprint(module: &Outline) -> u64 {
    let hash = |name| BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
    module.kernels.iter().map(|(_, name)| hash(name)).fold(0, u64::wrapping_add)
}

impl Previews {
    pub fn add(&mut self, module: &Outline) {
        self.fingerprints.insert(fingerprint(module));
    }

    pub fn note_load(&mut self, module: &Outline) {
        if !module.is_system && !module.kernels.is_empty() && !self.fingerprints.contains(&fingerprint(module)) {
            tracing::debug!(kernel = module.kernels[0].1, "a module had no preview");
            self.has_missed_one = true;
        }
    }

    pub fn are_complete(&self) -> bool {
        !self.has_missed_one
    }
}
