//! The kernels whose modules get an image even if they have no line information, because a breakpoint may need them.

use std::collections::{BTreeSet, HashSet};

use cuda_code::cubin::Outline;
use cuda_code::names;

#[derive(Debug, Default, Clone)]
pub(super) struct WantedKernels {
    mangled: HashSet<String>,
    /// Clients spell scopes and template arguments in ways of their own, so of a typed name only this part is compared.
    identifiers: BTreeSet<String>,
}

impl WantedKernels {
    /// Returns whether the name is new.
    pub fn add_mangled(&mut self, name: &str) -> bool {
        self.mangled.insert(name.into())
    }

    /// Replaces the names that the user has typed. Returns whether any is new.
    pub fn set_typed(&mut self, names: &[String]) -> bool {
        let identifiers = names.iter().map(|name| names::identifier(name)).filter(|word| !word.is_empty());
        let earlier = std::mem::replace(&mut self.identifiers, identifiers.collect());
        !self.identifiers.is_subset(&earlier)
    }

    pub fn are_in(&self, module: &Outline) -> bool {
        module.kernels.iter().any(|(_, kernel)| {
            self.mangled.contains(kernel) || self.identifiers.iter().any(|word| names::is_name_of(word, kernel))
        })
    }
}
