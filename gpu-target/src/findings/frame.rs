//! The frames of stacks.

use serde::{Deserialize, Serialize};

/// A frame of a GPU, native or Python stack. Stacks list the innermost first.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub is_inlined: bool,
}

impl Frame {
    /// The file's name without its folder, and the line, as in `train.py:10`.
    pub fn short_place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?.rsplit('/').next()?, self.line?))
    }

    /// Whether it is in the headers of CUDA or of Triton, and so not a line that the user wrote.
    pub fn is_in_toolkit(&self) -> bool {
        const NAMESPACES: [&str; 3] = ["cuda::", "cooperative_groups::", "nvcuda::"];
        const FOLDERS: [&str; 8] = [
            "-linux/include/",
            "/cuda/include/",
            "/bin/../include/",
            "/include/cccl/",
            "/include/crt/",
            "/include/cuda/",
            "-packages/nvidia/",
            "/triton/language/",
        ];
        const ENDINGS: [&str; 4] = ["_intrinsics.hpp", "_atomic_functions.hpp", "_rt.hpp", "/cuda_fp16.hpp"];
        let file = self.file.as_deref().unwrap_or_default();
        NAMESPACES.iter().any(|namespace| self.function.starts_with(namespace))
            || FOLDERS.iter().any(|folder| file.contains(folder))
            || ENDINGS.iter().any(|ending| file.ends_with(ending))
    }
}

/// A stack from its innermost line that the user wrote. It is the whole stack if there is no such line.
pub fn own_frames(frames: &[Frame]) -> &[Frame] {
    &frames[frames.iter().position(|frame| frame.line.is_some() && !frame.is_in_toolkit()).unwrap_or(0)..]
}
