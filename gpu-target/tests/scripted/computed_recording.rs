//! Recordings whose steps are computed: how few calls they take, and that they hold what stepping finds.

use gpu_target::recording::Replay;
use gpu_target::{Expression, Goal, Gpu, Result, Stop, Viewpoint};

use crate::cubin::Op::{self, Barrier, Branch, BranchIfBelow, CompareCount, Count, Exit, Nop, Store};
use crate::device::Call::{self, RunUntil, Step};
use crate::device::{MEMORY, Script};
use crate::session::{Session, unconditional};

const LOOP: [Op; 6] = [Nop, Count, CompareCount(20), BranchIfBelow(1), Store, Exit];

struct Recording {
    ending: Result<()>,
    moves: Vec<Call>,
    steps: u64,
    computed: u64,
    replay: Gpu,
}

/// Steps are computed if there is a `limit`.
fn record(program: &[Op], starts: &[usize], limit: Option<u64>, set_up: impl FnOnce(&mut Script)) -> Recording {
    let (mut session, folder) = (Session::new(program, starts), tempfile::tempdir().unwrap());
    set_up(&mut session.script());
    let path = folder.path().join("recording");
    let mut recorder = session.gpu.start_recording(&path, false).unwrap();
    limit.into_iter().for_each(|limit| recorder.compute_up_to(limit));
    session.take_calls();
    let ending = loop {
        match session.gpu.record_round(&mut recorder) {
            Ok(true) if limit.is_none_or(|limit| recorder.steps < limit) => {}
            ending => break ending.map(drop),
        }
    };
    let (steps, computed) = (recorder.steps, recorder.computed_steps());
    recorder.finish().unwrap();
    let mut replay = Gpu::default();
    replay.connect(Replay::open(&path).unwrap());
    replay.take_events().unwrap();
    Recording { ending, moves: session.take_calls(), steps, computed, replay }
}

/// The first warp's PC and R0, and the word of thread 33, after each step.
fn history(replay: &mut Gpu) -> Vec<(u64, String, Vec<u8>)> {
    let warp = replay.interrupt().unwrap().unwrap().warp().unwrap();
    let (view, mut all) = (Viewpoint { warp, lane: 0 }, Vec::new());
    loop {
        let count =
            replay.evaluate_in_lanes(&Expression::for_printing("$R0").unwrap(), warp).unwrap().remove(0).1.unwrap();
        all.push((replay.host_registers(view).unwrap().pc, count, replay.read(MEMORY + 4 * 33, 4, None).unwrap()));
        let goal = Some((warp, Some(Goal::Instruction)));
        if !matches!(replay.travel_in_time(goal, true, false, &mut unconditional()).unwrap(), Stop::Stepped(_)) {
            return all;
        }
    }
}

#[test]
fn a_loop_takes_one_run_and_replays_as_if_it_had_been_stepped() {
    let (mut stepped, mut computed) =
        (record(&LOOP, &[0, 0], None, |_| {}), record(&LOOP, &[0, 0], Some(1000), |_| {}));
    assert_eq!(computed.moves, [RunUntil(vec![0, 1], 5), Step(0), Step(1)]);
    assert_eq!((stepped.steps, computed.steps, computed.computed), (2 * 63, 2 * 63, 2 * 62));
    let history = [&mut stepped.replay, &mut computed.replay].map(history);
    assert_eq!(history[0], history[1]);
    assert_eq!((history[1].len(), history[1][62].2[0]), (63, 33));
}

#[test]
fn warps_that_a_run_leaves_in_a_loop_are_run_again() {
    let recording = record(&LOOP, &[0, 0, 0], Some(1000), |script| script.steps_of_late_warps = Some(7));
    assert_eq!(recording.moves[..3], [RunUntil(vec![0, 1, 2], 5), RunUntil(vec![1, 2], 5), RunUntil(vec![2], 5)]);
    assert_eq!((recording.ending, recording.computed), (Ok(()), 3 * 62));
}

#[test]
fn warps_at_other_places_run_apart_and_meet_at_a_barrier() {
    let recording = record(&[Nop, Nop, Barrier, Exit, Nop, Barrier, Exit], &[0, 4, 1], Some(1000), |_| {});
    assert_eq!(recording.moves[..2], [RunUntil(vec![0, 2], 2), RunUntil(vec![1], 5)]);
    assert_eq!((recording.ending, recording.computed), (Ok(()), 4));
}

#[test]
fn a_loop_that_outlasts_the_limit_goes_a_turn_at_a_time() {
    let recording = record(&[Count, Nop, Nop, Nop, Branch(0)], &[0], Some(40), |_| {});
    assert_eq!((recording.ending, recording.steps, recording.computed), (Ok(()), 40, 40));
    assert_eq!(recording.moves.len(), 10);
}

#[test]
fn two_warps_that_write_one_word_do_so_in_different_runs() {
    let rival = |script: &mut Script| script.stray_stores.extend([(40, MEMORY)]);
    let mut recording = record(&[Nop, Store, Nop, Barrier, Exit], &[0, 0], Some(1000), rival);
    assert_eq!(recording.moves[..3], [RunUntil(vec![1], 1), RunUntil(vec![0], 3), RunUntil(vec![1], 3)]);
    assert_eq!(recording.ending, Ok(()));
    recording.replay.travel_in_time(None, true, false, &mut unconditional()).unwrap();
    assert_eq!(recording.replay.read(MEMORY, 1, None), Ok(vec![40]));
}

#[test]
fn a_word_that_two_lanes_write_is_stepped() {
    let recording = record(&[Store, Exit], &[0], Some(1000), |script| script.stray_stores.extend([(7, MEMORY)]));
    assert_eq!((recording.ending, recording.steps, recording.computed), (Ok(()), 2, 0));
}

#[test]
fn a_store_that_faults_is_stepped_and_is_in_the_recording() {
    let mut recording =
        record(&[Nop, Nop, Store, Exit], &[0], Some(1000), |script| script.stray_stores.extend([(7, 8)]));
    assert_eq!((recording.ending, recording.steps, recording.computed), (Ok(()), 3, 2));
    recording.replay.travel_in_time(None, true, false, &mut unconditional()).unwrap();
    assert!(recording.replay.explain_fault().unwrap().contains("Illegal Address"));
}

#[test]
fn steps_that_the_device_does_not_confirm_are_not_recorded() {
    let program = [Nop, Barrier, Count, Nop, Exit];
    let mut recording = record(&program, &[0], Some(1000), |script| script.miscount = 1);
    let failure = recording.ending.unwrap_err().to_string();
    assert!(failure.contains("R0 has another value") && failure.contains("--compute=off"), "{failure}");
    assert_eq!(recording.steps, 2);
    assert!(recording.replay.is_replaying());
}
