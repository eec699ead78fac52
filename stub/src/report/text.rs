//! A report for a terminal. The colours are taken out again on the way to anything else.

use anstyle::{AnsiColor, Style};

use super::model::Report;
use super::sections::sections;
use super::summary::{self, Section};
use super::tree::{self, Node};

const TITLE: Style = Style::new().bold();
const ALARM: Style = AnsiColor::Red.on_default().bold();
const LABEL: Style = AnsiColor::Cyan.on_default();
const MOST_BRANCHES: usize = 8;
/// Of the frames that a branch shares, these say where it parted and where it has got to.
const FRAMES_AT_EACH_END: usize = 3;

/// Names come from the debugged program, and must not act on the terminal.
pub fn harmless(text: &str) -> String {
    let is_direction = |character| matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |character: char| {
        if character.is_control() || is_direction(character) {
            character.escape_default().collect()
        } else {
            character.to_string()
        }
    };
    text.chars().map(shown).collect()
}

pub fn section_text(Section { title, is_alarming, rows }: &Section) -> String {
    let style = if *is_alarming { ALARM } else { TITLE };
    let rows = rows.iter().map(|(label, text)| format!("  {LABEL}{label:12}{LABEL:#}{}\n", harmless(text)));
    format!("{style}{}{style:#}\n{}", harmless(title), rows.collect::<String>())
}

fn branches_text(nodes: &[Node], numbering: &str, indent: &str) -> String {
    let mut text = String::new();
    for node in nodes.iter().take(MOST_BRANCHES) {
        text += &format!("{indent}{LABEL}{numbering} {}{LABEL:#}\n", node.members);
        let mut frames = node.frames.clone();
        if frames.len() > 2 * FRAMES_AT_EACH_END + 1 {
            let middle = FRAMES_AT_EACH_END..frames.len() - FRAMES_AT_EACH_END;
            frames.splice(middle.clone(), [format!("({})", summary::count(middle.len(), "frame"))]);
        }
        text.extend(frames.iter().map(|frame| format!("{indent}  {}\n", harmless(frame))));
        text += &branches_text(&node.children, numbering, &format!("{indent}    "));
    }
    text.extend((nodes.len() > MOST_BRANCHES).then(|| format!("{indent}and {} more\n", nodes.len() - MOST_BRANCHES)));
    text
}

pub fn render(report: &Report) -> String {
    let trees = if report.processes.len() > 1 { tree::trees(report) } else { Vec::new() };
    let sections = sections(report, tree::odd_one(report, &trees));
    let trees = trees.iter().map(|tree| {
        format!("{TITLE}{} stacks{TITLE:#}\n{}", tree.kind, branches_text(&tree.roots, tree.numbering, "  "))
    });
    let notes: String = report.notes.iter().map(|note| format!("{}\n", harmless(note))).collect();
    let notes = Some(notes).filter(|notes| !notes.is_empty());
    sections.iter().map(section_text).chain(trees).chain(notes).collect::<Vec<_>>().join("\n")
}
