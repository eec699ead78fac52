//! Which calls a recording makes, and what it says of memory that other warps may have written.

use gpu_target::recording::Replay;
use gpu_target::{Excerpt, Goal, Gpu};

use crate::cubin::Op::{self, Barrier, BarrierOfTwoWarps, Branch, Exit, Nop, Store};
use crate::device::Call::{RunUntil, SetBreakpoints, Step};
use crate::device::MEMORY;
use crate::session::{Session, unconditional};

/// Records at most 300 rounds, and opens the result.
fn record(program: &[Op], starts: &[usize], warp: Option<u32>) -> (Session, Gpu) {
    let (mut session, folder) = (Session::new(program, starts), tempfile::tempdir().unwrap());
    let path = folder.path().join("recording");
    let mut recorder = session.gpu.start_recording_excerpt(&path, false, &Excerpt { lines: None, warp }).unwrap();
    (0..300).find(|_| !session.gpu.record_round(&mut recorder).unwrap());
    recorder.finish().unwrap();
    let mut replay = Gpu::default();
    replay.connect(Replay::open(&path).unwrap());
    replay.take_events().unwrap();
    (session, replay)
}

#[test]
fn a_whole_block_is_stepped_with_no_breakpoint() {
    let (session, _) = record(&[Nop, Barrier, Exit], &[0, 0], None);
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![]), RunUntil(vec![0, 1], 1), Step(0), Step(0), Step(1)]);
}

#[test]
fn the_other_warps_come_to_a_barrier_in_one_run() {
    let (session, _) = record(&[Nop, Nop, Barrier, Exit], &[0, 0, 0], Some(1));
    let own_steps = [SetBreakpoints(vec![]), RunUntil(vec![1], 1), RunUntil(vec![1], 2)];
    let gathering = [SetBreakpoints(vec![2]), RunUntil(vec![0, 2], 2), SetBreakpoints(vec![])];
    assert_eq!(session.take_calls(), [&own_steps[..], &gathering, &[Step(0), Step(1)]].concat());
}

#[test]
fn the_other_warps_get_a_turn_while_the_recorded_one_spins() {
    let (session, _) = record(&[Nop, Branch(0), Store, Exit], &[0, 2], Some(0));
    assert_eq!(session.script().positions()[1], None);
}

#[test]
fn a_barrier_that_has_its_threads_is_crossed_while_another_warp_spins() {
    let (session, _) = record(&[Nop, BarrierOfTwoWarps, Exit, Branch(3)], &[0, 0, 3], Some(0));
    assert_eq!(session.script().positions()[0], None);
    let (session, _) = record(&[Nop, BarrierOfTwoWarps, Exit, Branch(3)], &[0, 3], Some(0));
    assert_eq!(session.script().positions()[0], Some(1));
}

#[test]
fn memory_that_is_first_used_after_a_gap_is_unavailable_before_it() {
    // Only the second warp stores before the barrier. Its thread 33 writes 33, close to the words of the first.
    let (_, mut replay) = record(&[Store, Nop, Barrier, Nop, Store, Exit], &[1, 0], Some(0));
    let warp = replay.interrupt().unwrap().unwrap().warp().unwrap();
    let mut seen = Vec::new();
    for _ in 0..5 {
        seen.push([5, 33].map(|thread| replay.read(MEMORY + 4 * thread, 1, None).ok().map(|bytes| bytes[0])));
        replay.travel_in_time(Some((warp, Some(Goal::Instruction))), true, false, &mut unconditional()).unwrap();
    }
    assert_eq!(seen, [[None, None], [None, None], [Some(0), Some(33)], [Some(0), Some(33)], [Some(5), Some(33)]]);
}
