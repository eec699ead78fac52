//! The kernels that a command has used, for a user whose name for one has matched none.

use std::collections::BTreeSet;

use cuda_code::names;

const MOST_LISTED: usize = 20;

#[derive(Debug, Default)]
pub struct SeenKernels {
    mangled: BTreeSet<String>,
}

impl SeenKernels {
    pub fn add(&mut self, mangled: BTreeSet<String>) {
        self.mangled.extend(mangled);
    }

    /// Lists the kernels, the most similar first, if none has this name.
    pub fn explain_miss(&self, wanted: &str) -> Option<String> {
        if self.mangled.iter().any(|kernel| names::is_name_of(wanted, kernel)) {
            return None;
        }
        if self.mangled.is_empty() {
            return Some("no kernel was seen at all".into());
        }
        let distinct: BTreeSet<String> = self.mangled.iter().map(|kernel| names::shorten(kernel)).collect();
        let (mut kernels, word) = (Vec::from_iter(distinct), names::identifier(wanted));
        kernels.sort_by_cached_key(|kernel| strsim::osa_distance(&names::identifier(kernel), &word));
        let mut text = format!("no kernel is named `{wanted}`. These were seen, the most similar first:");
        text.extend(kernels.iter().take(MOST_LISTED).map(|kernel| format!("\n  {kernel}")));
        if kernels.len() > MOST_LISTED {
            text += &format!("\n  and {} more", kernels.len() - MOST_LISTED);
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_similar_come_first_and_the_list_is_short() {
        let mut seen = SeenKernels::default();
        seen.add((0..30).map(|number| format!("add{number}")).chain(["_ZN2at6gatherILi16EEEvv".into()]).collect());
        assert_eq!(seen.explain_miss("gather"), None);
        let text = seen.explain_miss("gahter<16>").unwrap();
        assert_eq!((text.lines().nth(1), text.lines().last()), (Some("  at::gather<16>"), Some("  and 11 more")));
    }
}
