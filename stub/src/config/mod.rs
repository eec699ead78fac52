//! What the user can choose, as plain types.

pub mod endpoint;
pub mod options;
pub mod preferences;
