#![no_main]

use protocol_ext::agent::{Expression, Machine};

/// Memory is the input itself.
struct Echo<'a>(&'a [u8]);

impl Machine for Echo<'_> {
    fn register(&mut self, number: usize) -> Option<Vec<u8>> {
        Some(number.to_le_bytes().into())
    }

    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.0.get(address as usize..)?.iter().copied().take(length).collect())
    }

    fn print(&mut self, _: &[u8]) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Expression::new(input.into()).map(|expression| expression.evaluate(&mut Echo(input)));
});
