//! The 8-bit floats.

/// A layout of sign, exponent and fraction in one byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fp8 {
    /// It has no infinities, and only its largest magnitude is NaN.
    E4M3,
    /// This is the upper byte of a half.
    E5M2,
    /// The "fnuz" layouts have no infinities, and their NaN stands in the place of negative zero.
    E4M3Fnuz,
    E5M2Fnuz,
    /// This is a power of two, with no sign.
    E8M0,
}

impl Fp8 {
    pub fn name(self) -> &'static str {
        match self {
            Self::E4M3 => "e4m3",
            Self::E5M2 => "e5m2",
            Self::E4M3Fnuz => "e4m3fnuz",
            Self::E5M2Fnuz => "e5m2fnuz",
            Self::E8M0 => "e8m0",
        }
    }

    pub fn decode(self, bits: u8) -> f32 {
        let finite = |fraction_bits: i32, bias: i32| {
            let (exponent, unit) = (i32::from(bits & 0x7f) >> fraction_bits, 1 << fraction_bits);
            let digits = i32::from(bits) % unit + if exponent > 0 { unit } else { 0 };
            digits as f32 * 2f32.powi(exponent.max(1) - bias - fraction_bits)
        };
        let magnitude = match (self, bits) {
            (Self::E4M3, 0x7f | 0xff) | (Self::E5M2, 0x7d..=0x7f | 0xfd..) | (Self::E8M0, 0xff) => return f32::NAN,
            (Self::E4M3Fnuz | Self::E5M2Fnuz, 0x80) => return f32::NAN,
            (Self::E8M0, _) => return 2f64.powi(i32::from(bits) - 127) as f32,
            (Self::E5M2, 0x7c | 0xfc) => f32::INFINITY,
            (Self::E4M3, _) => finite(3, 7),
            (Self::E5M2, _) => finite(2, 15),
            (Self::E4M3Fnuz, _) => finite(3, 8),
            (Self::E5M2Fnuz, _) => finite(2, 16),
        };
        if bits & 0x80 == 0 { magnitude } else { -magnitude }
    }

    /// The bits of the nearest value, or in a tie the even ones. Libraries disagree about what lies outside the range.
    pub fn encode(self, value: f64) -> Option<u8> {
        let all = || (0..=u8::MAX).map(|bits| (bits, f64::from(self.decode(bits))));
        if let Some((bits, _)) = all().find(|(_, exact)| *exact == value || (exact.is_nan() && value.is_nan())) {
            return Some(bits);
        }
        let finite = || all().filter(|(_, found)| found.is_finite());
        let below = finite().filter(|(_, found)| *found < value).max_by(|one, other| one.1.total_cmp(&other.1))?;
        let above = finite().filter(|(_, found)| *found > value).min_by(|one, other| one.1.total_cmp(&other.1))?;
        let middle = below.1.midpoint(above.1);
        Some(if value < middle || (value == middle && below.0 % 2 == 0) { below.0 } else { above.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_are_those_of_the_specifications() {
        for (layout, largest, expected, smallest_exponent) in [
            (Fp8::E4M3, 0x7e, 448.0, -9),
            (Fp8::E5M2, 0x7b, 57344.0, -16),
            (Fp8::E4M3Fnuz, 0x7f, 240.0, -10),
            (Fp8::E5M2Fnuz, 0x7f, 57344.0, -17),
            (Fp8::E8M0, 0xfe, 2f32.powi(127), -126),
        ] {
            assert_eq!((layout.decode(largest), layout.decode(1)), (expected, 2f32.powi(smallest_exponent)));
        }
    }

    #[test]
    fn rounding_is_to_the_nearest_and_then_to_even() {
        let rounded = |value| Fp8::E4M3.encode(value).map(|bits| Fp8::E4M3.decode(bits));
        // Between 64 and 128 the values are 8 apart.
        assert_eq!([100.0, 101.0, -108.0, 449.0].map(rounded), [Some(96.0), Some(104.0), Some(-112.0), None]);
    }

    #[test]
    fn e5m2_is_the_upper_byte_of_a_half() {
        for bits in 0..=u8::MAX {
            let half = half::f16::from_bits(u16::from(bits) << 8).to_f32();
            assert_eq!(Fp8::E5M2.decode(bits).to_string(), half.to_string());
        }
    }
}
