//! The XML documents that clients read.

use anyhow::Result;
use serde::Serialize;

/// Writes a document whose root element has the name of the type.
pub fn document(root: &impl Serialize) -> Result<String> {
    Ok(quick_xml::se::to_string(root)?)
}

/// Replaces the control characters, which XML has no way to write.
pub fn writable(text: &str) -> String {
    text.replace(|character| character < ' ', "?")
}
