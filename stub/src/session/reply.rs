//! What a request's handler returns.

use anyhow::Result;

/// A reply's payload. It is `None` when the reply comes later, as a stop, or never.
pub(super) type Reply = Option<Vec<u8>>;

pub(super) fn text(payload: impl Into<Vec<u8>>) -> Result<Reply> {
    Ok(Some(payload.into()))
}

pub(super) fn ok() -> Result<Reply> {
    text("OK")
}

pub(super) fn unsupported() -> Result<Reply> {
    text("")
}
