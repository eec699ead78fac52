//! The public items of the first release keep their paths and signatures. Most of this is tested by compiling it.
#![allow(unused_imports, clippy::type_complexity)]

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use gpu_target::cubin::{Cubin, Outline, fatbin};
use gpu_target::device::dump::Dump;
use gpu_target::device::live::code::{
    ATTACH_NOT_POSSIBLE, NO_EVENT_AVAILABLE, RUNNING_DEVICE, SUSPENDED_DEVICE, UNINITIALIZED, WARP_RESUME_NOT_POSSIBLE,
};
use gpu_target::device::live::{CAPABILITIES, LiveDriver, explain, serve_as_worker};
use gpu_target::device::{
    Apertures, Bank, Context, Device, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId,
};
use gpu_target::findings::{
    Access as FoundAccess, Argument, Block, Fault, Findings, Frame, Group, Kernel, Nearest, State,
};
use gpu_target::recording::Replay;
use gpu_target::recording::format::{Area, Entry, Writer, is_recording};
use gpu_target::sass::{Access, Effect, Flow, INSTRUCTION_SIZE, Instruction, Operand, Region};
use gpu_target::shadow::Shadow;
use gpu_target::shadow::elf::{File, Section, Symbol};
use gpu_target::{
    AddressSpace, Autostep, Awaited, Cell, Client, Culprits, Dim3, Error, Expression, Extent, FaultKind, Goal, Gpu,
    Handle, HostRegisters, Launches, Location, Notice, Place, Progress, Recorder, Result, Rows, SYNTHETIC_RANGES,
    Sample, Selection, Settings, Stop, StoreWatching, Table, Touch, Verdict, Viewpoint, WARP_SIZE, cells,
    is_code_address, is_same_in_every_lane, is_synthetic_address, is_variable_address, ranges, short_name,
};

#[test]
fn methods_keep_their_signatures() {
    let _: fn(&Autostep, &Autostep) -> bool = Autostep::overlaps_by_name;
    let _: fn(Bank) -> u32 = Bank::size;
    let _: fn(Bank, u32) -> String = Bank::name_of;
    let _: fn(Vec<u8>) -> Result<Cubin> = Cubin::parse;
    let _: fn(&Culprits) -> &[Touch] = Culprits::touches;
    let _: fn(u32, u32, u32) -> Dim3 = Dim3::new;
    let _: fn(&Path) -> Result<Dump> = Dump::open;
    let _: fn(Box<dyn Deref<Target = [u8]>>) -> Result<Dump> = Dump::parse;
    let _: fn(&File) -> object::write::Result<Vec<u8>> = File::write;
    let _: fn(&Gpu) -> Gpu = Gpu::disconnected;
    let _: fn(&Gpu) -> Option<FaultKind> = Gpu::fatal_fault;
    let _: fn(&Gpu) -> Option<FaultKind> = Gpu::reported_fault;
    let _: fn(&Gpu) -> bool = Gpu::is_focus_in_announced_warp;
    let _: fn(&Gpu) -> bool = Gpu::is_following;
    let _: fn(&Gpu) -> bool = Gpu::is_waiting_for_hit;
    let _: fn(&Gpu) -> bool = Gpu::is_watching;
    let _: fn(&Gpu) -> bool = Gpu::watches_in_vain;
    let _: fn(&Gpu) -> usize = Gpu::awaited_launches;
    let _: fn(&Gpu, &Place, Extent) -> BTreeSet<u64> = Gpu::instructions_at;
    let _: fn(&Gpu, u64) -> Option<String> = Gpu::source_file;
    let _: fn(&Gpu, u64) -> bool = Gpu::is_plain_breakpoint;
    let _: fn(&Gpu, u64, usize) -> Result<Vec<(u64, String)>> = Gpu::disassemble;
    let _: fn(&mut Gpu) -> Option<Culprits> = Gpu::culprits;
    let _: fn(&mut Gpu) -> Option<Location> = Gpu::focus_location;
    let _: fn(&mut Gpu) -> Option<String> = Gpu::explain_fault;
    let _: fn(&mut Gpu) -> Option<Viewpoint> = Gpu::focus;
    let _: fn(&mut Gpu) -> Result<()> = Gpu::acknowledge;
    let _: fn(&mut Gpu) -> Result<()> = Gpu::clear_breakpoints;
    let _: fn(&mut Gpu) -> Result<()> = Gpu::halt;
    let _: fn(&mut Gpu) -> Result<()> = Gpu::release_program;
    let _: fn(&mut Gpu) -> Result<()> = Gpu::run_freely;
    let _: fn(&mut Gpu) -> Result<Option<Stop>> = Gpu::interrupt;
    let _: fn(&mut Gpu) -> Result<Sample> = Gpu::sample;
    let _: fn(&mut Gpu) -> Result<Vec<Notice>> = Gpu::take_events;
    let _: fn(&mut Gpu) -> Vec<Handle> = Gpu::listed;
    let _: fn(&mut Gpu) -> Vec<String> = Gpu::take_complaints;
    let _: fn(&mut Gpu) -> bool = Gpu::is_replaying;
    let _: fn(&mut Gpu) = Gpu::clear_watchpoints;
    let _: fn(&mut Gpu) = Gpu::hint_solo;
    let _: fn(&mut Gpu, &Expression, Handle) -> Result<Vec<(u32, Result<String>)>> = Gpu::evaluate_in_lanes;
    let _: fn(&mut Gpu, &Path) -> Result<u64> = Gpu::write_small_dump;
    let _: fn(&mut Gpu, &Path, bool) -> Result<()> = Gpu::write_dump;
    let _: fn(&mut Gpu, &Path, bool) -> Result<Recorder> = Gpu::start_recording;
    let _: fn(&mut Gpu, &mut Recorder) -> Result<bool> = Gpu::record_round;
    let _: fn(&mut Gpu, &mut dyn Client) -> Result<Option<Stop>> = Gpu::check;
    let _: fn(&mut Gpu, &str) = Gpu::expect_kernel;
    let _: fn(&mut Gpu, AddressSpace, u64, Viewpoint) -> Result<u64> = Gpu::address_in;
    let _: fn(&mut Gpu, Handle) -> Option<String> = Gpu::fault_name;
    let _: fn(&mut Gpu, Handle) -> Result<String> = Gpu::launch;
    let _: fn(&mut Gpu, Handle) -> Result<Viewpoint> = Gpu::viewpoint;
    let _: fn(&mut Gpu, Handle) = Gpu::focus_on_warp;
    let _: fn(&mut Gpu, Handle, u64) -> Stop = Gpu::leave_ghost;
    let _: fn(&mut Gpu, Option<&Sample>) -> Result<Findings> = Gpu::findings;
    let _: fn(&mut Gpu, Option<(Handle, Option<Goal>)>, bool, &mut dyn Client) -> Result<Progress> = Gpu::resume;
    let _: fn(&mut Gpu, Option<(Handle, Option<Goal>)>, bool, bool, &mut dyn Client) -> Result<Stop> =
        Gpu::travel_in_time;
    let _: fn(&mut Gpu, Selection) -> Result<Viewpoint> = Gpu::select;
    let _: fn(&mut Gpu, Settings) = Gpu::configure;
    let _: fn(&mut Gpu, Table, Selection) -> Result<Rows> = Gpu::table;
    let _: fn(&mut Gpu, Vec<u8>) -> Result<()> = Gpu::expect_module;
    let _: fn(&mut Gpu, Viewpoint) -> Option<u64> = Gpu::error_pc;
    let _: fn(&mut Gpu, Viewpoint) -> Result<()> = Gpu::set_focus;
    let _: fn(&mut Gpu, Viewpoint) -> Result<HostRegisters> = Gpu::host_registers;
    let _: fn(&mut Gpu, Viewpoint) -> Result<Location> = Gpu::location;
    let _: fn(&mut Gpu, Viewpoint) -> Result<String> = Gpu::describe_lane;
    let _: fn(&mut Gpu, Viewpoint) -> Result<Vec<(String, Result<String>)>> = Gpu::arguments;
    let _: fn(&mut Gpu, Viewpoint) -> Result<u64> = Gpu::result_register;
    let _: fn(&mut Gpu, Viewpoint, Bank) -> Result<Rc<[u32]>> = Gpu::registers;
    let _: fn(&mut Gpu, Viewpoint, Bank, u32, u32) -> Result<()> = Gpu::set_register;
    let _: fn(&mut Gpu, bool) -> Option<String> = Gpu::announce_focus;
    let _: fn(&mut Gpu, bool) = Gpu::hint_passing;
    let _: fn(&mut Gpu, u64) = Gpu::remove_breakpoint;
    let _: fn(&mut Gpu, u64, &[u8], Option<Viewpoint>) -> Result<()> = Gpu::write;
    let _: fn(&mut Gpu, u64, bool) = Gpu::insert_breakpoint;
    let _: fn(&mut Gpu, u64, u64) -> Result<&'static str> = Gpu::insert_watchpoint;
    let _: fn(&mut Gpu, u64, u64) -> bool = Gpu::remove_watchpoint;
    let _: fn(&mut Gpu, u64, usize, Option<Viewpoint>) -> Result<Vec<u8>> = Gpu::read;
    let _: fn(Instruction) -> Flow = Instruction::flow;
    let _: fn(Instruction) -> Option<(u32, bool)> = Instruction::guard;
    let _: fn(Instruction) -> Option<Access> = Instruction::access;
    let _: fn(Instruction, Bank, u32) -> bool = Instruction::may_write;
    let _: fn(&LiveDriver) -> BorrowedFd = LiveDriver::doorbell;
    let _: fn(&LiveDriver) -> Result<()> = LiveDriver::finish;
    let _: fn(&LiveDriver) -> Result<()> = LiveDriver::start;
    let _: fn(&LiveDriver) -> [(&'static str, u32); 3] = LiveDriver::introduction;
    let _: fn(&LiveDriver) -> [u32; 3] = LiveDriver::version;
    let _: fn(&LiveDriver) -> u32 = LiveDriver::worker_pid;
    let _: fn(&LiveDriver, u32) -> Result<()> = LiveDriver::prepare_detach;
    let _: fn(Command, &Path) -> Result<LiveDriver> = LiveDriver::spawn;
    let _: fn(Recorder) -> Result<u64> = Recorder::finish;
    let _: fn(&Path) -> Result<Replay> = Replay::open;
    let _: fn(&Replay) -> bool = Replay::is_still;
    let _: fn(&'static str, Vec<(bool, Vec<Cell>)>, &'static str) -> Rows = Rows::new;
    let _: fn(&'static str, Vec<u8>) -> Section = Section::unloaded;
    let _: fn(&'static str, u64, Vec<u8>) -> Section = Section::copied;
    let _: fn(&'static str, u64, u64) -> Section = Section::code;
    let _: fn(&'static str, u64, u64) -> Section = Section::data;
    let _: fn(&Settings) -> bool = Settings::plants_breakpoints;
    let _: fn(&Cubin, usize) -> Result<Shadow> = Shadow::translate;
    let _: fn(&Stop) -> Option<Handle> = Stop::warp;
    let _: fn(&Path) -> Result<Writer> = Writer::create;
    let _: fn(&mut Writer, &Entry) -> Result<()> = Writer::add;
    let _: fn(Writer) -> Result<u64> = Writer::finish;
}

#[test]
fn functions_keep_their_signatures() {
    let _: [fn(u64) -> bool; 4] = [is_code_address, is_same_in_every_lane, is_synthetic_address, is_variable_address];
    let _: fn(&str) -> String = short_name;
    let _: fn(u32) -> String = explain;
    let _: fn(&Path) -> bool = is_recording;
    let _: fn() -> std::io::Result<()> = serve_as_worker;
    let _: fn(std::io::Empty) -> Result<Replay> = Replay::parse;
    let _: Vec<Vec<u8>> = fatbin::debug_cubins(&[]).collect();
    let _: Vec<Handle> = Gpu::default().last_listed().collect();
    let _ = Touch { lane: 0, region: Region::Global, address: 0 };
    let _ = Instruction { bits: 0u128, architecture: 90u32 };
    assert_eq!(Gpu::default().shadows().len(), 0);
    assert_eq!((ranges([1, 2, 3]), cells![1u32]), ("1-3".into(), vec![Cell::Number(1)]));
}

/// It has every method that the trait had then. Each fails with its own name.
struct Outside;

impl Device for Outside {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Err(Error::Request("hardware".into()))
    }
    fn events(&mut self) -> Result<Vec<Event>> {
        Err(Error::Request("events".into()))
    }
    fn image(&mut self, _: ModuleId, _: bool) -> Result<Vec<u8>> {
        Err(Error::Request("image".into()))
    }
    fn residents(&mut self) -> Result<Residents> {
        Err(Error::Request("residents".into()))
    }
    fn grid(&mut self, _: u32, _: u64) -> Result<Grid> {
        Err(Error::Request("grid".into()))
    }
    fn registers(&mut self, _: Slot, _: u32, _: Bank) -> Result<Vec<u32>> {
        Err(Error::Request("registers".into()))
    }
    fn return_addresses(&mut self, _: Slot, _: u32) -> Result<Vec<u64>> {
        Err(Error::Request("return_addresses".into()))
    }
    fn read(&mut self, _: Space, _: u64, _: usize) -> Result<Vec<u8>> {
        Err(Error::Request("read".into()))
    }
    fn holds_memory(&self) -> bool {
        true
    }
    fn source_copy(&self, _: &str) -> Option<String> {
        None
    }
    fn replay(&mut self) -> Option<&mut Replay> {
        None
    }
    fn contexts(&mut self) -> Result<Vec<Context>> {
        Err(Error::Request("contexts".into()))
    }
    fn shared_size(&mut self, _: Slot) -> Result<u32> {
        Err(Error::Request("shared_size".into()))
    }
    fn constant_bank(&mut self, _: u32, _: u64, _: u32) -> Result<Range<u64>> {
        Err(Error::Request("constant_bank".into()))
    }
    fn write_dump(&mut self, _: &Path, _: bool) -> Result<()> {
        Err(Error::Request("write_dump".into()))
    }
    fn warp(&mut self, _: Slot) -> Result<Option<Warp>> {
        Err(Error::Request("warp".into()))
    }
    fn acknowledge(&mut self) -> Result<()> {
        Err(Error::Request("acknowledge".into()))
    }
    fn halt(&mut self) -> Result<()> {
        Err(Error::Request("halt".into()))
    }
    fn resume(&mut self) -> Result<()> {
        Err(Error::Request("resume".into()))
    }
    fn write(&mut self, _: Space, _: u64, _: &[u8]) -> Result<()> {
        Err(Error::Request("write".into()))
    }
    fn write_register(&mut self, _: Slot, _: u32, _: Bank, _: u32, _: u32) -> Result<()> {
        Err(Error::Request("write_register".into()))
    }
    fn set_breakpoints(&mut self, _: &[(u32, u64)]) -> Result<()> {
        Err(Error::Request("set_breakpoints".into()))
    }
    fn step(&mut self, _: Slot) -> Result<bool> {
        Err(Error::Request("step".into()))
    }
    fn run_until(&mut self, _: &[Slot], _: u64, _: bool) -> Result<bool> {
        Err(Error::Request("run_until".into()))
    }
}

#[test]
fn a_device_from_outside_is_still_called() {
    let mut gpu = Gpu::default();
    gpu.connect(Outside);
    assert_eq!(gpu.halt(), Err(Error::Request("halt".into())));
    assert_eq!(gpu.run_freely(), Err(Error::Request("resume".into())));
    assert_eq!(Outside.shared_image(ModuleId { device: 0, handle: 0 }, false), Err(Error::Request("image".into())));
}
