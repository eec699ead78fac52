#![no_main]

use protocol_ext::frame::Decoder;
use protocol_ext::monitor::Command;
use protocol_ext::request::Request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    Decoder::default().feed(input, &mut Vec::new());
    let _ = Request::parse(input);
    let _ = Command::parse(&String::from_utf8_lossy(input));
});
