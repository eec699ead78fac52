//! Seeded property tests: whatever a client sends, the parsers answer and never panic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol_ext::agent::{Expression, Machine};
use protocol_ext::frame::{self, Decoder, Frame};
use protocol_ext::monitor::{Axis, Command, Position};
use protocol_ext::request::Request;

struct Zeros;

impl Machine for Zeros {
    fn register(&mut self, _: usize) -> Option<Vec<u8>> {
        Some(vec![0; 8])
    }
    fn read(&mut self, _: u64, length: usize) -> Option<Vec<u8>> {
        Some(vec![0; length])
    }
    fn print(&mut self, _: &[u8]) {}
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default() })]

    #[test]
    fn a_memory_write_survives_noise_and_chunking(
        noise in vec(any::<u8>(), 0..40), address: u64, data in vec(any::<u8>(), 0..80), chunk in 1..50usize,
    ) {
        let mut payload = format!("X{address:x},{:x}:", data.len()).into_bytes();
        frame::escape(&data, &mut payload);
        let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
        for part in [noise, frame::packet(&payload)].concat().chunks(chunk) {
            decoder.feed(part, &mut frames);
        }
        let Some(Frame::Packet(received)) = frames.last() else { panic!("no packet in {frames:?}") };
        prop_assert_eq!(Request::parse(received), Ok(Request::WriteMemory { address, data }));
    }

    #[test]
    fn a_known_request_is_parsed_or_refused(
        packet in "(m|M|X|Z0,|z2,|H|T|p|P|C|vCont;|vRun;|qGetTLSAddr:|qSymbol:|QCatchSyscalls:)[0-9a-fpgrX,:;.=}-]{0,24}",
    ) {
        prop_assert_ne!(Request::parse(packet.as_bytes()), Ok(Request::Unknown));
    }

    #[test]
    fn bytecode_without_an_end_has_no_value(code in vec((0..0x36u8).prop_filter("end", |&op| op != 0x27), 0..40)) {
        let expression = Expression::new([b"\x22\x07\x22\xff\x28\x28", code.as_slice()].concat()).unwrap();
        prop_assert!(expression.evaluate(&mut Zeros).is_err());
    }

    #[test]
    fn coordinates_parse_with_any_spacing(place: [u64; 3], gap in " {0,2}") {
        let [x, y, z] = place;
        let command = Command::parse(&format!("cuda block{gap}({x}{gap},{gap}{y},{z}{gap})"));
        prop_assert_eq!(command, Ok(Command::Focus { coordinates: vec![(Axis::Block, Position::At(place))], by_helper: false }));
    }
}
