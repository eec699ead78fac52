//! Framing: `$payload#checksum`, acknowledgements, the interrupt byte and binary escapes.

/// The longest payload accepted, and advertised as `PacketSize`.
pub const MAX_PACKET: usize = 128 * 1024;

const INTERRUPT: u8 = 0x03;
const ESCAPE: u8 = b'}';

/// One unit of input from the client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    /// A payload whose checksum was right.
    Packet(Vec<u8>),
    /// A packet whose checksum was wrong.
    Corrupt,
    /// A packet longer than [`MAX_PACKET`]. It was not kept.
    Oversized,
    /// The client wants the last reply again.
    Retransmit,
    /// Ctrl-C.
    Interrupt,
}

#[derive(Debug, Default, Clone, Copy)]
enum Position {
    #[default]
    BetweenPackets,
    Payload,
    FirstDigit,
    SecondDigit(u8),
}

/// gdb opens with `+` and `qSupported`, and repeats that packet while the stub is slow to start, as behind an ssh login.
/// It expects one reply, so a copy that precedes its next `+` is no new request.
#[derive(Debug, Default)]
enum Opening {
    #[default]
    Silent,
    Acknowledging,
    Greeted(Vec<u8>),
    Over,
}

impl Opening {
    fn note_acknowledgement(&mut self) {
        *self = if matches!(self, Self::Silent | Self::Acknowledging) { Self::Acknowledging } else { Self::Over };
    }

    fn is_new(&mut self, frame: &Frame) -> bool {
        *self = match (&*self, frame) {
            (Self::Greeted(greeting), Frame::Packet(payload)) if payload == greeting => return false,
            (Self::Acknowledging, Frame::Packet(payload)) if payload.starts_with(b"qSupported") => {
                Self::Greeted(payload.clone())
            }
            _ => Self::Over,
        };
        true
    }
}

/// Cuts a byte stream into frames, however it is chunked. Repeats of gdb's opening packet are left out.
#[derive(Debug, Default)]
pub struct Decoder {
    opening: Opening,
    position: Position,
    payload: Vec<u8>,
}

impl Decoder {
    /// Consumes `input`, and adds the frames that it completes to `frames`.
    pub fn feed(&mut self, input: &[u8], frames: &mut impl Extend<Frame>) {
        frames.extend(input.iter().filter_map(|&byte| self.push(byte)));
    }

    fn push(&mut self, byte: u8) -> Option<Frame> {
        match (self.position, byte) {
            // A payload never holds a bare `$`, so one restarts a packet that was cut short.
            (_, b'$') => {
                self.payload.clear();
                self.position = Position::Payload;
            }
            (Position::BetweenPackets, INTERRUPT) => return Some(Frame::Interrupt),
            (Position::BetweenPackets, b'-') => return Some(Frame::Retransmit),
            (Position::BetweenPackets, b'+') => self.opening.note_acknowledgement(),
            (Position::BetweenPackets, _) => {}
            (Position::Payload, b'#') => self.position = Position::FirstDigit,
            (Position::Payload, _) if self.payload.len() > MAX_PACKET => {}
            (Position::Payload, _) => self.payload.push(byte),
            (Position::FirstDigit, _) => self.position = Position::SecondDigit(byte),
            (Position::SecondDigit(first), _) => {
                return Some(self.finish([first, byte])).filter(|frame| self.opening.is_new(frame));
            }
        }
        None
    }

    fn finish(&mut self, digits: [u8; 2]) -> Frame {
        self.position = Position::BetweenPackets;
        let payload = std::mem::take(&mut self.payload);
        if payload.len() > MAX_PACKET {
            Frame::Oversized
        } else if crate::text::number(&digits) == Ok(checksum(&payload)) {
            Frame::Packet(payload)
        } else {
            Frame::Corrupt
        }
    }
}

fn checksum(payload: &[u8]) -> u8 {
    payload.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

fn wrap(start: u8, payload: &[u8]) -> Vec<u8> {
    [&[start], payload, format!("#{:02x}", checksum(payload)).as_bytes()].concat()
}

/// Frames a packet.
pub fn packet(payload: &[u8]) -> Vec<u8> {
    wrap(b'$', payload)
}

/// Frames the notification by which non-stop mode reports a stop.
pub fn stop_notification(stop: &[u8]) -> Vec<u8> {
    wrap(b'%', &[b"Stop:", stop].concat())
}

/// Appends `data` to `payload`, with the bytes that framing reserves escaped.
pub fn escape(data: &[u8], payload: &mut Vec<u8>) {
    payload.reserve(data.len());
    for &byte in data {
        match byte {
            b'$' | b'#' | b'*' | ESCAPE => payload.extend([ESCAPE, byte ^ 0x20]),
            _ => payload.push(byte),
        }
    }
}

/// As [`escape`], with runs of zeros shortened. gdb spends most of a transfer on the bytes that it receives.
pub fn escape_with_runs(data: &[u8], payload: &mut Vec<u8>) {
    const COUNT_BIAS: u8 = 29;
    const MOST_REPEATS: usize = (b'~' - COUNT_BIAS) as usize;
    let mut rest = data;
    while let Some(start) = rest.windows(4).position(|bytes| bytes == [0; 4]) {
        escape(&rest[..=start], payload);
        let repeats = rest[start + 1..].iter().take(MOST_REPEATS).take_while(|&&byte| byte == 0).count() as u8;
        // A count must not look like the start or the end of a packet.
        let repeats = if b"#$".contains(&(repeats + COUNT_BIAS)) { b'"' - COUNT_BIAS } else { repeats };
        payload.extend([b'*', repeats + COUNT_BIAS]);
        rest = &rest[start + 1 + usize::from(repeats)..];
    }
    escape(rest, payload);
}

pub(crate) fn unescape(payload: &[u8]) -> Vec<u8> {
    let mut bytes = payload.iter().copied();
    std::iter::from_fn(|| match bytes.next()? {
        ESCAPE => Some(bytes.next()? ^ 0x20),
        plain => Some(plain),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(input: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        Decoder::default().feed(input, &mut frames);
        frames
    }

    #[test]
    fn noise_between_packets_is_skipped() {
        assert_eq!(decode(b"+x$g#67\x03-"), [Frame::Packet(b"g".into()), Frame::Interrupt, Frame::Retransmit]);
    }

    #[test]
    fn only_unacknowledged_copies_of_the_greeting_are_dropped() {
        let count = |input: &str| decode(input.replace('Q', "$qSupported#37").as_bytes()).len();
        assert_eq!(["+QQQ", "+QQ+Q", "+Q+QQ", "QQ", "+$g#67$g#67", "+Q$g#67Q"].map(count), [1, 2, 3, 2, 2, 3]);
    }

    #[test]
    fn a_bad_packet_does_not_cost_the_next() {
        let huge = packet(&vec![b'a'; MAX_PACKET + 1]);
        let input = [b"$g#00$cut short", huge.as_slice(), b"$g#67"].concat();
        assert_eq!(decode(&input), [Frame::Corrupt, Frame::Oversized, Frame::Packet(b"g".into())]);
    }

    #[test]
    fn runs_of_every_length_expand_to_themselves() {
        for length in 0..300 {
            let (data, mut payload) = ([b"a".as_slice(), &vec![0; length], b"b"].concat(), Vec::new());
            escape_with_runs(&data, &mut payload);
            assert!(!payload.contains(&b'#') && !payload.contains(&b'$') && payload.len() < 20);
            while let Some(at) = payload.iter().position(|&byte| byte == b'*') {
                payload.splice(at..at + 2, vec![0; usize::from(payload[at + 1] - 29)]);
            }
            assert_eq!(payload, data);
        }
    }

    #[test]
    fn escapes_round_trip() {
        let data: Vec<u8> = (0..=255).collect();
        let mut payload = Vec::new();
        escape(&data, &mut payload);
        assert_eq!(decode(&packet(&payload)), [Frame::Packet(payload.clone())]);
        assert_eq!(unescape(&payload), data);
    }
}
