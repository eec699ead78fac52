//! Loading and unloading modules.

use crate::cubin::Op::*;
use crate::device::Call::*;
use crate::session::Session;

/// Unloads one module and loads another, as an autotuner does.
fn replace(session: &mut Session, old: u64, new: u64) {
    session.script().unload(old);
    session.script().load(new);
    session.gpu.take_events().unwrap();
    session.gpu.acknowledge().unwrap();
}

fn with_planted_breakpoint() -> Session {
    let mut session = Session::new(&[Nop, Nop, Exit], &[0]);
    session.gpu.insert_breakpoint(session.address(1), false);
    session.gpu.acknowledge().unwrap();
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![1])]);
    session
}

#[test]
fn a_cubin_that_comes_back_keeps_its_shadow_and_its_breakpoints() {
    let mut session = with_planted_breakpoint();
    replace(&mut session, 0, 1);
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![])]);
    replace(&mut session, 1, 0);
    assert_eq!((session.take_calls(), session.gpu.shadows().len()), (vec![SetBreakpoints(vec![1])], 2));
}

#[test]
fn a_failure_to_remove_breakpoints_at_an_unload_is_told() {
    let mut session = with_planted_breakpoint();
    session.script().refuses_breakpoints = true;
    replace(&mut session, 0, 1);
    let complaints = session.gpu.take_complaints();
    assert!(matches!(complaints.as_slice(), [only] if only.contains("refused unsetBreakpoint")), "{complaints:?}");
}

#[test]
fn a_retired_shadow_can_be_read_until_it_is_released() {
    let mut session = Session::new(&[Exit], &[0]);
    let first = session.gpu.shadow(0).unwrap().to_vec();
    (0..70).for_each(|handle| replace(&mut session, handle, handle + 1));
    assert_eq!(session.gpu.retired_shadows().collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5]);
    assert!(session.gpu.shadows().next() == Some(first.as_slice()));

    session.gpu.release_shadow(0);
    session.gpu.release_shadow(70);
    assert_eq!((session.gpu.shadows().len(), session.gpu.shadow(0)), (71, None));
    assert!(session.gpu.shadow(70).is_some());
}
