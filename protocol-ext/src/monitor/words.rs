//! The single words of a command, and the mistakes that can be made in them.

/// What is wrong with a command, and how to put it right.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("Unknown monitor command. `monitor help` lists them; `{0}` is not among them")]
    UnknownCommand(String),
    #[error("`{found}` is not one of: {expected}")]
    UnknownWord { found: String, expected: String },
    #[error("`{0}` needs a number")]
    NeedsNumber(String),
    #[error("`{0}` needs a number, or up to three in parentheses such as (1,2,0)")]
    NeedsTriple(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("the form is: {0}")]
    Usage(&'static str),
}

pub(super) fn choose<T: Copy>(choices: &[(&str, T)], word: &str) -> Result<T, Error> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice).ok_or_else(|| Error::UnknownWord {
        found: word.into(),
        expected: choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "),
    })
}

pub(super) fn switch(word: &str) -> Result<bool, Error> {
    choose(&[("on", true), ("off", false), ("1", true), ("0", false)], word)
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub(super) fn number<T: TryFrom<u64>>(purpose: &str, word: &str) -> Result<T, Error> {
    let parsed = word.strip_prefix("0x").map_or(word.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| Error::NeedsNumber(purpose.into()))
}

/// Splits off a place. It ends at the first space outside brackets, since a C++ name can have spaces within them.
pub(super) fn split_place(text: &str) -> (&str, &str) {
    let (mut depth, first_word) = (0, text.split_whitespace().next().unwrap_or_default());
    let end = text.find(|character: char| {
        depth += i32::from("<({".contains(character)) - i32::from(">)}".contains(character));
        depth <= 0 && character.is_whitespace()
    });
    let is_operator = first_word.trim_end_matches(['<', '=']).ends_with("operator");
    let (place, rest) = text.split_at(if is_operator { first_word.len() } else { end.unwrap_or(text.len()) });
    (place, rest.trim())
}
