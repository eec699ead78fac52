//! The uses of the rewriter, one to a file.

pub(super) mod exit;
