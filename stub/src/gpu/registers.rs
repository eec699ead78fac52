//! A warp's registers as the client numbers them: the host's, which lead it to frames and variables, then the GPU's.

use std::fmt::Write;
use std::ops::Range;

use gpu_target::device::Bank;
use gpu_target::{Error, Gpu, Result, Viewpoint};

use crate::host::arch::{self, FRAME_POINTER, PC, RESULT_REGISTERS, STACK_POINTER};

const BANKS: [(&str, Bank, u32); 4] = [
    ("R", Bank::General, 256),
    ("P", Bank::Predicate, 8),
    ("UR", Bank::Uniform, 64),
    ("UP", Bank::UniformPredicate, 8),
];

#[derive(Debug, Clone)]
enum Content {
    /// The lane in view. Writing it moves the focus.
    Lane,
    /// 1 in the warp that has the focus.
    IsFocus,
    ErrorPc,
    Bank(Bank, Range<u32>),
}

/// The registers after the host's. They are read one at a time, so that host threads do not pay for them.
#[derive(Debug, Default)]
pub struct GpuRegisters(Vec<(String, Content)>);

impl Content {
    fn size(&self) -> usize {
        match self {
            Self::Lane | Self::IsFocus => 4,
            Self::ErrorPc => 8,
            Self::Bank(_, indices) => 4 * indices.len(),
        }
    }
}

fn host_count() -> usize {
    arch::layout().sizes(true).len()
}

impl GpuRegisters {
    /// gdb lists and saves every register on every thread, so it gets each file as one vector. lldb cannot index those.
    pub fn new(as_vectors: bool) -> Self {
        let mut all = vec![
            ("lane".into(), Content::Lane),
            ("gpufocus".into(), Content::IsFocus),
            ("errorpc".into(), Content::ErrorPc),
        ];
        for (name, bank, count) in BANKS {
            if as_vectors {
                all.push((name.into(), Content::Bank(bank, 0..count)));
            } else {
                all.extend((0..count).map(|index| (format!("{name}{index}"), Content::Bank(bank, index..index + 1))));
            }
        }
        Self(all)
    }

    /// Their feature in the target description.
    pub fn describe(&self, for_lldb: bool) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let (mut types, mut registers) = (String::new(), String::new());
        for (name, content) in &self.0 {
            let kind = match content {
                Content::Lane | Content::IsFocus => "int32".into(),
                Content::ErrorPc => "code_ptr".into(),
                Content::Bank(_, indices) if indices.len() == 1 => "uint32".into(),
                Content::Bank(_, indices) => {
                    let _ = write!(types, "<vector id=\"gpu_{name}\" type=\"uint32\" count=\"{}\"/>", indices.len());
                    format!("gpu_{name}")
                }
            };
            let _ = write!(
                registers,
                "<reg name=\"{name}\" bitsize=\"{}\" type=\"{kind}\" group=\"gpu\" save-restore=\"no\"",
                content.size() * 8
            );
            if for_lldb && matches!(content, Content::Lane | Content::IsFocus) {
                let stale =
                    [FRAME_POINTER, STACK_POINTER, PC].into_iter().chain(host_count()..host_count() + self.0.len());
                let _ = write!(
                    registers,
                    " invalidate_regnums=\"{}\"",
                    stale.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
                );
            }
            registers += "/>";
        }
        format!("<feature name=\"org.warpstub.gpu\">{types}{registers}</feature>")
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
            (FRAME_POINTER, _) => word(gpu.host_registers(view)?.frame_pointer),
            (_, Some(Content::Lane)) => view.lane.to_le_bytes().into(),
            (_, Some(Content::IsFocus)) => {
                u32::from(gpu.focus().is_some_and(|focus| focus.warp == view.warp)).to_le_bytes().into()
            }
            (_, Some(Content::ErrorPc)) => gpu.error_pc(view).map(word).unwrap_or_default(),
            (_, Some(Content::Bank(bank, indices))) => {
                let values = gpu.registers(view, *bank)?;
                let mut bytes: Vec<u8> = values
                    .iter()
                    .skip(indices.start as usize)
                    .take(indices.len())
                    .flat_map(|value| value.to_le_bytes())
                    .collect();
                // A register is available whole or not at all, and a kernel has only the registers that it uses.
                if !bytes.is_empty() {
                    bytes.resize(4 * indices.len(), 0);
                }
                bytes
            }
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
            (Some(Content::Bank(bank, indices)), _) => {
                let current = gpu.registers(view, *bank)?;
                for (index, &word) in indices.clone().zip(&words) {
                    match current.get(index as usize) {
                        Some(&old) if old != word => gpu.set_register(view, *bank, index, word)?,
                        None if word != 0 => {
                            Err(Error::Unavailable(format!("register {index}, which the kernel does not use,")))?
                        }
                        _ => {}
                    }
                }
            }
            _ => anyhow::bail!("a warp cannot jump, return or call functions; select a host thread for that"),
        }
        Ok(())
    }
}
