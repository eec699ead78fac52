//! Numbers, with C's conversions.

use std::fmt;

use half::{bf16, f16};

use super::fp8::Fp8;
use crate::error::{Error, Result};

/// How a scalar is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Integer { size: u64, is_signed: bool },
    Boolean,
    Double,
    Single,
    Half,
    BFloat16,
    Fp8(Fp8),
}

impl Format {
    pub const INT: Self = Self::Integer { size: 4, is_signed: true };
    pub const UNSIGNED: Self = Self::Integer { size: 4, is_signed: false };
    pub const LONG: Self = Self::Integer { size: 8, is_signed: true };
    pub const ADDRESS: Self = Self::Integer { size: 8, is_signed: false };

    pub fn size(self) -> u64 {
        match self {
            Self::Integer { size, .. } => size,
            Self::Boolean | Self::Fp8(_) => 1,
            Self::Half | Self::BFloat16 => 2,
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    pub fn decode(self, bits: u64) -> Number {
        match self {
            Self::Boolean => Number::Truth(bits as u8 != 0),
            Self::Integer { size, is_signed } => Number::Integer {
                value: wrap(bits.into(), size * 8, is_signed),
                is_long: size > 4,
                is_signed: is_signed || size < 4,
            },
            Self::Double => Number::Double(f64::from_bits(bits)),
            Self::Single => Number::Single(f32::from_bits(bits as u32)),
            Self::Half => Number::Single(f16::from_bits(bits as u16).to_f32()),
            Self::BFloat16 => Number::Single(bf16::from_bits(bits as u16).to_f32()),
            Self::Fp8(layout) => Number::Single(layout.decode(bits as u8)),
        }
    }

    /// The bits that a cast to this format gives. Where C leaves them undefined, it fails.
    pub fn encode(self, number: Number) -> Result<u64> {
        let out_of_range = || Error::Request(format!("{number} is outside the range of that type"));
        let single = number.integer().map_or(number.real() as f32, |parts| parts.0 as f32);
        Ok(match (self, number.integer()) {
            (Self::Boolean, _) => number.is_true().into(),
            (Self::Integer { .. }, Some((value, ..))) => value as u64,
            (Self::Integer { size, is_signed }, None) => {
                let whole = number.real() as i128;
                let fits = !number.real().is_nan() && wrap(whole, size * 8, is_signed) == whole;
                fits.then_some(whole as u64).ok_or_else(out_of_range)?
            }
            (Self::Double, _) => number.real().to_bits(),
            (Self::Single, _) => single.to_bits().into(),
            (Self::Half, _) => f16::from_f64(number.real()).to_bits().into(),
            (Self::BFloat16, _) => bf16::from_f64(number.real()).to_bits().into(),
            (Self::Fp8(layout), _) => layout.encode(number.real()).ok_or_else(out_of_range)?.into(),
        })
    }
}

fn wrap(value: i128, bits: u64, is_signed: bool) -> i128 {
    let spare = 128 - bits.clamp(1, 64);
    if is_signed { value << spare >> spare } else { ((value as u128) << spare >> spare) as i128 }
}

/// A value after the integer promotions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Integer { value: i128, is_long: bool, is_signed: bool },
    Truth(bool),
    Single(f32),
    Double(f64),
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut float = |text: String| formatter.write_str(text.trim_end_matches(".0"));
        match self {
            Self::Single(value) => float(format!("{value:?}")),
            Self::Double(value) => float(format!("{value:?}")),
            Self::Integer { value, .. } => value.fmt(formatter),
            Self::Truth(value) => value.fmt(formatter),
        }
    }
}

impl Number {
    pub fn parse(word: &str) -> Option<Self> {
        if let Ok(truth) = word.parse() {
            return Some(Self::Truth(truth));
        }
        word.trim_start_matches('.').chars().next().filter(char::is_ascii_digit)?;
        let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
        let suffix = word[digits.len()..].to_lowercase();
        let integer = match digits.strip_prefix("0x") {
            Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
            None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let Ok(value) = integer else {
            return word
                .strip_suffix('f')
                .map_or(word.parse().map(Self::Double), |single| single.parse().map(Self::Single))
                .ok();
        };
        let may_be_unsigned = suffix.contains('u') || digits.starts_with('0');
        let is_long = suffix.contains('l') || value > if may_be_unsigned { u32::MAX.into() } else { i32::MAX as u64 };
        let is_signed = !suffix.contains('u') && value <= if is_long { i64::MAX as u64 } else { i32::MAX as u64 };
        Some(Self::Integer { value: value.into(), is_long, is_signed })
    }

    /// How a variable would hold it.
    pub fn stored(self) -> (Format, u64) {
        match self {
            Self::Integer { value, is_long, is_signed } => {
                (Format::Integer { size: if is_long { 8 } else { 4 }, is_signed }, value as u64)
            }
            Self::Truth(value) => (Format::Boolean, value.into()),
            Self::Single(value) => (Format::Single, value.to_bits().into()),
            Self::Double(value) => (Format::Double, value.to_bits()),
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            _ => self.integer().map_or(0, |parts| parts.0) as f64,
        }
    }

    pub fn is_true(self) -> bool {
        self.real() != 0.0
    }

    pub fn whole(self) -> Result<i128> {
        self.integer().map(|parts| parts.0).ok_or_else(|| Error::Request(format!("{self} is not an integer")))
    }

    fn integer(self) -> Option<(i128, bool, bool)> {
        match self {
            Self::Integer { value, is_long, is_signed } => Some((value, is_long, is_signed)),
            Self::Truth(value) => Some((value.into(), false, true)),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    /// Any binary operator but `&&` and `||`.
    pub fn apply(self, operator: &str, other: Self) -> Result<Self> {
        let compare = |order: Option<std::cmp::Ordering>| {
            let sign = order.map(|order| ['<', '=', '>'][(order as i8 + 1) as usize]);
            Self::Truth(if operator == "!=" {
                sign != Some('=')
            } else {
                sign.is_some_and(|sign| operator.contains(sign))
            })
        };
        let is_comparison = ["==", "!=", "<", "<=", ">", ">="].contains(&operator);
        let (Some(left), Some(right)) = (self.integer(), other.integer()) else {
            let is_double = matches!(self, Self::Double(_)) || matches!(other, Self::Double(_));
            let [left, right] =
                [self, other].map(|side| if is_double { side.real() } else { (side.real() as f32).into() });
            let result = match operator {
                _ if is_comparison => return Ok(compare(left.partial_cmp(&right))),
                "+" => left + right,
                "-" => left - right,
                "*" => left * right,
                "/" => left / right,
                _ => return Err(Error::Request(format!("`{operator}` needs integers"))),
            };
            return Ok(if is_double { Self::Double(result) } else { Self::Single(result as f32) });
        };
        let is_shift = ["<<", ">>"].contains(&operator);
        let is_long = left.1 || (right.1 && !is_shift);
        let is_signed = (left.2 || left.1 != is_long) && (right.2 || right.1 != is_long || is_shift);
        let bits = if is_long { 64 } else { 32 };
        let [left, right] = [left.0, right.0].map(|side| wrap(side, bits, is_signed));
        let result = match operator {
            _ if is_comparison => return Ok(compare(Some(left.cmp(&right)))),
            "+" => Some(left + right),
            "-" => Some(left - right),
            "*" => Some(left.wrapping_mul(right)),
            "/" => left.checked_div(right),
            "%" => left.checked_rem(right),
            "&" => Some(left & right),
            "|" => Some(left | right),
            "^" => Some(left ^ right),
            _ if !(0..bits.into()).contains(&right) => None,
            "<<" => Some(left << right),
            _ => Some(left >> right),
        };
        let result = result.ok_or_else(|| Error::Request(format!("{left} {operator} {right} is undefined")))?;
        Ok(Self::Integer { value: wrap(result, bits, is_signed), is_long, is_signed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_is_that_of_c() {
        for (left, operator, right, expected) in [
            ("0u", "-", "1", "4294967295"),
            ("0u", "-", "1l", "-1"),
            ("2147483647", "+", "1", "-2147483648"),
            ("1ul", "<<", "63", "9223372036854775808"),
            ("7", "/", "2", "3"),
            ("7", "/", "2.", "3.5"),
            ("0.1f", "==", "0.1", "false"),
            ("1e-3", "<=", ".001", "true"),
            ("0x10", ">", "017", "true"),
        ] {
            let result = Number::parse(left).unwrap().apply(operator, Number::parse(right).unwrap());
            assert_eq!(result.unwrap().to_string(), expected, "{left} {operator} {right}");
        }
    }

    #[test]
    fn casts_are_those_of_c() {
        let cast = |format: Format, text| {
            format.encode(Number::parse(text).unwrap()).ok().map(|bits| format.decode(bits).to_string())
        };
        let byte = Format::Integer { size: 1, is_signed: true };
        for (format, from, expected) in [
            (byte, "200", Some("-56")),
            (byte, "2.9", Some("2")),
            (byte, "200.0", None),
            (Format::LONG, "1e300", None),
            (Format::Boolean, "256", Some("true")),
            (Format::Single, "16777217", Some("16777216")),
            (Format::BFloat16, "257", Some("256")),
            (Format::Half, "1e5", Some("inf")),
        ] {
            assert_eq!(cast(format, from).as_deref(), expected, "{from} to {format:?}");
        }
    }

    #[test]
    fn the_extremes_of_the_small_floats() {
        for (format, bits, expected) in [
            (Format::Half, 0x7bff, "65504"),
            (Format::Half, 0x0001, "5.9604645e-8"),
            (Format::Half, 0xfc00, "-inf"),
            (Format::BFloat16, 0x3fc0, "1.5"),
            (Format::Fp8(Fp8::E4M3), 0x7f, "NaN"),
        ] {
            assert_eq!(format.decode(bits).to_string(), expected);
        }
    }
}
