//! A warp's registers as the client numbers them: the host's, which lead it to frames and variables, then the GPU's.

use gpu_target::device::Bank;
use gpu_target::{Gpu, Result, Viewpoint};

use crate::host::arch::description::{Feature, Register};
use crate::host::arch::{self, FRAME_POINTER, PC, RESULT_REGISTERS, STACK_POINTER};

#[derive(Debug, Clone)]
enum Content {
    /// The lane in view. Writing it moves the focus.
    Lane,
    /// It is 1 in the warp that has the focus.
    IsFocus,
    ErrorPc,
    Bank(Bank, u32),
}

/// The registers after the host's. They are read one at a time, so that host threads do not pay for them.
#[derive(Debug, Default)]
pub struct GpuRegisters(Vec<(String, Content)>);

impl Content {
    fn size(&self) -> usize {
        match self {
            Self::Lane | Self::IsFocus | Self::Bank(..) => 4,
            Self::ErrorPc => 8,
        }
    }
}

fn host_count() -> usize {
    arch::layout().sizes(true).len()
}

impl GpuRegisters {
    /// gdb fetches every register of every thread at times, so it finds `$R2` and its kin in the shadows instead.
    pub fn new(with_banks: bool) -> Self {
        let mut all = vec![
            ("lane".into(), Content::Lane),
            ("gpufocus".into(), Content::IsFocus),
            ("errorpc".into(), Content::ErrorPc),
        ];
        for bank in Bank::ALL.into_iter().filter(|_| with_banks) {
            all.extend((0..bank.size()).map(|index| (bank.name_of(index), Content::Bank(bank, index))));
        }
        Self(all)
    }

    /// The registers' feature in the target description, if there are any.
    pub fn describe(&self, lists_invalidated: bool) -> Option<Feature> {
        let changed_by_focus = || {
            let numbers =
                [FRAME_POINTER, STACK_POINTER, PC].into_iter().chain(host_count()..host_count() + self.0.len());
            numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
        };
        let describe = |(name, content): &(String, Content)| Register {
            name: name.clone(),
            bits: content.size() * 8,
            kind: match content {
                Content::Lane | Content::IsFocus => "int32",
                Content::ErrorPc => "code_ptr",
                Content::Bank(..) => "uint32",
            },
            group: Some("gpu"),
            save_restore: Some("no"),
            invalidates: (lists_invalidated && matches!(content, Content::Lane | Content::IsFocus))
                .then(changed_by_focus),
        };
        let registers: Vec<Register> = self.0.iter().map(describe).collect();
        (!registers.is_empty()).then(|| Feature { name: "org.warpstub.gpu".into(), types: Vec::new(), registers })
    }

    fn content(&self, number: usize) -> Option<&Content> {
        self.0.get(number.checked_sub(host_count())?).map(|(_, content)| content)
    }

    pub fn size(&self, number: usize) -> Option<usize> {
        arch::layout().sizes(true).nth(number).or_else(|| self.content(number).map(Content::size))
    }

    /// As many of the register's first bytes as have a value.
    pub fn read(&self, gpu: &mut Gpu, view: Viewpoint, number: usize) -> Result<Vec<u8>> {
        let word = |value: u64| value.to_le_bytes().to_vec();
        Ok(match (number, self.content(number)) {
            (PC, _) => word(gpu.host_registers(view)?.pc),
            (STACK_POINTER, _) => word(gpu.host_registers(view)?.stack_pointer),
            (FRAME_POINTER, _) => word(gpu.frame_pointer(view)?),
            (_, Some(Content::Lane)) => view.lane.to_le_bytes().into(),
            (_, Some(Content::IsFocus)) => {
                u32::from(gpu.focus().is_some_and(|focus| focus.warp == view.warp)).to_le_bytes().into()
            }
            (_, Some(Content::ErrorPc)) => gpu.error_pc(view).map(word).unwrap_or_default(),
            // A kernel has only the registers that it uses.
            (_, Some(&Content::Bank(bank, index))) => gpu
                .registers(view, bank)?
                .get(index as usize)
                .map(|value| value.to_le_bytes().into())
                .unwrap_or_default(),
            (_, None) if RESULT_REGISTERS.contains(&number) => {
                let mut bytes = gpu.result_register(view).map(word).unwrap_or_default();
                bytes.resize(if bytes.is_empty() { 0 } else { self.size(number).unwrap_or(0) }, 0);
                bytes
            }
            (_, None) => Vec::new(),
        })
    }

    pub fn write(&self, gpu: &mut Gpu, view: Viewpoint, number: usize, value: &[u8]) -> anyhow::Result<()> {
        let words: Vec<u32> = value.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        match (self.content(number).filter(|content| content.size() == value.len()), words.as_slice()) {
            (Some(Content::Lane), &[lane]) => gpu.set_focus(Viewpoint { lane, ..view })?,
            (Some(&Content::Bank(bank, index)), &[word]) => gpu.set_register(view, bank, index, word)?,
            _ => anyhow::bail!("a warp cannot jump, return or call functions; select a host thread for that"),
        }
        Ok(())
    }
}
