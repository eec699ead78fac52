//! Joins the two ways of finding the element that is to blame.

use super::execution::{Trace, execute};
use super::lane::Lane;
use super::trials::by_trials;
use super::verdict::{Culprit, verdict};
use super::words::Origin;

/// Follows a lane from the offset `entry` to the call that reports a failed assertion.
///
/// `calls` has the offsets of the calls that the lane is really in, outermost first, and ends with that one. There is
/// no answer unless the rerun arrives there too.
pub fn rerun(lane: &mut dyn Lane, entry: u64, calls: &[u64]) -> Option<Culprit> {
    let trace = Some(execute(lane, entry, calls)).filter(|trace| trace.has_failed)?;
    let by_reasons = trace.decision.reasons.as_deref().and_then(|reasons| verdict(reasons, lane, &trace.long_elements));
    let culprit = by_reasons.or_else(|| by_trials(lane, &trace, |changed| execute(changed, entry, calls)))?;
    (!may_have_changed(&trace, &culprit)).then_some(culprit)
}

/// Whether the lane has written the element, or another through the same pointer, as its neighbours then do too.
fn may_have_changed(trace: &Trace, culprit: &Culprit) -> bool {
    trace.stored.iter().any(|(bytes, pointer)| {
        (bytes.start < culprit.address + u64::from(culprit.size) && culprit.address < bytes.end)
            || culprit.pointer.is_some_and(|own| *pointer == Origin::One(own))
    })
}
