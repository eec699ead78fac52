//! The numbers in a checked kernel's registers and memory.

use cuda_code::sass::Format;

pub(crate) fn format_name(format: Format) -> &'static str {
    match format {
        Format::Single => "float",
        Format::Double => "double",
        Format::Half => "half",
        Format::Bfloat => "bf16",
    }
}

/// The numbers that some bytes hold, with their bits.
pub(crate) fn numbers(format: Format, bytes: &[u8]) -> impl Iterator<Item = (f64, u64)> {
    bytes.chunks_exact(format.size() as usize).map(move |bytes| {
        let bits = bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte));
        let value = match format {
            Format::Single => f32::from_bits(bits as u32).into(),
            Format::Double => f64::from_bits(bits),
            Format::Half => half::f16::from_bits(bits as u16).to_f64(),
            Format::Bfloat => half::bf16::from_bits(bits as u16).to_f64(),
        };
        (value, bits)
    })
}

pub(crate) fn number_text(format: Format, value: f64) -> String {
    if format == Format::Double { format!("{value:?}") } else { format!("{:?}", value as f32) }
}
