//! Working out what to load in place of the code that a program hands to the driver.

use anyhow::{Context, Result, bail};
use cuda_code::container::{self, Container, Entry, Kind, Source};
use cuda_code::rewrite::Rewritten;

use crate::cuda::coverage::Coverage;

/// How the code was packed. The replacement is packed alike, since some loaders take only one form.
#[derive(Debug, Clone)]
pub(super) enum Packing {
    Bare,
    Fatbin(Entry),
    /// The CUDA runtime's pointer to a fat binary.
    Wrapper(Entry),
}

/// The code that the driver would run.
#[derive(Debug)]
pub(super) enum Code {
    Cubin(Vec<u8>),
    /// The driver has to compile it. These are the address and the size of the text, or of its whole fat binary.
    Ptx {
        address: u64,
        size: u64,
    },
}

/// Finds the code for GPUs of compute capability `device` in what lies at `address`.
pub(super) fn find_code(source: &mut impl Source, address: u64, device: u32) -> Result<(Code, Packing)> {
    let (address, packing): (u64, fn(Entry) -> Packing) = match container::identify(source, address)? {
        Container::Cubin { size } => {
            return Ok((Code::Cubin(source(address, size as usize).context("it cannot be read")?), Packing::Bare));
        }
        // The driver counts the zero that ends the text.
        Container::Ptx { size } => return Ok((Code::Ptx { address, size: size + 1 }, Packing::Bare)),
        Container::Fatbin { .. } => (address, Packing::Fatbin),
        Container::Wrapper(wrapper) => (wrapper.fatbin, Packing::Wrapper),
    };
    let entries = container::entries(source, address)?;
    let entry =
        container::choose(&entries, device).with_context(|| format!("it has no cubin or PTX for sm_{device}"))?;
    let code = match (entry.kind, container::identify(source, address)?) {
        (Kind::Cubin, _) => Code::Cubin(entry.unpack(source)?),
        (Kind::Ptx, Container::Fatbin { size }) => Code::Ptx { address, size },
        _ => bail!("its fat binary is malformed"),
    };
    Ok((code, packing(entry.clone())))
}

/// A module with error barriers.
pub(super) struct Replacement {
    /// This is `None` if the module is to be loaded as it is.
    pub image: Option<Vec<u8>>,
    pub coverage: Coverage,
}

pub(super) fn pack(rewritten: Rewritten, packing: &Packing) -> Result<Replacement> {
    let mut coverage = Coverage::default();
    coverage.add_covered(rewritten.covered);
    rewritten.uncovered.iter().for_each(|kernel| coverage.add_kernel(kernel.reason, &kernel.name));
    let image = match (rewritten.image, packing) {
        (Some(image), Packing::Fatbin(entry) | Packing::Wrapper(entry)) => Some(container::wrap(&image, Some(entry))?),
        (image, _) => image,
    };
    Ok(Replacement { image, coverage })
}
