//! Makes a long recording for `scripts/bench`, by repeating some rounds of a short one as a loop would.

use std::error::Error;
use std::fs;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use gpu_target::recording::format::{Entry, Writer};

const HEADER_SIZE: usize = 16;

/// The first is the state at the start. Each of the others begins with its `Round`.
fn read_rounds(path: &str) -> Result<Vec<Vec<Entry>>, Box<dyn Error>> {
    let mut stream = Vec::new();
    GzDecoder::new(fs::read(path)?.get(HEADER_SIZE..).ok_or("not a recording")?).read_to_end(&mut stream)?;
    let (mut rest, mut rounds, mut round) = (stream.as_slice(), Vec::new(), Vec::new());
    loop {
        let (length, after) = rest.split_first_chunk().ok_or("it ends too early")?;
        let bytes;
        (bytes, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or("it ends too early")?;
        let entry = postcard::from_bytes(bytes)?;
        if matches!(entry, Entry::Round | Entry::End) {
            rounds.push(std::mem::take(&mut round));
        }
        if matches!(entry, Entry::End) {
            return Ok(rounds);
        }
        round.push(entry);
    }
}

fn count_steps(rounds: &[Vec<Entry>]) -> usize {
    rounds.iter().flatten().filter(|entry| matches!(entry, Entry::Status { .. })).count()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [input, first, end, steps, output] = arguments.as_slice() else {
        return Err("usage: lengthen_recording INPUT FIRST_ROUND END_ROUND STEPS OUTPUT".into());
    };
    let (rounds, first, end) = (read_rounds(input)?, first.parse()?, end.parse()?);
    let body = rounds.get(first..end).filter(|body| first > 0 && count_steps(body) > 0).ok_or("no such rounds")?;
    let original_steps = count_steps(&rounds[1..]);
    let repeats = steps.parse::<usize>()?.saturating_sub(original_steps).div_ceil(count_steps(body));

    let mut writer = Writer::create(Path::new(output))?;
    let lengthened = rounds[..end].iter().chain(std::iter::repeat_n(body, repeats).flatten()).chain(&rounds[end..]);
    lengthened.flatten().try_for_each(|entry| writer.add(entry))?;
    println!("{} steps in {} bytes", original_steps + repeats * count_steps(body), writer.finish()?);
    Ok(())
}
