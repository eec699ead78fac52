//! Names the tensors that a kernel was given, and the element that it failed on.

use gpu_target::findings::{Fault, RawLaunch};

use super::model::{Process, Tensor};
use crate::python::HeldTensor;

fn address_in(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// Every word among the arguments, with the name of the one that it is in.
fn words(launch: &RawLaunch) -> impl Iterator<Item = (&String, u64)> {
    let all = launch.parameters.iter();
    all.flat_map(|(name, bytes)| bytes.as_chunks().0.iter().map(move |&word| (name, u64::from_le_bytes(word))))
}

/// The address of the bad value or of the bad access, and a pointer into the tensor that it belongs to.
fn culprit(fault: &Fault) -> Option<(u64, u64)> {
    if let Some(value) = &fault.bad_value {
        return address_in(&value.address).map(|address| (address, address));
    }
    let access = fault.access.as_ref().filter(|access| access.space != "shared")?;
    let address = address_in(&access.address)?;
    Some((address, address.wrapping_sub(access.nearest.as_ref()?.offset.cast_unsigned())))
}

/// `is_older` says whether a tensor's block was the same at the launch, if that is known.
pub(super) fn add_tensors(
    process: &mut Process,
    held: Vec<HeldTensor>,
    is_older: impl Fn(u64) -> Option<bool>,
) -> Option<()> {
    // The allocator hands a block out again as soon as its tensor is gone, while kernels that use it may still be queued.
    let held = Vec::from_iter(held.iter().filter(|tensor| is_older(tensor.storage) != Some(false)));
    let tensor_at =
        |pointer| held.iter().filter(|tensor| tensor.contains(pointer)).min_by_key(|tensor| tensor.start != pointer);
    let fault = process.gpu.as_ref()?.fault.as_ref();
    let (culprit, value_size) = (fault.and_then(culprit), fault.and_then(|fault| Some(fault.bad_value.as_ref()?.size)));
    let mut tensors: Vec<Tensor> = Vec::new();
    for (argument, pointer) in words(process.main_kernel()?.raw.as_ref()?) {
        let Some(tensor) = tensor_at(pointer) else { continue };
        let is_culprit = |&(_, inside): &(u64, u64)| match value_size {
            Some(size) => tensor.contains(inside) && tensor.element_size == u64::from(size),
            None => inside == pointer,
        };
        let is_first = tensors.iter().all(|earlier| earlier.index.is_none());
        let index = culprit.filter(|_| is_first).filter(is_culprit).and_then(|(address, _)| tensor.index_of(address));
        if index.is_some() || tensors.iter().all(|known| (&known.argument, &known.name) != (argument, &tensor.name)) {
            tensors.push(Tensor {
                argument: argument.clone(),
                name: tensor.name.clone(),
                dtype: tensor.dtype.into(),
                shape: tensor.shape.clone(),
                address: format!("{:#x}", tensor.start),
                index: index.and_then(|index| index.into_iter().map(|part| part.try_into().ok()).collect()),
                is_certain: is_older(tensor.storage).is_some(),
            });
        }
    }
    process.tensors = tensors;
    Some(())
}

/// The element that the kernel failed on, such as `x[3, 7]`.
pub(super) fn element_text(tensors: &[Tensor]) -> Option<String> {
    tensors.iter().find_map(|tensor| Some(format!("{}{:?}", tensor.name, tensor.index.as_ref()?)))
}

pub(super) fn tensor_lines(tensors: &[Tensor], most: usize) -> Vec<String> {
    const DOUBT: &str = "(as Python holds them now; at the launch, the memory may have been another tensor's)";
    let line = |Tensor { argument, name, dtype, shape, .. }: &Tensor| format!("{argument}: {name}, {dtype} {shape:?}");
    let more = (tensors.len() > most).then(|| format!("and {} more", tensors.len() - most));
    let doubt = tensors.iter().any(|tensor| !tensor.is_certain).then(|| DOUBT.into());
    tensors.iter().take(most).map(line).chain(more).chain(doubt).collect()
}
