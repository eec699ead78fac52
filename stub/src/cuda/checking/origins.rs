//! Reads the call stacks from which a program launches and allocates.

use check_layout::question::NATIVE_FRAMES;
use gpu_target::findings::Frame;
use protocol_ext::thread_id::ThreadId;

use crate::host::Tracer;
use crate::python::Origin;
use crate::stacks::Stacks;

/// The outer frames say little, and there can be thousands of origins.
const MOST_FRAMES: usize = 8;

#[derive(Default)]
pub(super) struct OriginReader {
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

/// The user's own frames in the text of a `PythonOrigin`, after the autograd node if there is one.
pub(super) fn python_frames(text: &str) -> Vec<Frame> {
    let origin = Origin::parse(text);
    let node = origin.node.clone().map(|function| Frame { function, file: None, line: None, is_inlined: false });
    node.into_iter().chain(origin.own_frames().cloned()).take(MOST_FRAMES).collect()
}

impl OriginReader {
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
