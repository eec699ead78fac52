//! Having the program's own driver compile PTX, so that there is a cubin to rewrite.
//!
//! That can take minutes. So the thread that loads the module makes the calls while the rest of the program runs, and
//! each call returns to the loader's hook.

use anyhow::{Result, ensure};
use cuda_code::container::MAX_SIZE;

use super::call::LoadCall;
use super::functions::Functions;
use super::replacement::Packing;
use crate::host::Tracer;

const INPUT_PTX: u64 = 1;
const INPUT_FATBIN: u64 = 2;

/// The call that the thread is making.
#[derive(Debug)]
enum Step {
    Create,
    Add,
    Complete,
    Destroy(Result<Vec<u8>>),
}

#[derive(Debug)]
pub(super) struct Compilation {
    step: Step,
    /// The name of the function that adds the input, and its arguments after the first.
    add: (&'static str, Vec<u64>),
}

pub(super) enum Progress {
    Going(Compilation),
    /// The thread is at the loader's hook again, and must be restored.
    Done(Result<Vec<u8>>),
}

/// The places where the driver puts the compiler's handle, and the address and the size of the cubin.
fn outputs(call: &LoadCall) -> [u64; 3] {
    [0, 8, 16].map(|offset| call.scratch_space() + offset)
}

impl Compilation {
    /// `input` is the address and the size of the code, or `None` if it is in the file that the call names.
    pub fn start(
        tracer: &mut Tracer,
        functions: &Functions,
        call: &LoadCall,
        input: Option<[u64; 2]>,
        packing: &Packing,
    ) -> Result<Self> {
        let kind = if let Packing::Bare = packing { INPUT_PTX } else { INPUT_FATBIN };
        let add = match input {
            Some([address, size]) => ("cuLinkAddData_v2", vec![kind, address, size, 0, 0, 0, 0]),
            None => ("cuLinkAddFile_v2", vec![kind, call.subject(), 0, 0, 0]),
        };
        let [count, keys, values] = call.jit_options();
        call.call_first(tracer, functions.address("cuLinkCreate_v2")?, &[count, keys, values, outputs(call)[0]])?;
        Ok(Self { step: Step::Create, add })
    }

    /// Takes the result of the call that has just returned, and starts the next.
    pub fn advance(self, tracer: &mut Tracer, functions: &Functions, call: &LoadCall) -> Result<Progress> {
        let result = tracer.registers(call.thread().tid)?.result() as u32;
        let (memory, [handle, cubin, size]) = (tracer.memory(call.thread().pid)?, outputs(call));
        let refusal = || {
            Err(anyhow::anyhow!("it is PTX, which the driver would not compile apart from loading it (error {result})"))
        };
        let read_cubin = || {
            let size = memory.read_u64(size)?;
            ensure!(size <= MAX_SIZE, "its cubin is too large");
            Ok(memory.read(memory.read_u64(cubin)?, size as usize)?)
        };
        let (step, name, more) = match self.step {
            Step::Destroy(outcome) => return Ok(Progress::Done(outcome)),
            Step::Create if result != 0 => return Ok(Progress::Done(refusal())),
            _ if result != 0 => (Step::Destroy(refusal()), "cuLinkDestroy", Vec::new()),
            Step::Create => (Step::Add, self.add.0, self.add.1.clone()),
            Step::Add => (Step::Complete, "cuLinkComplete", vec![cubin, size]),
            Step::Complete => (Step::Destroy(read_cubin()), "cuLinkDestroy", Vec::new()),
        };
        let arguments = [vec![memory.read_u64(handle)?], more].concat();
        call.call_first(tracer, functions.address(name)?, &arguments)?;
        Ok(Progress::Going(Self { step, add: self.add }))
    }
}
