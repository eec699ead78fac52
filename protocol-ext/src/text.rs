//! The field encodings that packets share.

/// A packet that names a known request but breaks its grammar.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed packet: expected {0}")]
pub struct Malformed(pub &'static str);

pub(crate) type Parsed<T> = Result<T, Malformed>;

pub(crate) fn number<T: TryFrom<u64>>(digits: &[u8]) -> Parsed<T> {
    let value = digits
        .iter()
        .try_fold(0u64, |value, &digit| value.checked_mul(16)?.checked_add(char::from(digit).to_digit(16)?.into()));
    value
        .filter(|_| !digits.is_empty())
        .and_then(|value| T::try_from(value).ok())
        .ok_or(Malformed("a hexadecimal number in range"))
}

pub(crate) fn bytes(digits: &[u8]) -> Parsed<Vec<u8>> {
    const_hex::decode(digits).map_err(|_| Malformed("pairs of hexadecimal digits"))
}

pub(crate) fn switch(digit: &[u8]) -> Parsed<bool> {
    match digit {
        b"0" => Ok(false),
        b"1" => Ok(true),
        _ => Err(Malformed("0 or 1")),
    }
}

pub(crate) fn word(text: &[u8]) -> Parsed<&str> {
    std::str::from_utf8(text).map_err(|_| Malformed("text"))
}

pub(crate) fn hexadecimal_text(digits: &[u8]) -> Parsed<String> {
    word(&bytes(digits)?).map(String::from)
}

/// Splits at the first separator, if there is one.
pub(crate) fn split_optional(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    match text.iter().position(|&byte| byte == separator) {
        Some(at) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

pub(crate) fn split(text: &[u8], separator: u8) -> Parsed<(&[u8], &[u8])> {
    let (first, rest) = split_optional(text, separator);
    Ok((first, rest.ok_or(Malformed("another field"))?))
}

/// The non-empty items of a list separated by semicolons.
pub(crate) fn items(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b';').filter(|item| !item.is_empty())
}

/// Two numbers separated by a comma.
pub(crate) fn pair<A: TryFrom<u64>, B: TryFrom<u64>>(text: &[u8]) -> Parsed<(A, B)> {
    let (first, second) = split(text, b',')?;
    Ok((number(first)?, number(second)?))
}
