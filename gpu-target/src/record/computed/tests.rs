//! Compares computed steps with recordings that were stepped on an H100.

use cuda_code::ids::Bank;

use super::comparison::compare;
use super::memory::BlockMemory;
use super::path::{Bounds, Launch, Path, PathFinder};
use super::state::WarpState;
use crate::control::events::take_events;
use crate::device::recording::replay::Replay;
use crate::state::machine::Machine;

fn replay(name: &str) -> Machine {
    let file = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/data/{name}.rec"));
    let mut machine = Machine::default();
    machine.connect(Box::new(Replay::open(&file).unwrap()));
    take_events(&mut machine, &mut Default::default(), &Default::default()).unwrap();
    machine
}

/// It never comes to a place twice, so each place stands for one step.
fn path_from(machine: &mut Machine, round: u32, rank: u32) -> Option<(Path, WarpState)> {
    machine.seek(round).unwrap();
    let warp = machine.warps().unwrap().values().find(|warp| warp.id.rank == rank)?.clone();
    let start = WarpState::read(machine, &warp).unwrap()?;
    let bounds = Bounds { steps: 1000, follows_loops: false, includes: &|_, _| true };
    let mut finder = PathFinder { machine, launch: &mut Launch::default(), memory: BlockMemory::default() };
    Some((finder.find(&warp, start.clone(), &bounds).unwrap().0, start))
}

/// Returns how many of a warp's steps were computed. After each, all its registers, calls and stores must be the hardware's.
fn confirmed_steps(name: &str, rank: u32) -> usize {
    let (mut machine, mut round, mut confirmed) = (replay(name), 0, 0);
    while round < machine.timeline().unwrap().last_round(None) {
        let found = path_from(&mut machine, round, rank).filter(|(path, _)| !path.steps.is_empty());
        round += 1;
        let Some((path, start)) = found else { continue };
        loop {
            let mut made = path.clone();
            machine.seek(round).unwrap();
            assert_eq!(compare(&mut machine, &mut made, start.clone()), Ok(None), "{name}, round {round}");
            if made.steps.len() == path.steps.len() {
                break;
            }
            round += 1;
        }
        confirmed += path.steps.len();
    }
    confirmed
}

#[test]
fn an_unoptimised_kernel_with_calls_is_computed_but_for_its_barriers_and_its_exit() {
    // Of the 259 instructions, two are barriers, three are fences and one is the exit.
    for rank in [0, 5] {
        assert_eq!(confirmed_steps("bitreverse", rank), 253);
    }
}

#[test]
fn floats_and_shuffles_are_computed() {
    // Of the 73 instructions, five are barriers, two are approximations and one is the exit.
    for rank in [0, 1] {
        assert_eq!(confirmed_steps("tri-calls", rank), 65);
    }
}

#[test]
fn divisions_and_local_memory_are_computed_even_while_some_lanes_wait() {
    for rank in [0, 1] {
        assert!(confirmed_steps("gather", rank) > 200);
    }
    let mut machine = replay("gather");
    let rounds = 0..machine.timeline().unwrap().last_round(None);
    let paths = rounds.filter_map(|round| path_from(&mut machine, round, 0));
    assert!(paths.filter(|(path, start)| !start.waiting.is_empty() && !path.steps.is_empty()).count() > 0);
}

#[test]
fn collectives_are_computed() {
    // The driver's step into the first of five went across them all, which left the greatest of the warp's values in R9.
    const ROUND: u32 = 25;
    let mut machine = replay("tri-calls-variables");
    let (path, mut state) = path_from(&mut machine, ROUND, 0).unwrap();
    let before = state.registers.clone();
    path.steps.iter().flat_map(|step| &step.writes).for_each(|write| state.registers.apply(write));
    machine.seek(ROUND + 1).unwrap();
    for (bank, index) in [(Bank::General, 9), (Bank::General, 14), (Bank::Predicate, 3)] {
        let real = (0..32).map(|lane| machine.register(path.warp.slot, lane, bank, index).unwrap());
        let real = Vec::from_iter(real);
        assert_eq!(Vec::from_iter((0..32).map(|lane| state.registers.get(bank, index, lane))), real);
        assert_ne!(Vec::from_iter((0..32).map(|lane| before.get(bank, index, lane))), real);
    }
}

#[test]
fn callers_are_found_from_the_call_frames_as_the_driver_found_them() {
    for name in ["bitreverse", "gather"] {
        let (mut machine, mut deepest) = (replay(name), 0);
        for round in 0..machine.timeline().unwrap().last_round(None) {
            machine.seek(round).unwrap();
            let warp = machine.warps().unwrap().values().next().unwrap().clone();
            let (slot, lane) = (warp.slot, warp.leader());
            let recorded = machine.source().return_addresses(slot, lane).unwrap();
            deepest = deepest.max(recorded.len());
            assert_eq!(machine.source().unwind(slot, lane, warp.active_pc()), Some(recorded), "{name}, round {round}");
        }
        assert!(deepest > 0, "{name}");
    }
}
