//! A process's memory, with the breakpoints in it kept out of sight.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use protocol_ext::request::Point;

use super::arch::{BREAKPOINT, Instruction, Stack};
use super::restorer::Restorer;

/// The addresses at which an instruction would overlap `length` bytes at `address`.
fn overlapping(address: u64, length: usize) -> Range<u64> {
    address.saturating_sub(BREAKPOINT.len() as u64 - 1)..address.saturating_add(length as u64)
}

/// Where the instruction at `at` overlaps `length` bytes at `address`: the range in those bytes, and in the instruction.
fn overlap(at: u64, address: u64, length: usize) -> (Range<usize>, Range<usize>) {
    let (in_data, in_instruction) = (at.saturating_sub(address) as usize, address.saturating_sub(at) as usize);
    let count = (length - in_data).min(BREAKPOINT.len() - in_instruction);
    (in_data..in_data + count, in_instruction..in_instruction + count)
}

/// A breakpoint instruction, which the client and the stub may both want.
#[derive(Debug, Clone, Default)]
pub(super) struct Site {
    pub original: Instruction,
    pub client: Option<Point>,
    pub is_hook: bool,
    /// A thread that hits the hook waits for its handler, even while the stub runs the process by itself.
    pub is_blocking: bool,
    /// The hook is on an empty function, and this is the address of a return instruction. Going there needs no step.
    pub bypass: Option<u64>,
    /// How often its condition has been false.
    pub misses: u32,
    /// A debug register stands in for the instruction.
    pub is_promoted: bool,
}

#[derive(Debug)]
pub struct Memory {
    /// A thread through which the file can be opened.
    tid: i32,
    /// A job can have more processes than the stub has descriptors, so this is open only while it is needed.
    file: OnceCell<File>,
    sites: BTreeMap<u64, Site>,
    /// The client does not want to hear of its breakpoints here, for now.
    held: BTreeSet<u64>,
    are_hooks_lifted: bool,
    /// Only a process that would outlive the stub has one. It is started with the first breakpoint.
    restorer: Option<OnceCell<io::Result<Restorer>>>,
}

impl Memory {
    /// The file stays with one address space, so an exec needs a new `Memory`.
    pub(super) fn new(tid: i32) -> Self {
        let (file, sites, held, are_hooks_lifted, restorer) = Default::default();
        Self { tid, file, sites, held, are_hooks_lifted, restorer }
    }

    /// Has the breakpoints that are set from now on taken out again, if the stub is killed.
    pub(super) fn with_restorer(self, is_wanted: bool) -> Self {
        Self { restorer: is_wanted.then(OnceCell::new), ..self }
    }

    fn tell_restorer(&self, address: u64, original: Instruction) {
        let restorer = self.restorer.as_ref().map(|cell| cell.get_or_init(|| Restorer::start(self.open()?)));
        if restorer.is_some_and(|started| !started.as_ref().is_ok_and(|own| own.note(address, original).is_ok())) {
            tracing::warn!(
                "there is no restorer, so the breakpoint at {address:#x} would stay if the stub were killed"
            );
        }
    }

    /// A forked child has copies of its parent's breakpoints.
    pub(super) fn of_child(&self, child: i32) -> Self {
        Self { sites: self.sites.clone(), ..Self::new(child) }
    }

    /// Opens the memory now. A process can later forbid that, but an open file goes on working.
    pub fn open(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = File::options().read(true).write(true).open(format!("/proc/{}/mem", self.tid))?;
        Ok(self.file.get_or_init(|| file))
    }

    /// Frees the descriptor until the memory is next needed.
    pub fn close(&mut self) {
        self.file.take();
    }

    /// The first thread may have exited, and its file then shows nothing.
    pub(super) fn reach_through(&mut self, tid: i32) {
        self.tid = tid;
    }

    fn wants_planted(&self, address: u64, site: &Site) -> bool {
        let for_client = site.client.is_some() && !self.is_held(address);
        !site.is_promoted && (for_client || (site.is_hook && !self.are_hooks_lifted))
    }

    /// Takes the hooks out of the code, or puts them back.
    pub(super) fn set_hooks_lifted(&mut self, are_lifted: bool) {
        if std::mem::replace(&mut self.are_hooks_lifted, are_lifted) != are_lifted {
            let hooks = self.sites.iter().filter(|(_, site)| site.is_hook).map(|(&address, _)| address);
            // This fails only where the code is gone.
            hooks.collect::<Vec<_>>().into_iter().for_each(|address| drop(self.update_site(address, |_| {})));
        }
    }

    /// Whether every breakpoint could be taken out again.
    pub fn can_be_restored(&self) -> bool {
        self.sites.is_empty() || self.open().is_ok()
    }

    /// Reads up to `length` bytes, and at least one, whatever the pages' permissions.
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        self.read_with(address, length, |buffer| self.open()?.read_at(buffer, address))
    }

    /// Reads only pages that the program itself could read. [`Memory::read`] shows reserved pages as zeros.
    pub fn read_permitted(&self, tid: i32, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        self.read_with(address, length, |buffer| {
            Ok(process_vm_readv(Pid::from_raw(tid), &mut [IoSliceMut::new(buffer)], &remote)?)
        })
    }

    fn read_with(
        &self,
        address: u64,
        length: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<Vec<u8>> {
        let mut data = vec![0; length];
        match read(&mut data)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => data.truncate(count),
        }
        for (&at, site) in self.sites.range(overlapping(address, data.len())) {
            let (in_data, in_instruction) = overlap(at, address, data.len());
            // A library may have been unloaded from under a breakpoint.
            if data[in_data.clone()] == BREAKPOINT[in_instruction.clone()] {
                data[in_data].copy_from_slice(&site.original[in_instruction]);
            }
        }
        Ok(data)
    }

    pub fn read_array<const SIZE: usize>(&self, address: u64) -> io::Result<[u8; SIZE]> {
        self.read(address, SIZE)?.try_into().map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }

    pub fn read_u32(&self, address: u64) -> io::Result<u32> {
        self.read_array(address).map(u32::from_ne_bytes)
    }

    pub fn read_u64(&self, address: u64) -> io::Result<u64> {
        self.read_array(address).map(u64::from_ne_bytes)
    }

    /// Reads up to 256 bytes of a C string.
    pub fn read_text(&self, address: u64) -> io::Result<String> {
        let bytes = self.read(address, 256)?;
        Ok(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
    }

    pub fn write(&mut self, address: u64, data: &[u8]) -> io::Result<()> {
        let mut data = data.to_vec();
        for at in Vec::from_iter(self.sites.range(overlapping(address, data.len())).map(|(&at, _)| at)) {
            let (in_data, in_instruction) = overlap(at, address, data.len());
            let written = &data[in_data.clone()];
            self.sites.entry(at).and_modify(|site| site.original[in_instruction.clone()].copy_from_slice(written));
            if self.is_planted(at) {
                data[in_data].copy_from_slice(&BREAKPOINT[in_instruction]);
            }
        }
        self.write_raw(address, &data)
    }

    fn write_raw(&self, address: u64, data: &[u8]) -> io::Result<()> {
        self.open()?.write_all_at(data, address)
    }

    /// Writes to pages that the program itself could write and that hold no code. For megabytes this is much faster.
    pub fn write_permitted(&self, tid: i32, address: u64, data: &[u8]) -> io::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: data.len() }];
        let count = process_vm_writev(Pid::from_raw(tid), &[IoSlice::new(data)], &remote)?;
        if count == data.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    pub(super) fn site(&self, address: u64) -> Option<&Site> {
        self.sites.get(&address)
    }

    pub(super) fn is_planted(&self, address: u64) -> bool {
        self.site(address).is_some_and(|site| self.wants_planted(address, site))
    }

    pub(super) fn is_held(&self, address: u64) -> bool {
        self.held.contains(&address)
    }

    /// Takes the client's breakpoints at these addresses out of the code, and puts back any others.
    pub fn hold(&mut self, addresses: BTreeSet<u64>) {
        self.held = addresses;
        self.update_all_sites(|_| {});
    }

    /// Notes that a breakpoint's condition was false, and returns how often it has been.
    pub(super) fn count_miss(&mut self, address: u64) -> u32 {
        let Some(site) = self.sites.get_mut(&address) else { return 0 };
        site.misses = site.misses.saturating_add(1);
        site.misses
    }

    /// What is really there, which may be a breakpoint.
    pub(super) fn raw_instruction(&self, address: u64) -> io::Result<Instruction> {
        let mut instruction = Instruction::default();
        self.open()?.read_exact_at(&mut instruction, address).map(|()| instruction)
    }

    /// Changes who wants a breakpoint at `address`, and the instruction there to match.
    pub(super) fn update_site(&mut self, address: u64, change: impl FnOnce(&mut Site)) -> io::Result<()> {
        let mut site = self.sites.get(&address).cloned().unwrap_or_default();
        change(&mut site);
        if site.client.is_none() && !site.is_hook {
            self.lift(address);
            self.sites.remove(&address).inspect(|_| self.tell_restorer(address, BREAKPOINT));
            return Ok(());
        }
        site.original = self.read_array(address)?;
        self.tell_restorer(address, site.original);
        let instruction = if self.wants_planted(address, &site) { BREAKPOINT } else { site.original };
        self.write_raw(address, &instruction)?;
        self.sites.insert(address, site);
        Ok(())
    }

    pub(super) fn update_all_sites(&mut self, change: impl Fn(&mut Site)) {
        for address in self.sites.keys().copied().collect::<Vec<_>>() {
            // This fails only where the code is gone.
            let _ = self.update_site(address, &change);
        }
    }

    /// Puts the original instruction back until [`Memory::replant`]. Failure means that the code is gone.
    pub(super) fn lift(&self, address: u64) {
        if let Some(site) =
            self.sites.get(&address).filter(|_| self.raw_instruction(address).is_ok_and(|found| found == BREAKPOINT))
        {
            let _ = self.write_raw(address, &site.original);
        }
    }

    pub(super) fn replant(&self, address: u64) {
        if self.is_planted(address) {
            let _ = self.write_raw(address, &BREAKPOINT);
        }
    }

    /// Forgets the stub's own breakpoints without touching memory, which a vfork child shares with its parent.
    pub(super) fn forget_hooks(&mut self) {
        self.sites.retain(|_, site| site.client.is_some());
    }
}

impl Stack for Memory {
    fn read_word(&self, address: u64) -> io::Result<u64> {
        self.read_u64(address)
    }

    fn write_word(&mut self, address: u64, word: u64) -> io::Result<()> {
        self.write(address, &word.to_ne_bytes())
    }
}
