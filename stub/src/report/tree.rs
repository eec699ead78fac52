//! Many processes' stacks merged into trees, so that the one which differs stands out.

use std::collections::HashMap;

use gpu_target::findings::own_frames;
use serde::Serialize;

use super::model::{Process, Report};
use super::summary::{activity_text, launch_text, stack_text};

/// Deeper stacks are cut, since trees are walked by recursion.
const MAX_DEPTH: usize = 48;

/// Frames that some processes share, outermost first, and where they part.
#[derive(Debug, Default, Serialize)]
pub struct Node {
    pub frames: Vec<String>,
    /// The members' numbers, as ranges.
    pub members: String,
    /// The children with the fewest members come first.
    pub children: Vec<Node>,
    #[serde(skip)]
    pub indices: Vec<usize>,
}

#[derive(Debug, Serialize)]
pub struct Tree {
    pub kind: &'static str,
    /// What the members' numbers are: `ranks`, or else `processes` by id, or `dumps` in their order.
    pub numbering: &'static str,
    pub roots: Vec<Node>,
}

/// A process by its index, and one of its stacks.
type Path<'a> = (usize, &'a [String]);

fn gpu_paths(process: &Process) -> Vec<Vec<String>> {
    let Some(gpu) = &process.gpu else { return Vec::new() };
    let paths = gpu.kernels.iter().flat_map(|kernel| {
        kernel.groups.iter().map(|group| {
            let inside = [activity_text(group).into()].into_iter().chain(stack_text(own_frames(&group.frames)));
            inside.chain([launch_text(kernel)]).collect()
        })
    });
    paths.chain(gpu.kernels.is_empty().then(|| vec!["no kernel is running".into()])).collect()
}

fn grow(paths: &[Path], numbers: &[u32], depth: usize) -> Vec<Node> {
    let mut branches: HashMap<&String, Vec<Path>> = HashMap::new();
    for (index, (outermost, rest)) in paths.iter().filter_map(|&(index, path)| Some((index, path.split_last()?))) {
        branches.entry(outermost).or_default().push((index, rest));
    }
    let grow_one = |(first, mut paths): (&String, Vec<Path>)| {
        let mut frames = vec![first.clone()];
        while let Some(next) = paths[0].1.last().filter(|&next| paths.iter().all(|path| path.1.last() == Some(next))) {
            frames.push(next.clone());
            paths.iter_mut().for_each(|path| path.1 = &path.1[..path.1.len() - 1]);
        }
        let mut indices: Vec<usize> = paths.iter().map(|path| path.0).collect();
        indices.dedup();
        let members =
            gpu_target::ranges(indices.iter().map(|&index| numbers[index]).collect::<std::collections::BTreeSet<_>>());
        Node {
            frames,
            members,
            indices,
            children: if depth < MAX_DEPTH { grow(&paths, numbers, depth + 1) } else { Vec::new() },
        }
    };
    let mut nodes: Vec<Node> = branches.into_iter().map(grow_one).collect();
    nodes.sort_by(|one, other| {
        (one.indices.len(), &one.indices, &one.frames).cmp(&(other.indices.len(), &other.indices, &other.frames))
    });
    nodes
}

/// The trees of the main threads' Python and native stacks, and of all the warps.
pub fn trees(report: &Report) -> Vec<Tree> {
    let all = |number: fn(&Process) -> Option<u32>| report.processes.iter().map(number).collect::<Option<Vec<u32>>>();
    let ranks = all(|process| process.rank).map(|numbers| ("ranks", numbers));
    let pids = || all(|process| process.pid?.try_into().ok()).map(|numbers| ("processes", numbers));
    let (numbering, numbers) = ranks.or_else(pids).unwrap_or(("dumps", (0..report.processes.len() as u32).collect()));
    type Stacks = fn(&Process) -> Vec<Vec<String>>;
    let kinds: [(&str, Stacks); 3] = [
        ("Python", |process| Vec::from_iter(process.threads.first().map(|main| stack_text(&main.python)))),
        ("GPU", gpu_paths),
        ("Native", |process| Vec::from_iter(process.threads.first().map(|main| stack_text(&main.native)))),
    ];
    let trees = kinds.into_iter().map(|(kind, stacks_of)| {
        let stacks: Vec<Vec<Vec<String>>> = report.processes.iter().map(stacks_of).collect();
        let paths =
            stacks.iter().enumerate().flat_map(|(index, own)| own.iter().map(move |path| (index, path.as_slice())));
        Tree { kind, numbering, roots: grow(&paths.collect::<Vec<_>>(), &numbers, 0) }
    });
    trees.filter(|tree| !tree.roots.is_empty()).collect()
}

/// A process of the smallest branch at the first parting, or else the first of all.
pub fn odd_one<'a>(report: &'a Report, trees: &[Tree]) -> Option<&'a Process> {
    fn parting(nodes: &[Node], among: usize) -> Option<usize> {
        let fewer = nodes.first().filter(|node| node.indices.len() < among).map(|node| node.indices[0]);
        fewer.or_else(|| nodes.iter().find_map(|node| parting(&node.children, among)))
    }
    report.processes.get(trees.iter().find_map(|tree| parting(&tree.roots, report.processes.len())).unwrap_or(0))
}
