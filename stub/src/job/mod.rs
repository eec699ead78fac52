//! Parallel jobs: which process is which rank, and where a rank's stub can be reached.

mod environment;
pub mod rank_file;
pub mod ranks;
pub mod slurm;
