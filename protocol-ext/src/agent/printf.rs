//! The integer and string conversions of C's `printf`. Agent expressions have no floating point.

use std::iter::Peekable;

use super::machine::Machine;

/// The widest field and the longest string.
const MAX_FIELD: usize = 4096;

/// `format` is as the user typed it, with its backslash escapes.
pub(super) fn format(format: &[u8], arguments: &[u64], machine: &mut dyn Machine) -> Option<Vec<u8>> {
    let mut format = format.iter().copied().take_while(|&byte| byte != 0).peekable();
    let mut arguments = arguments.iter().copied();
    let mut text = Vec::new();
    while let Some(byte) = format.next() {
        match byte {
            b'\\' => text.push(match format.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'r' => b'\r',
                b'e' => 0x1b,
                literal => literal,
            }),
            b'%' if format.next_if_eq(&b'%').is_none() => {
                text.extend(convert(&mut format, arguments.next()?, machine)?);
            }
            _ => text.push(byte),
        }
    }
    Some(text)
}

fn convert(format: &mut Peekable<impl Iterator<Item = u8>>, value: u64, machine: &mut dyn Machine) -> Option<Vec<u8>> {
    let mut run_of = |set: &[u8]| -> String {
        std::iter::from_fn(|| format.next_if(|byte| set.contains(byte))).map(char::from).collect()
    };
    let flags = run_of(b"-+ #0");
    let width = run_of(b"0123456789").parse().unwrap_or(0).min(MAX_FIELD);
    let precision = run_of(b".0123456789").strip_prefix('.').map(|digits| digits.parse().unwrap_or(0).min(MAX_FIELD));
    let unused_bits = match run_of(b"hlzjt").as_str() {
        "hh" => 56,
        "h" => 48,
        "" => 32,
        _ => 0,
    };
    let unsigned = value << unused_bits >> unused_bits;
    let signed = (value << unused_bits) as i64 >> unused_bits;
    let marked = |flag, mark| if flags.contains(flag) { mark } else { "" };
    let digits = |digits: String| format!("{digits:0>0$}", precision.unwrap_or(0)).into_bytes();
    let (prefix, body) = match format.next()? {
        b'd' | b'i' => (if signed < 0 { "-" } else { marked('+', "+") }, digits(signed.unsigned_abs().to_string())),
        b'u' => ("", digits(unsigned.to_string())),
        b'o' => (marked('#', "0"), digits(format!("{unsigned:o}"))),
        b'x' => (marked('#', "0x"), digits(format!("{unsigned:x}"))),
        b'X' => (marked('#', "0X"), digits(format!("{unsigned:X}"))),
        b'p' => ("0x", digits(format!("{value:x}"))),
        b'c' => ("", vec![value as u8]),
        b's' => ("", read_string(value, precision.unwrap_or(MAX_FIELD), machine)),
        _ => return None,
    };
    let padding = |byte| vec![byte; width.saturating_sub(prefix.len() + body.len())];
    Some(if flags.contains('-') {
        [prefix.as_bytes(), &body, &padding(b' ')].concat()
    } else if flags.contains('0') {
        [prefix.as_bytes(), &padding(b'0'), &body].concat()
    } else {
        [&padding(b' '), prefix.as_bytes(), &body].concat()
    })
}

fn read_string(address: u64, limit: usize, machine: &mut dyn Machine) -> Vec<u8> {
    machine.read(address, limit).unwrap_or_default().into_iter().take_while(|&byte| byte != 0).collect()
}
