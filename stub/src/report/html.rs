//! A report as one page, with no script and nothing to fetch. The templates escape every text.

use askama::Template;
use gpu_target::Dim3;
use gpu_target::findings::{Block, Group, Kernel};

use super::model::Report;
use super::sections::sections;
use super::summary::{self, Section};
use super::tree::{self, Node, Tree};

const MOST_MAPPED_PROCESSES: usize = 8;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    sections: Vec<Section>,
    notes: &'a [String],
    /// The processes whose warps are drawn, with a box for each block and a square for each warp.
    maps: Vec<(String, &'a [Kernel])>,
    trees: &'a [Tree],
}

#[derive(Template)]
#[template(path = "branches.html")]
struct Branches<'a> {
    nodes: &'a [Node],
    numbering: &'a str,
}

impl<'a> Branches<'a> {
    fn new(nodes: &'a [Node], numbering: &'a str) -> Self {
        Self { nodes, numbering }
    }
}

mod filters {
    #[askama::filter_fn]
    pub fn harmless(text: impl std::fmt::Display, _: &dyn askama::Values) -> askama::Result<String> {
        Ok(crate::report::text::harmless(&text.to_string()))
    }
}

fn class_of(group: &Group) -> String {
    summary::state_text(group.state).replace(' ', "-")
}

fn index_of(block: &Block) -> Dim3 {
    block.index.into()
}

/// The group of each of a block's warps. A warp that has exited has none.
fn warps_of<'a>(kernel: &'a Kernel, block: &Block) -> Vec<Option<&'a Group>> {
    block.warps.iter().map(|group| kernel.groups.get((*group)?)).collect()
}

pub fn render(report: &Report) -> askama::Result<String> {
    let trees = tree::trees(report);
    let odd = tree::odd_one(report, &trees);
    let others = report.processes.iter().filter(|&process| odd.is_none_or(|odd| !std::ptr::eq(odd, process)));
    let busy = odd.into_iter().chain(others).filter_map(|process| {
        let kernels = process.gpu.as_ref()?.kernels.as_slice();
        (!kernels.is_empty()).then(|| (summary::name_of(process), kernels))
    });
    let maps = busy.take(MOST_MAPPED_PROCESSES).collect();
    Page { sections: sections(report, odd), notes: &report.notes, maps, trees: &trees }.render()
}
