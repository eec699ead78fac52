//! The place in a Python program from which a kernel was launched, as the library in the program has written it down.

use cuda_code::names;
use gpu_target::findings::Frame;

use super::stacks::is_in_library;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// The node of PyTorch's backward pass that the thread was executing, under PyTorch's own name for it.
    pub node: Option<String>,
    /// The innermost is first.
    pub frames: Vec<Frame>,
}

fn node_name(class: &str, frames: &[Frame]) -> String {
    let class = names::demangle(&format!("_Z{class}"));
    let name = class.trim_start_matches("torch::autograd::").trim_start_matches("generated::");
    // All nodes that are written in Python have one class, and PyTorch names each after its `Function`.
    let inside = frames.split(|frame| frame.function.starts_with("BackwardCFunction.")).next().unwrap_or(frames);
    let mut functions = inside.iter().rev().filter_map(|frame| frame.function.strip_suffix(".backward"));
    match functions.next().and_then(|path| path.rsplit('.').next()) {
        Some(function) if name == "PyNode" => format!("{function}Backward"),
        _ => name.into(),
    }
}

impl Origin {
    /// Reads the text of a `PythonOrigin`.
    pub fn parse(text: &str) -> Self {
        let (class, fields) = text.split_once('\0').unwrap_or((text, ""));
        let frame = |&[function, file, line]: &[&str; 3]| Frame {
            function: function.into(),
            file: Some(file.into()),
            line: line.parse().ok(),
            is_inlined: false,
        };
        let frames = Vec::from_iter(Vec::from_iter(fields.split('\0')).as_chunks().0.iter().map(frame));
        Self { node: (!class.is_empty()).then(|| node_name(class, &frames)), frames }
    }

    /// The user's own frames, or all of them if there is none.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        let has_own = !self.frames.iter().all(is_in_library);
        self.frames.iter().filter(move |frame| !has_own || !is_in_library(frame))
    }
}
