//! The formats of printed numbers, such as `/x`.

use super::number::Format;
use crate::error::{Error, Result};

/// Each format shows the bits as they are stored. None converts a value.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    #[default]
    Natural,
    Hexadecimal,
    Octal,
    Binary,
    Signed,
    Unsigned,
    Float,
}

impl Style {
    pub fn parse(letter: &str) -> Result<Self> {
        Ok(match letter {
            "x" => Self::Hexadecimal,
            "o" => Self::Octal,
            "t" => Self::Binary,
            "d" => Self::Signed,
            "u" => Self::Unsigned,
            "f" => Self::Float,
            _ => return Err(Error::Request(format!("`/{letter}` is not one of the formats /x /o /t /d /u /f"))),
        })
    }

    pub fn show(self, format: Format, bits: u64) -> Result<String> {
        let size = format.size();
        let bits = bits & u64::MAX >> (64 - 8 * size);
        Ok(match (self, format) {
            (Self::Hexadecimal, _) => format!("{bits:#x}"),
            (Self::Octal, _) => format!("{}{bits:o}", if bits == 0 { "" } else { "0" }),
            (Self::Binary, _) => format!("{bits:b}"),
            (Self::Unsigned, _) => bits.to_string(),
            (Self::Signed, _) => Format::Integer { size, is_signed: true }.decode(bits).to_string(),
            (Self::Float, Format::Integer { size: 4, .. }) => Format::Single.decode(bits).to_string(),
            (Self::Float, Format::Integer { size: 8, .. }) => Format::Double.decode(bits).to_string(),
            (Self::Float, Format::Integer { .. } | Format::Boolean) => {
                return Err(Error::Request("several floats have that size; name one, as in *(__half *) &bits".into()));
            }
            (Self::Natural | Self::Float, _) => format.decode(bits).to_string(),
        })
    }
}
