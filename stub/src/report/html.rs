//! A report as one page, with no script and nothing to fetch.

use gpu_target::Dim3;
use gpu_target::findings::{Kernel, State};

use super::model::Report;
use super::summary::{self, Section, group_text, launch_text, name_of, state_text};
use super::text::harmless;
use super::tree::{self, Node};

const MOST_MAPPED_PROCESSES: usize = 8;

fn escaped(text: &str) -> String {
    protocol_ext::reply::xml_text(&harmless(text))
}

fn class_of(state: State) -> String {
    state_text(state).replace(' ', "-")
}

fn section_html(Section { title, is_alarming, rows }: &Section) -> String {
    let rows: String =
        rows.iter().map(|(label, text)| format!("<tr><th>{label}</th><td>{}</td></tr>\n", escaped(text))).collect();
    format!("<h2{}>{}</h2>\n<table>{rows}</table>\n", if *is_alarming { " class=alarm" } else { "" }, escaped(title))
}

fn branches_html(nodes: &[Node], numbering: &str) -> String {
    let branch = |node: &Node| {
        let frames: String = node.frames.iter().map(|frame| format!("<div>{}</div>", escaped(frame))).collect();
        format!(
            "<details open><summary>{numbering} {}</summary>{frames}{}</details>\n",
            node.members,
            branches_html(&node.children, numbering)
        )
    };
    nodes.iter().map(branch).collect()
}

/// A box for each block, with a square for each warp.
fn map_html(kernel: &Kernel) -> String {
    let legend = kernel.groups.iter().map(|group| {
        format!("<li><i class={}></i> {} {}</li>", class_of(group.state), group.count, escaped(&group_text(group)))
    });
    let blocks = kernel.blocks.iter().map(|block| {
        let warps = block.warps.iter().enumerate().map(|(rank, group)| {
            match group.and_then(|group| kernel.groups.get(group)) {
                Some(group) => format!(
                    "<i class={} title=\"warp {rank}: {}\"></i>",
                    class_of(group.state),
                    escaped(&group_text(group))
                ),
                None => format!("<i title=\"warp {rank}: exited\"></i>"),
            }
        });
        format!("<figure><figcaption>{}</figcaption>{}</figure>\n", Dim3::from(block.index), warps.collect::<String>())
    });
    format!(
        "<h3>{}</h3><ul>{}</ul>\n<div class=map>{}</div>\n",
        escaped(&launch_text(kernel)),
        legend.collect::<String>(),
        blocks.collect::<String>()
    )
}

pub fn render(report: &Report) -> String {
    let trees = tree::trees(report);
    let odd = tree::odd_one(report, &trees);
    let mut body: String = summary::sections(report, odd).iter().map(section_html).collect();
    body.extend(report.notes.iter().map(|note| format!("<p>{}</p>\n", escaped(note))));
    let others = report.processes.iter().filter(|&process| odd.is_none_or(|odd| !std::ptr::eq(odd, process)));
    let busy = odd
        .into_iter()
        .chain(others)
        .filter_map(|process| Some((process, process.gpu.as_ref().filter(|gpu| !gpu.kernels.is_empty())?)));
    for (process, gpu) in busy.take(MOST_MAPPED_PROCESSES) {
        body += &format!("<h2>Warps of {}</h2>\n", escaped(&name_of(process)));
        body.extend(gpu.kernels.iter().map(map_html));
    }
    body.extend(
        trees
            .iter()
            .map(|tree| format!("<h2>{} stacks</h2>\n{}", tree.kind, branches_html(&tree.roots, tree.numbering))),
    );
    format!("{}{body}</body>\n</html>\n", include_str!("page.html"))
}
