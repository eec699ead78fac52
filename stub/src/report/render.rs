//! A report in each of its forms.

use anyhow::Result;

use super::model::{Process, Report};
use super::python_frames::{MAY_BE_LATER, tracebacks};
use super::{html, summary, text, tree};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The text has colours, which must be taken out on the way to anything but a terminal.
    Text,
    Json,
    Html,
}

pub fn render(report: &Report, format: Format) -> Result<String> {
    Ok(match format {
        Format::Text => text::render(report),
        Format::Html => html::render(report)?,
        Format::Json => {
            let mut json = serde_json::to_value(report)?;
            json["trees"] = serde_json::to_value(tree::trees(report))?;
            format!("{json}\n")
        }
    })
}

/// One process's section of a report, as plain text.
pub fn describe_process(process: &Process) -> String {
    anstream::adapter::strip_str(&text::section_text(&summary::describe_process(process))).to_string()
}

/// The Python stacks of a process, as plain text.
pub fn describe_python(process: &Process) -> String {
    match tracebacks(&process.threads) {
        none if none.is_empty() => {
            format!("warpstub: {}\n", process.problems.first().map_or("no thread runs Python", String::as_str))
        }
        all => {
            all.lines().map(|line| text::harmless(line) + "\n").chain([format!("Note: {MAY_BE_LATER}.\n")]).collect()
        }
    }
}
