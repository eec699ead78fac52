//! How the stub starts the library in the program, and what the library then asks of it.

/// The library's function that takes the address of a [`Start`], and returns 0 or one of the failures.
pub const START_FUNCTION: &str = "warpstub_start";
/// The library's function that takes the address of a [`Question`]. It is empty, and the stub has a hook on it.
pub const ASK_FUNCTION: &str = "warpstub_ask";

/// The driver lacks a function that the library calls.
pub const OLD_DRIVER: u32 = 1;
/// The file for the log cannot be made.
pub const NO_LOG: u32 = 2;

/// The stub fills in the choices, and the library the rest.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Start {
    /// This many launches go unchecked first.
    pub skipped_launches: u64,
    /// This is 1 if a finding does not stop its kernel.
    pub keeps_going: u64,
    /// This is 1 if allocations are padded, so that a pointer to the end of one is not also the start of another.
    pub checks_bounds: u64,
    /// This is 1 if the state needs its makers.
    pub checks_nan: u64,
    /// This is 1 if nothing is checked, and the library only keeps a ring of launches. It then asks no questions.
    pub keeps_ring: u64,
    /// The descriptor of the file that holds the log, or else the address of the ring.
    pub output: u64,
    /// The address of the library's list of [`Hook`]s.
    pub hooks: u64,
    /// The length of that list.
    pub hook_count: u64,
}

/// A function that is to be called in place of another.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Hook {
    /// The address of the other function's name.
    pub name: u64,
    /// The length of that name.
    pub name_length: u64,
    /// The address of the replacement.
    pub replacement: u64,
    /// The address at which the replacement expects the address of the other function.
    pub original: u64,
}

/// The name of the hook for the virtual function by which PyTorch allocates a tensor's memory.
pub const TORCH_ALLOCATE: &str = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
/// The name of the hook for the function to which PyTorch's allocator reports each block that it gives or takes.
pub const TORCH_REPORT: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";

/// What the library wants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// The stub is to note the thread's native stack as the origin `number`.
    NativeOrigin,
    /// The text is the origin `number`. Its fields have zeros between them. The first is the mangled class of the autograd
    /// node that the thread is executing, if there is one. Each frame's function, file and line follow, innermost first.
    PythonOrigin,
    /// The stub is to write the plan of the kernel whose name is the text, and whose added parameter has the size
    /// `number`. That is 0 if it has none.
    Plan,
    /// The text is the name of a kernel, a zero, and a reason why one of its launches is not checked in full.
    Gap,
}

/// One question. If the stub has gone, it gets no answer.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Question {
    /// Its [`Topic`].
    pub topic: u64,
    /// See [`Topic`].
    pub number: u64,
    /// The address of a text.
    pub text: u64,
    /// The length of that text, in bytes.
    pub text_length: u64,
    /// The address of room for [`MOST_ANSWER_WORDS`] words.
    pub answer: u64,
    /// The stub sets this to the number of words that it has written.
    pub answer_length: u64,
}

/// No plan is longer than this.
pub const MOST_ANSWER_WORDS: usize = 4096;

/// Two native stacks are one origin if they agree in this many frames. That reaches past the driver and the runtime.
pub const NATIVE_FRAMES: usize = 24;
