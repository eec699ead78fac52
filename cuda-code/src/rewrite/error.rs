//! Why an image cannot be rewritten or restored.

/// The result of rewriting or restoring an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in the image as a whole.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is not a cubin.
    #[error(transparent)]
    Cubin(#[from] crate::error::Error),
    /// Its parts lie in the file in a way that no compiler is known to produce.
    #[error("its layout is not understood: {0}")]
    Layout(&'static str),
    /// The record of the changes is cut short, contradicts itself, or does not fit the image.
    #[error("the record of how it was rewritten is damaged: {0}")]
    DamagedMap(&'static str),
    /// The record of the changes has a format that this version cannot read.
    #[error("it was rewritten by another version of warpstub, whose record has format {0}")]
    MapVersion(u32),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Cubin(error.into())
    }
}

/// A reason to leave sound code as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The encodings of this architecture are not known.
    #[error("the instructions of sm_{0} are not known")]
    Architecture(u32),
    /// See [`SecondForm`](super::SecondForm).
    #[error("it carries a second form of its code, which the driver may compile again")]
    SecondForm,
    /// The linker would renumber the sections that the record of the changes names.
    #[error("it has not been linked yet")]
    NotLinked,
    /// Restore the image first, and make all the changes at once.
    #[error("it has been rewritten already")]
    AlreadyRewritten,
    /// The offset is not that of an instruction in a code section.
    #[error("it has no instruction at offset {0:#x}")]
    NoInstruction(u64),
    /// The instruction uses its own address in a way that cannot be corrected.
    #[error("the instruction at offset {0:#x} depends on its own address")]
    FixedAddress(u64),
    /// The instruction is part of a sequence that warps or lanes must run together.
    #[error("the instruction at offset {0:#x} is part of a sequence that must stay whole")]
    InSequence(u64),
}
