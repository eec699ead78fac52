//! The PyTorch tensors that a program's frames hold, read from its memory.

use std::collections::{HashMap, HashSet, VecDeque};

use check_layout::python::{TYPE, Words};

use super::objects::{Link, Objects};

/// The search goes outward from the variables, and ends after this many objects.
const MOST_OBJECTS: usize = 200_000;
/// An `nn.Module` keeps its parts in these dictionaries, and shows them as attributes.
const MODULE_PARTS: [&str; 3] = ["._modules", "._parameters", "._buffers"];

/// A dtype's name and size, by its number in `c10::ScalarType`.
fn dtype(number: u16) -> Option<(&'static str, u64)> {
    Some(match number {
        0 => ("uint8", 1),
        1 => ("int8", 1),
        2 => ("int16", 2),
        3 => ("int32", 4),
        4 => ("int64", 8),
        5 => ("float16", 2),
        6 => ("float32", 4),
        7 => ("float64", 8),
        8 => ("complex32", 4),
        9 => ("complex64", 8),
        10 => ("complex128", 16),
        11 => ("bool", 1),
        15 => ("bfloat16", 2),
        23 => ("float8_e5m2", 1),
        24 => ("float8_e4m3fn", 1),
        27 => ("uint16", 2),
        28 => ("uint32", 4),
        29 => ("uint64", 8),
        _ => return None,
    })
}

/// A tensor that has elements.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldTensor {
    /// The shortest expression that leads to it from a variable.
    pub name: String,
    pub dtype: &'static str,
    pub element_size: u64,
    pub shape: Vec<u64>,
    /// They count elements.
    pub strides: Vec<u64>,
    /// The address of its first element.
    pub start: u64,
    /// The address of the block that it lies in.
    pub storage: u64,
}

impl HeldTensor {
    fn read(objects: &Objects, object: u64, name: String) -> Option<Self> {
        const STORAGE: u64 = 16;
        const MOST_INLINE: u64 = 5;
        // Releases differ in where the object keeps its `TensorImpl`, and where that points back. The rest follows there.
        let (inner, sizes) = [16, 24].into_iter().find_map(|offset| {
            let inner = objects.field(object, offset)?;
            let is_back = |&back: &u64| objects.field(inner, back).is_some_and(|pointer| pointer & !1 == object);
            Some((inner, inner + (24..80).step_by(8).find(is_back)? + 8))
        })?;
        let word = |index: u64| objects.field(sizes, 8 * index);
        let rank = word(0).filter(|&rank| rank <= 64)?;
        let (list, gap) = if rank <= MOST_INLINE { (sizes + 8, MOST_INLINE) } else { (word(1)?, rank) };
        let numbers =
            |first| (first..first + rank).map(|index| objects.field(list, 8 * index)).collect::<Option<Vec<_>>>();
        let (shape, strides, (dtype, element_size)) = (numbers(0)?, numbers(gap)?, dtype(word(13)? as u16)?);
        // The count of elements confirms the layout.
        let count = shape.iter().try_fold(1, |count: u64, &size| count.checked_mul(size))?;
        word(12).filter(|&stored| stored == count && count > 0)?;
        let storage = objects.field(objects.field(inner, STORAGE)?, 16).filter(|&address| address != 0)?;
        let start = storage.checked_add(word(11)?.checked_mul(element_size)?)?;
        Some(Self { name, dtype, element_size, shape, strides, start, storage })
    }

    /// The dimensions that have several distinct elements, with the largest stride first.
    fn dimensions(&self) -> Vec<usize> {
        let mut all = Vec::from_iter((0..self.shape.len()).filter(|&own| self.shape[own] > 1 && self.strides[own] > 0));
        all.sort_by_key(|&own| std::cmp::Reverse(self.strides[own]));
        all
    }

    /// The index that an address would have. Outside the tensor, its outermost part lies outside the shape.
    pub fn index_of(&self, address: u64) -> Option<Vec<i128>> {
        let (mut rest, mut index) = (i128::from(address) - i128::from(self.start), vec![0; self.shape.len()]);
        for (position, own) in self.dimensions().into_iter().enumerate() {
            let step = i128::from(self.strides[own]).checked_mul(self.element_size.into())?;
            (index[own], rest) = (rest.div_euclid(step), rest.rem_euclid(step));
            if position > 0 && index[own] >= self.shape[own].into() {
                return None;
            }
        }
        (rest == 0).then_some(index)
    }

    pub fn has_index(&self, index: &[i128]) -> bool {
        index.iter().zip(&self.shape).all(|(part, &size)| (0..size.into()).contains(part))
    }

    /// Whether one of its elements starts at an address.
    pub fn contains(&self, address: u64) -> bool {
        self.index_of(address).is_some_and(|index| self.has_index(&index))
    }
}

fn name_of_member(holder: &str, link: &Link) -> String {
    let module = MODULE_PARTS.iter().find_map(|part| holder.strip_suffix(part));
    match (link, module) {
        (Link::Key(key), Some(module)) if key.parse::<u32>().is_ok() => format!("{module}[{key}]"),
        (Link::Key(key), Some(module)) => format!("{module}.{key}"),
        (Link::Key(key), None) => format!("{holder}[{key:?}]"),
        (Link::Attribute(attribute), _) => format!("{holder}.{attribute}"),
        (Link::Index(index), _) => format!("{holder}[{index}]"),
    }
}

/// The tensors that can be reached from the variables of the user's frames, the nearest first. The process must be stopped.
pub fn held_tensors(pid: i32) -> Vec<HeldTensor> {
    let Some(objects) = Objects::of(pid) else { return Vec::new() };
    let mut waiting = VecDeque::from_iter(objects.variables().into_iter().filter(|(name, _)| !name.starts_with("__")));
    let (mut seen, mut is_tensor, mut tensors) = (HashSet::new(), HashMap::new(), Vec::new());
    while let Some((name, object)) = waiting.pop_front() {
        let Some(class) = objects.field(object, TYPE).filter(|_| seen.insert(object)) else { continue };
        let is_tensor_class =
            || objects.ancestry(class).any(|name| name.starts_with("torch.") && name.ends_with("TensorBase"));
        if *is_tensor.entry(class).or_insert_with(is_tensor_class) {
            tensors.extend(HeldTensor::read(&objects, object, name));
        } else if seen.len() + waiting.len() < MOST_OBJECTS {
            for (link, member) in objects.members(object) {
                let member = (name_of_member(&name, &link), member);
                // These add nothing to a name's length, so `net.head.weight` is found before an optimiser's list has it.
                let is_hidden = MODULE_PARTS.iter().any(|part| member.0.ends_with(part));
                if is_hidden { waiting.push_front(member) } else { waiting.push_back(member) }
            }
        }
    }
    tensors
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(shape: &[u64], strides: &[u64]) -> HeldTensor {
        let (name, shape, strides) = (String::new(), shape.into(), strides.into());
        HeldTensor { name, dtype: "float32", element_size: 4, shape, strides, start: 4096, storage: 4096 }
    }

    #[test]
    fn an_address_becomes_an_index() {
        let at = |element: i64| 4096_u64.wrapping_add_signed(4 * element);
        assert_eq!(floats(&[8, 32], &[32, 1]).index_of(at(103)), Some(vec![3, 7]));
        assert_eq!(floats(&[32, 8], &[1, 32]).index_of(at(103)), Some(vec![7, 3]));
        assert_eq!(floats(&[5, 1, 32], &[0, 9, 1]).index_of(at(7)), Some(vec![0, 0, 7]));
        assert_eq!(floats(&[8, 32], &[32, 1]).index_of(at(256)), Some(vec![8, 0]));
        assert_eq!(floats(&[8, 32], &[32, 1]).index_of(at(-1)), Some(vec![-1, 31]));
    }

    #[test]
    fn the_gaps_of_a_slice_have_no_index() {
        let slice = floats(&[8, 4], &[32, 2]);
        assert_eq!([33, 34, 40].map(|element| slice.contains(4096 + 4 * element)), [false, true, false]);
        assert!(!slice.contains(4097));
    }
}
