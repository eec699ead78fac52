//! The statements of a Python function, as far as they tell which value a name has on which lines.
//!
//! The IR cannot tell that, since `a = b` leaves no trace in it.

use std::ops::RangeInclusive;

#[derive(Debug)]
pub(super) struct Statement {
    pub lines: RangeInclusive<u64>,
    indentation: usize,
    /// Its text without comments and strings.
    text: String,
    /// The same without what is in brackets.
    outline: String,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let all = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    all.filter(|word| word.starts_with(|first: char| !first.is_numeric()))
}

/// Where the targets of an assignment end. `text` has no brackets, or those are not looked into.
fn end_of_targets(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let signs = text.char_indices().filter(|&(at, letter)| {
        depth = (depth + usize::from("([{".contains(letter))).saturating_sub(usize::from(")]}".contains(letter)));
        let (before, after) = text.split_at(at);
        let is_shift = before.ends_with("<<") || before.ends_with(">>");
        letter == '=' && depth == 0 && !after.starts_with("==") && (is_shift || !before.ends_with(['=', '!', '<', '>']))
    });
    signs.last().map(|(at, _)| at)
}

impl Statement {
    fn keyword(&self) -> &str {
        words(&self.outline).next().unwrap_or_default()
    }

    /// The name that it assigns to, if it does that and no more.
    pub fn only_target(&self) -> Option<&str> {
        let targets = &self.text[..end_of_targets(&self.text)?];
        let name = targets.split(':').next()?.trim_end_matches(|letter| "+-*/%&|^<>@ ".contains(letter)).trim();
        (words(name).eq([name]) && name != "else" && !self.outline.contains(';')).then_some(name)
    }

    /// The names that it may assign to. In an unusual statement, that is every word that could be one.
    pub fn targets(&self) -> Vec<&str> {
        if let Some(name) = self.only_target() {
            return vec![name];
        }
        let end = match self.keyword() {
            "with" => Some(self.text.len()),
            "for" => end_of_targets(&self.text).or(self.text.find(" in ")),
            _ => end_of_targets(&self.text).max(self.text.rfind(":=")),
        };
        words(&self.text[..end.unwrap_or(0)]).filter(|word| !["for", "in", "if", "else"].contains(word)).collect()
    }
}

/// The function whose `def` is on line `first`: that statement and then its body. It is empty if no such `def` is there.
pub(super) fn function(source: &str, name: &str, first: u64) -> Vec<Statement> {
    let mut lines = source.lines().zip(1..).skip_while(|&(_, number)| number < first);
    let mut all = std::iter::from_fn(|| statement(&mut lines));
    let Some(header) = all.next().filter(|header| words(&header.text).take(2).eq(["def", name])) else { return vec![] };
    let body = Vec::from_iter(all.take_while(|statement| statement.indentation > header.indentation));
    [header].into_iter().chain(body).collect()
}

fn statement<'a>(lines: &mut impl Iterator<Item = (&'a str, u64)>) -> Option<Statement> {
    let (mut line, first) = lines.find(|(line, _)| line.trim_start().starts_with(|first| first != '#'))?;
    let (indentation, mut last) = (line.len() - line.trim_start().len(), first);
    let (mut text, mut outline, mut depth, mut quote) = (String::new(), String::new(), 0usize, None);
    loop {
        let (mut rest, mut goes_on) = (line, false);
        while let Some(letter) = rest.chars().next() {
            let mark = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|mark| rest.starts_with(mark));
            let mut length = letter.len_utf8();
            match (quote, mark, letter) {
                (_, _, '\\') => {
                    goes_on = rest.len() == 1;
                    length += rest[1..].chars().next().map_or(0, char::len_utf8);
                }
                (Some(open), ..) if rest.starts_with(open) => (quote, length) = (None, str::len(open)),
                (Some(_), ..) => {}
                (None, Some(mark), _) => (quote, length) = (Some(mark), mark.len()),
                (None, _, '#') => break,
                (None, ..) => {
                    depth += usize::from("([{".contains(letter));
                    outline.extend((depth == 0).then_some(letter));
                    depth = depth.saturating_sub(usize::from(")]}".contains(letter)));
                    text.push(letter);
                }
            }
            rest = &rest[length..];
        }
        if depth == 0 && quote.is_none() && !goes_on {
            return Some(Statement { lines: first..=last, indentation, text, outline });
        }
        text.push(' ');
        (line, last) = lines.next()?;
    }
}

/// The last line on which `name` surely has the value that statement number `giver` gave it. The `def` is number 0.
/// Also returns whether another statement may assign to the name after that.
pub(super) fn last_line(function: &[Statement], giver: usize, name: &str) -> (u64, bool) {
    let (mut last, mut loop_start) = (*function[giver].lines.end(), None);
    let block = function[giver + 1..].iter().take_while(|later| later.indentation >= function[giver].indentation);
    for later in block {
        loop_start = loop_start.filter(|&(indentation, _)| later.indentation > indentation);
        if ["for", "while"].contains(&later.keyword()) {
            loop_start = loop_start.or(Some((later.indentation, last)));
        }
        if later.targets().contains(&name) {
            // A loop comes round to its earlier lines with the new value.
            return (loop_start.map_or(*later.lines.end(), |(_, before)| before), true);
        }
        last = *later.lines.end();
    }
    (last, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"@jit
def kernel(p, n,
           step=1):
    """One line,
x = another."""
    x = load(p, mask=n >= 3)  # y = 1
    y: float = (x +
                1)
    if n == 2:
        y >>= 1
        z = y
    for i in range(n):
        w = x
        x, (a, b) = f(w)
    store(p, x, mask=n != 0)
p = 0
"#;

    #[test]
    fn assignments_are_told_from_comparisons_strings_and_keywords() {
        let found = function(SOURCE, "kernel", 2);
        let targets = Vec::from_iter(found.iter().map(|statement| statement.targets().join(" ")));
        assert_eq!(targets, ["", "", "x", "y", "", "y", "z", "i", "w", "x a b", ""]);
        assert_eq!((found[3].lines.clone(), found[9].only_target()), (7..=8, None));
        assert!(function(SOURCE, "kernel", 1).is_empty() && function(SOURCE, "other", 2).is_empty());
    }

    #[test]
    fn a_value_lasts_to_the_next_assignment_or_its_loop_or_the_end_of_the_block() {
        let found = function(SOURCE, "kernel", 2);
        let ends = [(0, "p"), (2, "x"), (3, "y"), (6, "z"), (8, "w")].map(|(at, name)| last_line(&found, at, name));
        assert_eq!(ends, [(15, false), (11, true), (10, true), (11, false), (14, false)]);
    }
}
