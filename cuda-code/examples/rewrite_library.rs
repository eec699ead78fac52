//! Adds exit barriers to the cubins in a file, checks that each can be restored, and prints counts and speeds.
//!
//! Usage: `rewrite_library FILE [ARCHITECTURE [STEP FOLDER]]`. The file is a cubin, a fat binary, a program or a
//! library. An architecture of 0 stands for all. Every STEPth cubin that changes is saved in FOLDER, as
//! `N.original.cubin` and `N.rewritten.cubin`.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cuda_code::container::{self, Container, Entry, Kind, slice_source};
use cuda_code::rewrite::{self, SecondForm};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Run {
    counts: BTreeMap<String, usize>,
    bytes: usize,
    unpacking: Duration,
    rewriting: Duration,
    changed: usize,
    sample: Option<(usize, PathBuf)>,
}

impl Run {
    fn count(&mut self, what: String, number: usize) {
        *self.counts.entry(what).or_default() += number;
    }

    fn entry(&mut self, file: &[u8], entry: &Entry) -> Result<()> {
        let start = Instant::now();
        let cubin = entry.unpack(&mut slice_source(file));
        self.unpacking += start.elapsed();
        match cubin {
            Ok(cubin) => self.cubin(&cubin)?,
            Err(error) => self.count(format!("sm_{}: cubins not unpacked, since {error}", entry.architecture), 1),
        }
        Ok(())
    }

    fn cubin(&mut self, cubin: &[u8]) -> Result<()> {
        let start = Instant::now();
        let rewritten = rewrite::add_exit_barriers_with(cubin, SecondForm::Ignore)?;
        self.rewriting += start.elapsed();
        self.bytes += cubin.len();
        let target = format!("sm_{}", rewritten.architecture);
        self.count(format!("{target}: cubins"), 1);
        self.count(format!("{target}: kernels covered"), rewritten.covered);
        for kernel in &rewritten.uncovered {
            self.count(format!("{target}: kernels not covered, since {}", kernel.reason), 1);
        }
        let Some(image) = rewritten.image else { return Ok(()) };
        let (restored, map) = rewrite::restore(&image)?.ok_or("a rewritten cubin has no map")?;
        if restored != cubin {
            return Err("a restored cubin differs from the original".into());
        }
        let again = rewrite::add_exit_barriers_with(&image, SecondForm::Ignore)?;
        if again.image.is_some() || again.covered != rewritten.covered {
            return Err("a second rewrite finds more to do".into());
        }
        self.count(format!("{target}: exits patched"), map.trampolines().count());
        if let Some((_, folder)) = self.sample.as_ref().filter(|(step, _)| self.changed.is_multiple_of(*step)) {
            std::fs::write(folder.join(format!("{}.original.cubin", self.changed)), cubin)?;
            std::fs::write(folder.join(format!("{}.rewritten.cubin", self.changed)), image)?;
        }
        self.changed += 1;
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let file = std::fs::read(arguments.first().ok_or("usage: rewrite_library FILE [ARCHITECTURE [STEP FOLDER]]")?)?;
    let architecture: u32 = arguments.get(1).map_or(Ok(0), |number| number.parse())?;
    let mut run = Run::default();
    if let [_, _, step, folder] = &arguments[..] {
        run.sample = Some((step.parse()?, folder.into()));
    }
    if let Ok(Container::Cubin { .. }) = container::identify(&mut slice_source(&file), 0) {
        run.cubin(&file)?;
    }
    for entry in container::search(&file) {
        if entry.kind == Kind::Cubin && [0, entry.architecture].contains(&architecture) {
            run.entry(&file, &entry).map_err(|error| format!("the cubin at {:#x}: {error}", entry.stored.start))?;
        }
    }
    if run.counts.is_empty() {
        return Err("the file holds no such cubin".into());
    }
    for (what, number) in &run.counts {
        println!("{what}: {number}");
    }
    let megabytes = run.bytes as f64 / 1e6;
    println!("rewrote {megabytes:.1} MB at {:.0} MB/s", megabytes / run.rewriting.as_secs_f64());
    println!("unpacking took {:.2} s", run.unpacking.as_secs_f64());
    Ok(())
}
