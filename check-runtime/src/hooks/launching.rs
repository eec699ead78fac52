//! The hooks that see each launch. With checks, they give it its added parameter, and hide that from the program.

use check_layout::question::Hook;
use check_layout::ring::fingerprint;

use super::hook::{hooks, stream_handle};
use crate::foreign::driver::{self, Handle, INVALID_VALUE, OUT_OF_RESOURCES, Status};
use crate::kernels::{self, Kernel};
use crate::launches::{self, Launch};
use crate::{ring, settings};

/// A list of pointers: to each parameter, or in pairs the keys and values of `extra`.
type List = *const usize;

const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// `CUlaunchConfig`, as far as it is read.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    stream: Handle,
}

/// `CUDA_KERNEL_NODE_PARAMS`. Its first version lacks the last two fields.
#[repr(C)]
#[derive(Clone, Copy)]
struct Node {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    parameters: List,
    extra: List,
    kernel: Handle,
    context: Handle,
}

/// `CUgraphNodeParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct AnyNode {
    kind: [u32; 4],
    node: Node,
    rest: [u64; 21],
}

/// The bytes of the program's own parameters. Returns `None` for a call that the driver is going to refuse.
///
/// # Safety
/// The lists must be as a launch of this kernel needs them.
unsafe fn own_arguments(kernel: &Kernel, parameters: List, extra: List) -> Option<Vec<u8>> {
    let mut bytes = vec![0; kernel.parameters.last().map_or(0, |(offset, size)| offset + size) as usize];
    // SAFETY: The caller vouches for the lists, and so for the memory that they point to.
    unsafe {
        let memory =
            |address: usize, size| (address != 0).then(|| std::slice::from_raw_parts(address as *const u8, size));
        match (parameters.is_null(), extra.is_null()) {
            _ if bytes.is_empty() => {}
            (false, true) => {
                for (index, &(offset, size)) in kernel.parameters.iter().enumerate() {
                    let value = memory(*parameters.add(index), size as usize)?;
                    bytes.get_mut(offset as usize..)?.get_mut(..value.len())?.copy_from_slice(value);
                }
            }
            (true, false) => {
                let pairs = (0..).map(|index| extra.add(2 * index)).take_while(|&pair| *pair != 0);
                let value = |key| pairs.clone().find(|&pair| *pair == key).map(|pair| *pair.add(1));
                let size = (value(BUFFER_SIZE)? as *const usize).as_ref()?.min(&bytes.len()).to_owned();
                bytes[..size].copy_from_slice(memory(value(BUFFER_POINTER)?, size)?);
            }
            _ => return None,
        }
    }
    Some(bytes)
}

/// Calls `start` with the two lists that the kernel needs now.
///
/// # Safety
/// The lists must be as a launch of the kernel needed them before it was rewritten.
unsafe fn launch(
    handle: Handle,
    launch: Launch,
    [parameters, extra]: [List; 2],
    start: impl FnOnce(List, List) -> Status,
) -> Status {
    if settings::get().keeps_ring != 0 {
        if let Some(kernel) = kernels::find(handle)
            // SAFETY: The caller vouches for the lists.
            && let Some(arguments) = unsafe { own_arguments(&kernel, parameters, extra) }
        {
            let own =
                kernel.parameters.iter().filter_map(|&(at, size)| arguments.get(at as usize..(at + size) as usize));
            ring::note_launch(fingerprint(kernel.name_hash, launch.block, own), launch.stream);
        }
        return start(parameters, extra);
    }
    launches::count();
    let Some(kernel) = kernels::find(handle).filter(|kernel| kernel.added.is_some()) else {
        return start(parameters, extra);
    };
    // SAFETY: The caller vouches for the lists.
    let Some(arguments) = (unsafe { own_arguments(&kernel, parameters, extra) }) else { return INVALID_VALUE };
    let status = launches::with_parameter(&kernel, launch, &arguments, |added| {
        let own = kernel.parameters.iter().map(|&(offset, _)| arguments.as_ptr() as usize + offset as usize);
        let all = Vec::from_iter(own.chain([added.as_ptr() as usize]));
        start(all.as_ptr(), std::ptr::null())
    });
    // A library may go on with another kernel and say nothing.
    if status == OUT_OF_RESOURCES {
        kernel.note_gap("a launch failed for lack of resources; see whether it does so without the checks too");
    }
    status
}

/// # Safety
/// The node must be null, or valid for `size` bytes, with lists as for a launch.
unsafe fn add_node(node: *const Node, size: usize, start: impl FnOnce(*const Node) -> Status) -> Status {
    if node.is_null() {
        return start(node);
    }
    // SAFETY: Zeros are a valid node, and the caller vouches for the rest.
    unsafe {
        let mut copy: Node = std::mem::zeroed();
        node.cast::<u8>().copy_to((&raw mut copy).cast(), size);
        let Node { function, grid, block, dynamic_shared, kernel, context, .. } = copy;
        let (handle, context) = if function == 0 { (kernel, context) } else { (function, 0) };
        driver::in_context(context, || {
            launch(
                handle,
                Launch { grid, block, dynamic_shared, stream: None },
                [copy.parameters, copy.extra],
                |parameters, extra| start(&Node { parameters, extra, ..copy }),
            )
        })
    }
}

/// # Safety
/// As for [`add_node`].
unsafe fn add_any_node(any: *const AnyNode, start: impl FnOnce(*const AnyNode) -> Status) -> Status {
    const KERNEL: u32 = 0;
    // SAFETY: The caller vouches for the node.
    unsafe {
        match any.as_ref().filter(|any| any.kind[0] == KERNEL) {
            Some(any) => add_node(&any.node, size_of::<Node>(), |node| start(&AnyNode { node: *node, ..*any })),
            None => start(any),
        }
    }
}

fn of_launches() -> Vec<Hook> {
    let plain = hooks!(["cuLaunchKernel", "cuLaunchKernel_ptsz"], |original,
                                                                   is_per_thread,
                                                                   function: Handle,
                                                                   x: u32,
                                                                   y: u32,
                                                                   z: u32,
                                                                   width: u32,
                                                                   height: u32,
                                                                   depth: u32,
                                                                   dynamic_shared: u32,
                                                                   stream: Handle,
                                                                   parameters: List,
                                                                   extra: List|
     -> Status {
        let own_stream = Some(stream_handle(stream, is_per_thread));
        let shape = Launch { grid: [x, y, z], block: [width, height, depth], dynamic_shared, stream: own_stream };
        launch(function, shape, [parameters, extra], |parameters, extra| {
            original(function, x, y, z, width, height, depth, dynamic_shared, stream, parameters, extra)
        })
    });
    let cooperative = hooks!(["cuLaunchCooperativeKernel", "cuLaunchCooperativeKernel_ptsz"], |original,
                                                                                               is_per_thread,
                                                                                               function: Handle,
                                                                                               x: u32,
                                                                                               y: u32,
                                                                                               z: u32,
                                                                                               width: u32,
                                                                                               height: u32,
                                                                                               depth: u32,
                                                                                               dynamic_shared: u32,
                                                                                               stream: Handle,
                                                                                               parameters: List|
     -> Status {
        let own_stream = Some(stream_handle(stream, is_per_thread));
        let shape = Launch { grid: [x, y, z], block: [width, height, depth], dynamic_shared, stream: own_stream };
        launch(function, shape, [parameters, std::ptr::null()], |parameters, _| {
            original(function, x, y, z, width, height, depth, dynamic_shared, stream, parameters)
        })
    });
    let configured = hooks!(["cuLaunchKernelEx", "cuLaunchKernelEx_ptsz"], |original,
                                                                            is_per_thread,
                                                                            config: *const Config,
                                                                            function: Handle,
                                                                            parameters: List,
                                                                            extra: List|
     -> Status {
        let start = |parameters, extra| original(config, function, parameters, extra);
        let Some(&Config { grid, block, dynamic_shared, stream }) = config.as_ref() else {
            return start(parameters, extra);
        };
        let stream = Some(stream_handle(stream, is_per_thread));
        launch(function, Launch { grid, block, dynamic_shared, stream }, [parameters, extra], start)
    });
    [plain, cooperative, configured].concat()
}

fn of_graphs() -> Vec<Hook> {
    const OLD: usize = std::mem::offset_of!(Node, kernel);
    const NEW: usize = size_of::<Node>();
    // The arguments before the node's description are handles, pointers and counts.
    macro_rules! setting {
        ($name:expr, $size:expr, $($other:ident),+) => {
            hooks!([$name], |original, _ $(, $other: usize)+, node: *const Node| -> Status {
                add_node(node, $size, |node| original($($other,)+ node))
            })
        };
        ($name:expr; $($other:ident),+) => {
            hooks!([$name], |original, _ $(, $other: usize)+, node: *const AnyNode| -> Status {
                add_any_node(node, |node| original($($other,)+ node))
            })
        };
    }
    let all = [
        setting!("cuGraphAddKernelNode", OLD, made, graph, earlier, count),
        setting!("cuGraphAddKernelNode_v2", NEW, made, graph, earlier, count),
        setting!("cuGraphKernelNodeSetParams", OLD, handle),
        setting!("cuGraphKernelNodeSetParams_v2", NEW, handle),
        setting!("cuGraphExecKernelNodeSetParams", OLD, graph, handle),
        setting!("cuGraphExecKernelNodeSetParams_v2", NEW, graph, handle),
        setting!("cuGraphAddNode"; made, graph, earlier, count),
        setting!("cuGraphAddNode_v2"; made, graph, earlier, edges, count),
        setting!("cuGraphNodeSetParams"; handle),
        setting!("cuGraphExecNodeSetParams"; graph, handle),
    ];
    all.concat()
}

pub(super) fn hiding() -> Vec<Hook> {
    let describing = hooks!(["cuFuncGetParamInfo", "cuKernelGetParamInfo"], |original,
                                                                             _,
                                                                             handle: Handle,
                                                                             index: usize,
                                                                             offset: usize,
                                                                             size: usize|
     -> Status {
        let is_added = driver::describe(handle).is_some_and(|mut function| {
            kernels::split_off_added(&mut function.parameters).is_some() && index == function.parameters.len()
        });
        if is_added { INVALID_VALUE } else { original(handle, index, offset, size) }
    });
    let limiting = hooks!(["cuCtxSetLimit"], |original, _, limit: u32, value: usize| -> Status {
        const STACK_SIZE: u32 = 0;
        // The checks keep registers on the stack, and count on the default size.
        original(limit, if limit == STACK_SIZE { value.max(1024) } else { value })
    });
    [&describing[..], &limiting].concat()
}

pub(super) fn watching() -> Vec<Hook> {
    let unloading = hooks!(["cuModuleUnload", "cuLibraryUnload"], |original, _, handle: Handle| -> Status {
        kernels::forget_all();
        original(handle)
    });
    [&of_launches()[..], &of_graphs(), &unloading].concat()
}
