#![no_main]

#[path = "../../gpu-target/tests/exercise/mod.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = exercise::cubin(input);
});
