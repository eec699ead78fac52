//! Reads the call stacks from which a program launches and allocates.

use check_layout::question::NATIVE_FRAMES;
use gpu_target::findings::Frame;
use protocol_ext::thread_id::ThreadId;

use crate::host::Tracer;
use crate::host::libraries::PthreadIds;
use crate::python::{self, is_in_library};
use crate::stacks::Stacks;

/// The outer frames say little, and there can be thousands of origins.
const MOST_FRAMES: usize = 8;

#[derive(Default)]
pub(super) struct OriginReader {
    /// The inner option is empty if Python's stacks cannot be read.
    python: Option<Option<python::Reader>>,
    pthread_ids: PthreadIds,
    native: Option<Stacks>,
}

/// Whether a native frame lies between the program's call and the library's question.
fn is_on_way_to_driver(frame: &Frame) -> bool {
    const PREFIXES: [&str; 4] = ["__cuda", "__device_stub", "libcudart_static", "warpstub_"];
    let is_api =
        |prefix| frame.function.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_uppercase));
    frame.function == "??"
        || ["cu", "cuda"].into_iter().any(is_api)
        || PREFIXES.iter().any(|own| frame.function.starts_with(own))
}

/// The user's own frames of a Python stack, or all of them if there is none.
fn own_frames(all: Vec<Frame>) -> Vec<Frame> {
    let has_own = !all.iter().all(is_in_library);
    all.into_iter().filter(|frame| !has_own || !is_in_library(frame)).take(MOST_FRAMES).collect()
}

/// The Python stack in the text of a `GivenOrigin`.
pub(super) fn given_stack(text: &str) -> Vec<Frame> {
    let frame = |&[function, file, line]: &[&str; 3]| Frame {
        function: function.into(),
        file: Some(file.into()),
        line: line.parse().ok(),
        is_inlined: false,
    };
    own_frames(Vec::from_iter(text.split('\0')).as_chunks().0.iter().map(frame).collect())
}

impl OriginReader {
    pub fn python_stack(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Option<Vec<Frame>> {
        // The other threads run on, and a stack that changes while it is read spoils the whole reading.
        const TRIES: usize = 5;
        let reader = self.python.get_or_insert_with(|| python::Reader::new(thread.pid).ok().flatten()).as_mut()?;
        let mut stacks = (0..TRIES).find_map(|_| reader.stacks().ok())?;
        let registers = tracer.registers(thread.tid).ok()?;
        let pthread = self.pthread_ids.of(thread, &registers, tracer.memory(thread.pid).ok()?);
        stacks.remove(&(thread.tid as u64)).or_else(|| stacks.remove(&pthread?)).map(own_frames)
    }

    pub fn native_stack(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Option<Vec<Frame>> {
        // The library has compared only so many frames, and from a few calls further in.
        let mut left = NATIVE_FRAMES - 4;
        match &mut self.native {
            Some(stacks) => stacks.update(tid).ok()?,
            None => self.native = Stacks::new(tid).ok(),
        }
        let all = self.native.as_mut()?.of_thread(&tracer.registers(tid).ok()?, tracer.memory(pid).ok()?);
        let compared = all.into_iter().take_while(|frame| {
            left = left.saturating_sub(usize::from(!frame.is_inlined));
            left > 0
        });
        let own =
            compared.skip_while(is_on_way_to_driver).take_while(|frame| !frame.function.starts_with("__libc_start"));
        Some(own.filter(|frame| frame.function != "??").take(MOST_FRAMES).collect())
    }
}
