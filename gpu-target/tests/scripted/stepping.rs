//! Stepping one warp. Each call costs a real driver tens of milliseconds, so these tests hold the calls to a list.

use gpu_target::{Error, Goal, Progress, Stop};

use crate::cubin::Op::*;
use crate::device::Call::*;
use crate::session::{Session, unconditional};

#[test]
fn an_instruction_is_one_step_of_one_warp() {
    let mut session = Session::new(&[Nop, Nop, Exit], &[0, 0]);
    assert_eq!(session.step(Goal::Instruction, true), Progress::Stopped(Stop::Stepped(session.first)));
    assert_eq!(session.take_calls(), [Step(0)]);
    assert_eq!(session.script().positions(), [Some(1), Some(0)]);
}

#[test]
fn a_straight_line_is_one_run_with_no_breakpoint() {
    let mut session = Session::new(&[Nop, Nop, Nop, Nop, Exit], &[0, 0]);
    assert_eq!(session.step(session.leave(0..3), true), Progress::Stopped(Stop::Stepped(session.first)));
    assert_eq!(session.take_calls(), [RunUntil(vec![0], 3)]);
    assert_eq!(session.script().positions(), [Some(3), Some(0)]);
}

#[test]
fn the_likely_exit_of_a_line_is_aimed_at_and_the_other_is_guarded() {
    let mut session = Session::new(&[Nop, Branch(5), Nop, Nop, Nop, Nop, Exit], &[0]);
    session.step(session.leave(0..3), true);
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![3]), RunUntil(vec![0], 5)]);
    assert_eq!(session.focus(), (0, 5));
}

#[test]
fn the_other_warps_are_brought_to_a_barrier_before_it_is_crossed() {
    let mut session = Session::new(&[Nop, Nop, Barrier, Nop, Exit], &[2, 0, 1]);
    session.step(Goal::Instruction, true);
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![2]), RunUntil(vec![1, 2], 2), Step(0)]);
    assert_eq!(session.script().positions(), [Some(3); 3]);
}

#[test]
fn a_warp_on_its_way_to_a_barrier_stops_at_a_breakpoint() {
    let mut session = Session::new(&[Nop, Nop, Barrier, Nop, Exit], &[2, 0]);
    session.gpu.insert_breakpoint(session.address(1), false);
    assert!(matches!(session.step(Goal::Instruction, true), Progress::Stopped(Stop::Breakpoint(_))));
    assert_eq!(session.focus(), (32, 1));
}

#[test]
fn a_warp_that_spins_alone_is_interrupted() {
    let mut session = Session::new(&[Nop, Branch(0), Exit], &[0]);
    assert_eq!(session.step(session.leave(0..2), false), Progress::Stopped(Stop::Interrupted(session.first)));
}

#[test]
fn a_step_that_spins_goes_on_while_all_warps_run() {
    let mut session = Session::new(&[Nop, Branch(0), Exit], &[0]);
    assert_eq!(session.step(session.leave(0..2), true), Progress::Running);
    assert!(session.gpu.is_following());
    assert_eq!(session.take_calls(), [RunUntil(vec![0], 2), RunUntil(vec![0], 2), SetBreakpoints(vec![2]), Resume]);
}

#[test]
fn a_warp_that_exits_in_a_step_stays_listed_until_the_next_resume() {
    let mut session = Session::new(&[Exit], &[0]);
    assert_eq!(session.step(Goal::Instruction, false), Progress::Stopped(Stop::Stepped(session.first)));
    assert_eq!(session.gpu.listed(), [session.first]);
    assert_eq!(session.step(Goal::Instruction, false), Progress::Gone);
    assert_eq!(session.gpu.listed(), []);
}

#[test]
fn a_breakpoint_that_belongs_to_a_step_moves_only_the_focus() {
    let mut session = Session::new(&[Nop, Nop, Nop, Exit], &[0, 0]);
    session.gpu.hint_solo();
    session.gpu.insert_breakpoint(session.address(2), false);
    assert_eq!(session.continue_all(&mut unconditional()), Some(Stop::Breakpoint(session.first)));
    assert_eq!(session.script().positions(), [Some(2), Some(0)]);
}

#[test]
fn losing_the_driver_is_not_taken_for_the_exit_of_a_warp() {
    let mut session = Session::new(&[Nop, Branch(0)], &[0]);
    session.gpu.run_freely().unwrap();
    session.script().loses_warps = true;
    let outcome = session.gpu.resume(Some((session.first, Some(Goal::Instruction))), false, &mut unconditional());
    assert_eq!(outcome, Err(Error::Lost("scripted".into())));
}
