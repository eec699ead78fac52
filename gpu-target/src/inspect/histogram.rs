//! A histogram that is made in one pass, since reading the data is what takes time.

use std::collections::BTreeMap;
use std::ops::Range;

const MOST_BINS: i64 = 10;
/// A bin is never narrower than two to this power, so that the width and its inverse are normal numbers.
const LEAST_EXPONENT: i32 = -1022;

/// The bins' width is a power of two. So when the range grows, whole bins can be joined and the counts stay exact.
#[derive(Debug)]
pub(super) struct Histogram {
    exponent: i32,
    /// Bin `n` starts at `n` times the width.
    counts: BTreeMap<i64, u64>,
}

fn bin_of(value: f64, inverse_width: f64) -> i64 {
    let scaled = value * inverse_width;
    let whole = scaled as i64;
    // A tiny negative value may have been scaled to zero.
    whole - i64::from(scaled < whole as f64 || (whole == 0 && value < 0.0))
}

impl Histogram {
    pub fn new(is_of_integers: bool) -> Self {
        Self { exponent: if is_of_integers { 0 } else { LEAST_EXPONENT }, counts: BTreeMap::new() }
    }

    /// Counts the finite values. `least` and `most` are the extremes of those and of all earlier ones.
    pub fn add(&mut self, values: &[f64], least: f64, most: f64) {
        let fits = |&exponent: &i32| {
            let inverse = 2f64.powi(-exponent);
            let is_exact = least.abs().max(most.abs()) * inverse < 2f64.powi(f64::MANTISSA_DIGITS as i32);
            is_exact && bin_of(most, inverse) - bin_of(least, inverse) < MOST_BINS
        };
        let exponent = (self.exponent..-LEAST_EXPONENT).find(fits).unwrap_or(-LEAST_EXPONENT);
        let shift = (exponent - std::mem::replace(&mut self.exponent, exponent)).min(63);
        let inverse = 2f64.powi(-exponent);
        let (first, mut new) = (bin_of(least, inverse), [0; MOST_BINS as usize]);
        for &value in values.iter().filter(|value| value.is_finite()) {
            new[(bin_of(value, inverse) - first) as usize] += 1;
        }
        for (bin, count) in &self.counts {
            new[((bin >> shift) - first) as usize] += count;
        }
        self.counts = (first..=bin_of(most, inverse)).zip(new).collect();
    }

    pub fn bins(&self) -> impl Iterator<Item = (Range<f64>, u64)> {
        let start = |bin: i64| bin as f64 * 2f64.powi(self.exponent);
        self.counts.iter().map(move |(&bin, &count)| (start(bin)..start(bin + 1), count))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_bin_counts_the_values_in_its_range(
            values in vec(prop_oneof![9 => -9.0..99.0, 1 => POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO], 1..12),
        ) {
            let (mut histogram, mut least, mut most) = (Histogram::new(false), f64::MAX, f64::MIN);
            for &value in &values {
                (least, most) = (least.min(value), most.max(value));
                histogram.add(&[value, f64::NAN], least, most);
            }
            prop_assert_eq!(histogram.bins().map(|bin| bin.1).sum::<u64>(), values.len() as u64);
            for (range, count) in histogram.bins() {
                prop_assert_eq!(count, values.iter().filter(|value| range.contains(value)).count() as u64);
            }
        }
    }
}
