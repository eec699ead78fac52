//! Finds the place in the program that launched a kernel, and puts it in words.

use anyhow::Result;
use gpu_target::findings::Frame;

use super::model::{LaunchSite, Process, Thread};
use crate::cuda::{LaunchRing, RecordedLaunch};
use crate::host::Memory;
use crate::python::{Origin, is_in_library};

fn users_frames(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    stack.iter().filter(|frame| !is_in_library(frame))
}

/// The innermost frame that the user wrote. One in an installed package is second best.
fn users_frame(stack: &[Frame]) -> Option<Frame> {
    let is_installed = |frame: &&Frame| frame.file.as_ref().is_none_or(|file| file.contains("-packages/"));
    users_frames(stack).min_by_key(is_installed).or(stack.first()).cloned()
}

/// Looks the process's kernel up in its ring. Returns the earliest launch that it can be.
pub(super) fn add_recorded_launches(
    process: &mut Process,
    ring: Option<&Result<LaunchRing>>,
    memory: &Memory,
) -> Option<(LaunchRing, RecordedLaunch)> {
    let found = match ring? {
        Ok(ring) => ring.launches_of(memory, process.main_kernel()?).map(|launches| (*ring, launches)),
        Err(error) => Err(anyhow::anyhow!("{error:#}")),
    };
    let failure = |error| process.problems.push(format!("the hooks for the ring of launches have failed: {error:#}"));
    let (ring, launches) = found.map_err(failure).ok()?;
    let mut sites: Vec<LaunchSite> = Vec::new();
    for RecordedLaunch { thread, is_captured, origin: Origin { node, frames }, .. } in launches.iter().cloned() {
        match sites.iter_mut().find(|site| site.node == node && users_frames(&site.stack).eq(users_frames(&frames))) {
            // A graph is warmed up from the lines that are then captured.
            Some(site) => site.is_captured |= is_captured,
            None => {
                let python = users_frame(&frames);
                sites.push(LaunchSite { thread, native: None, python, stack: frames, node, is_captured });
            }
        }
    }
    if sites.len() > 1 {
        process.possible_launch_sites = sites;
    } else {
        process.launch_site = sites.pop().filter(|site| site.python.is_some() || site.node.is_some());
    }
    Some((ring, launches.into_iter().next()?))
}

/// With blocking launches, the thread that launched the faulting kernel is still in the call.
pub fn add_blocked_launch(process: &mut Process) -> Option<()> {
    let is_launch = |frame: &Frame| {
        ["cuLaunch", "cudaLaunch", "__cudaLaunch", "cuGraphLaunch", "cudaGraphLaunch"]
            .iter()
            .any(|name| frame.function.starts_with(name))
    };
    let (Thread { id, native, python, .. }, call) =
        process.threads.iter().find_map(|thread| Some((thread, thread.native.iter().rposition(is_launch)?)))?;
    // A compiler's launch stub is two frames: one with this marker, and one under the kernel's name.
    let callers = &native[call + 1..];
    let native = callers
        .iter()
        .rposition(|frame| frame.function.contains("__device_stub"))
        .map_or(callers.first(), |stub| callers.get(stub + 2));
    let node = process.launch_site.take().and_then(|recorded| recorded.node);
    let (native, stack) = (native.cloned(), python.clone());
    process.launch_site =
        Some(LaunchSite { thread: *id, native, python: users_frame(python), stack, node, is_captured: false });
    process.possible_launch_sites.clear();
    process.tensors.iter_mut().for_each(|tensor| tensor.is_certain = true);
    Some(())
}

/// The node, each of the user's frames, and the native caller.
pub(super) fn site_lines(site: &LaunchSite, frame_text: fn(&Frame) -> String) -> Vec<String> {
    let node = site.node.iter().map(|node| format!("{node}, a node of the backward pass"));
    let own = Vec::from_iter(users_frames(&site.stack).cloned());
    let python = if own.is_empty() { Vec::from_iter(site.python.clone()) } else { own };
    let python = super::python_frames::stack_lines(&python, frame_text);
    let graph = site.is_captured.then(|| "(captured there, in a graph)".into());
    node.chain(python).chain(site.native.iter().map(frame_text)).chain(graph).collect()
}
