//! What an expression needs of the thread that it looks at.

/// The thread that an expression looks at.
pub trait Machine {
    /// A register, by its number in the target description.
    fn register(&mut self, number: usize) -> Option<Vec<u8>>;
    /// Up to `length` bytes of memory.
    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>>;
    /// Takes the output of `printf`.
    fn print(&mut self, text: &[u8]);
}
