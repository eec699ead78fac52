//! Adds checks to the modules that a process loads, and answers the library's questions about them.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use check_layout::parameter::Plan;
use check_layout::question::{MOST_ANSWER_WORDS, Question, Start, Topic};
use cuda_code::rewrite::{Checks, Request, Rewritten, SecondForm, Tally, add_checks};
use gpu_target::CheckedProgram;
use gpu_target::findings::{CheckFinding, CheckKind};
use gpu_target::waiting::run_beside;
use protocol_ext::thread_id::ThreadId;

use super::origins::{OriginReader, python_frames};
use super::summary::{CheckResults, CheckSummary};
use crate::config::options::CheckScope;
use crate::cuda::library::Library;
use crate::host::Tracer;
use crate::job::ranks::rank_of;
use crate::os::procfs::Mapping;

/// No kernel's name is longer than this.
const LONGEST_TEXT: u64 = 1 << 20;

#[derive(Debug)]
struct Kernel {
    plan: Plan,
    tally: Tally,
}

/// A kernel's mangled name, and the size of its added parameter, which is 0 if it has none.
type KernelKey = (String, u32);

pub struct Checker {
    checks: Checks,
    scope: CheckScope,
    rank: Option<u32>,
    library: Library,
    program: CheckedProgram,
    origins: OriginReader,
    kernels: HashMap<KernelKey, Kernel>,
    launched: BTreeSet<KernelKey>,
    summary: CheckSummary,
}

impl Checker {
    /// `thread` must be where `cuInit` has returned to.
    pub fn start(
        tracer: &mut Tracer,
        thread: ThreadId,
        libcuda: &Mapping,
        checks: Checks,
        scope: CheckScope,
    ) -> Result<Self> {
        let [keeps_going, checks_bounds, checks_nan] = [scope.keep_going, checks.bounds, checks.nan].map(u64::from);
        let start =
            Start { skipped_launches: scope.start_after, keeps_going, checks_bounds, checks_nan, ..Start::default() };
        let (library, log) = Library::start(tracer, thread, libcuda, start)?;
        let log =
            File::open(format!("/proc/{}/fd/{log}", thread.tid)).context("the log of findings cannot be opened")?;
        let program = CheckedProgram::new(log, !scope.keep_going).context("a temporary file cannot be made")?;
        let (rank, (origins, kernels, launched, summary)) =
            (rank_of(thread.pid).map(|rank| rank.number), Default::default());
        let mut checker = Self { checks, scope, rank, library, program, origins, kernels, launched, summary };
        checker.look_for_frameworks(tracer, thread);
        Ok(checker)
    }

    pub fn program(&self) -> CheckedProgram {
        self.program.clone()
    }

    /// A framework may be loaded after CUDA has started, but not after its own first module.
    pub fn look_for_frameworks(&mut self, tracer: &mut Tracer, thread: ThreadId) {
        if let Err(error) = self.library.hook_torch(tracer, thread) {
            self.summary.problems.insert(format!("{error:#}"));
        }
    }

    /// `device` is the compute capability of the GPUs.
    pub fn rewrite(&mut self, cubin: &[u8], device: u32) -> Result<Rewritten> {
        let (checks, module, scope, known) = (self.checks, self.program.next_module(), &self.scope, &self.kernels);
        let checked = run_beside(|| {
            let is_exact = cuda_code::cubin::architecture_of(cubin) == Some(device);
            let second_form = if is_exact { SecondForm::Ignore } else { SecondForm::Refuse };
            let earlier_plan = &|name: &str, size| known.get(&(name.into(), size)).map(|kernel: &Kernel| &kernel.plan);
            add_checks(
                cubin,
                &Request { checks, module, second_form, is_wanted: &|name| scope.includes(name), earlier_plan },
            )
        })?;
        if checked.kernels.iter().any(|kernel| kernel.parameter.is_some()) {
            self.program.add_module(cubin, &checked.kernels).context("it cannot be kept in a temporary file")?;
        }
        for mut kernel in checked.kernels {
            kernel.tally.merge(&checked.functions);
            let key = (kernel.name, kernel.parameter.map_or(0, |(_, size)| size));
            self.kernels.insert(key, Kernel { plan: kernel.plan, tally: kernel.tally });
        }
        Ok(checked.rewritten)
    }

    /// Lets the library's questions go unanswered from now on.
    pub fn stop(&self, tracer: &mut Tracer, pid: i32) -> Result<()> {
        Ok(tracer.set_hook(pid, self.library.ask, false)?)
    }

    pub fn on_hook(&mut self, tracer: &mut Tracer, thread: ThreadId, address: u64) {
        if address == self.library.ask
            && let Err(error) = self.answer(tracer, thread)
            && tracer.thread(thread.tid).is_some()
        {
            self.summary.problems.insert(format!("a launch may have gone unchecked: {error:#}"));
        }
    }

    fn answer(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let (registers, memory) = (tracer.registers(thread.tid)?, tracer.memory(thread.pid)?);
        let question = registers.argument(0, memory)?;
        let field = |offset: usize| memory.read_u64(question + offset as u64);
        let (topic, number) = (field(offset_of!(Question, topic))?, field(offset_of!(Question, number))? as u32);
        let (length, answer) =
            (field(offset_of!(Question, text_length))?.min(LONGEST_TEXT), field(offset_of!(Question, answer))?);
        let text =
            if length == 0 { Vec::new() } else { memory.read(field(offset_of!(Question, text))?, length as usize)? };
        let text = String::from_utf8_lossy(&text).into_owned();
        if topic == Topic::NativeOrigin as u64 {
            self.program.add_origin(number, self.origins.native_stack(tracer, thread).unwrap_or_default());
        } else if topic == Topic::PythonOrigin as u64 {
            self.program.add_origin(number, python_frames(&text));
        } else if topic == Topic::Plan as u64 {
            let words = self.note_launch((text, number)).map(Plan::to_words).unwrap_or_default();
            ensure!(words.len() <= MOST_ANSWER_WORDS, "its kernel uses too many pointers");
            let memory = tracer.memory_mut(thread.pid)?;
            memory.write(answer, &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))?;
            memory.write(question + offset_of!(Question, answer_length) as u64, &words.len().to_ne_bytes())?;
        } else if let Some((name, reason)) = text.split_once('\0') {
            self.summary.parts.add_kernel(reason, name);
        }
        Ok(())
    }

    fn note_launch(&mut self, key: KernelKey) -> Option<&Plan> {
        let kernel = self.kernels.get(&key);
        if self.launched.insert(key.clone()) {
            let gaps = || kernel.into_iter().flat_map(|kernel| kernel.tally.gaps());
            let is_covered = |kernel: &Kernel| self.checks.list().any(|check| kernel.tally.covered(check) > 0);
            match (kernel, gaps().next()) {
                (None, _) => self.summary.kernels.add_kernel("the module was loaded as it is", &key.0),
                (Some(kernel), _) if kernel.plan.is_skipped => {
                    self.summary.kernels.add_kernel("the options leave it out", &key.0)
                }
                (Some(kernel), Some((_, gap, _))) if !is_covered(kernel) => {
                    self.summary.kernels.add_kernel(gap, &key.0)
                }
                _ => {
                    self.summary.kernels.add_covered(1);
                    gaps().for_each(|(check, gap, _)| {
                        self.summary.parts.add_kernel(format_args!("for {}, {gap}", check.name()), &key.0)
                    });
                }
            }
        }
        kernel.map(|kernel| &kernel.plan)
    }

    pub fn results(&self) -> CheckResults {
        let ((mut findings, problems), mut summary) = (self.program.findings(), self.summary.clone());
        summary.problems.extend(problems);
        // One NaN spreads to every later kernel. Only where it is made anew is it another finding.
        let mut has_nan = false;
        let is_news = |finding: &CheckFinding| {
            finding.kind != CheckKind::NotFinite
                || !std::mem::replace(&mut has_nan, true)
                || finding.is_made_from_finite
        };
        findings.retain(is_news);
        findings.iter_mut().for_each(|finding| finding.ranks.extend(self.rank));
        CheckResults { summary, findings, launched: self.launched.iter().map(|(name, _)| name.clone()).collect() }
    }
}
