//! While a breakpoint is pending, gdb reads the symbols of every library that loads, which takes seconds for a framework.
//! So the list that it gets leaves out those which cannot matter to any breakpoint, until the helper asks at the next stop.

use std::collections::{HashMap, HashSet};

use gpu_target::waiting::run_beside;
use protocol_ext::request::SoughtWords;

use super::files::jit_library;
use super::library_search::{Relevance, relevance};
use crate::host::libraries::Library;

#[derive(Debug, Default)]
pub(super) struct LibraryFilter {
    /// What is sought, in which process.
    sought: Option<(i32, SoughtWords)>,
    /// What has been found in each library since then.
    found: HashMap<String, Relevance>,
    /// The last list that the client got. It would take a library that goes missing for one that was unloaded.
    listed: (i32, HashSet<String>),
}

impl LibraryFilter {
    /// Returns whether a library has been left out since the last call.
    pub fn seek(&mut self, sought: Option<(i32, SoughtWords)>) -> bool {
        self.sought = sought;
        let has_left_out = self.has_left_out();
        self.found.clear();
        has_left_out
    }

    fn has_left_out(&self) -> bool {
        self.found.values().any(|&relevance| relevance != Relevance::Whole)
    }

    /// What the client is to hear of the libraries of a process that has the thread `tid`.
    pub fn apply(&mut self, pid: i32, tid: i32, libraries: Vec<Library>) -> Vec<Library> {
        let is_sought = self.search(pid, tid, &libraries);
        let shown = |library: Library| match self.found.get(&library.name).filter(|_| is_sought) {
            Some(Relevance::None) => None,
            Some(Relevance::JitInterface(values)) => {
                let name = jit_library(values.map(|value| library.bias.wrapping_add(value)));
                Some(Library { name: format!("target:{name}"), bias: 0, dynamic_section: 0, ..library })
            }
            Some(Relevance::Whole | Relevance::Place) | None => Some(library),
        };
        let list = Vec::from_iter(libraries.into_iter().filter_map(shown));
        self.listed = (pid, list.iter().map(|library| library.name.clone()).collect());
        list
    }

    /// Looks into the new libraries. Returns whether some may still be left out.
    fn search(&mut self, pid: i32, tid: i32, libraries: &[Library]) -> bool {
        let Some((_, words)) = self.sought.as_ref().filter(|(own, _)| *own == pid) else { return false };
        for Library { name, .. } in libraries {
            if self.found.contains_key(name) || (self.listed.0 == pid && self.listed.1.contains(name)) {
                continue;
            }
            // Catching up costs the client some time too, which only a large library repays.
            match run_beside(|| relevance(tid, name, words, self.has_left_out())) {
                // gdb loses track of which location was hit if it reads libraries at a breakpoint that has several.
                Relevance::Place => {
                    self.seek(None);
                    return false;
                }
                relevance => drop(self.found.insert(name.clone(), relevance)),
            }
        }
        true
    }
}
