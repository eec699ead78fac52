//! Finds the notes on a Triton kernel: in a dump or a recording, or else in Triton's cache.
//!
//! The cache has a folder for each compilation. One counts only if its cubin has the same PTX and lines as the loaded one.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cuda_code::cubin::{self, Cubin};
use cuda_code::triton::{self, Notes, Stages};

use super::image::Image;
use super::source_text::text_of;
use crate::waiting::run_beside;

/// The folders in which Triton and TorchInductor keep their kernels, for a process with that environment.
pub fn triton_caches(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let home = path("TRITON_HOME").or(path("HOME")).map(|home| home.join(".triton/cache"));
    let inductor = path("TORCHINDUCTOR_CACHE_DIR").or_else(|| {
        let user = ["LOGNAME", "USER"].into_iter().find_map(&variable).unwrap_or("root".into());
        Some(path("TMPDIR").unwrap_or("/tmp".into()).join(format!("torchinductor_{}", user.display())))
    });
    let devices = inductor.into_iter().flat_map(|folder| entries_of(&folder.join("triton")));
    path("TRITON_CACHE_DIR").or(home).into_iter().chain(devices).collect()
}

/// The name under which a dump or a recording has a cubin's notes, in place of a source file.
fn saved_path(cubin: &Cubin) -> Option<String> {
    Some(format!("<warpstub>/triton-{:016x}.json", cubin::ptx_fingerprint(cubin.bytes())?))
}

/// The name and the text of that file.
pub(crate) fn saved_notes(image: &Image) -> Option<(String, String)> {
    let text = serde_json::to_string(image.notes.as_ref()?).ok()?;
    Some((saved_path(&image.cubin)?, text))
}

/// The cubins in the caches. An autotuner loads thousands, so each folder is listed once, and each file is read once.
#[derive(Debug, Default, Clone)]
pub(crate) struct TritonCache {
    cubins: HashMap<PathBuf, (PathBuf, OnceCell<Option<u64>>)>,
}

impl TritonCache {
    /// Adds the notes on a kernel to its cubin, and returns them. `program_caches` are looked in as well as those that
    /// the stub's own environment names.
    pub fn describe(
        &mut self,
        cubin: &mut Cubin,
        source_copy: impl Fn(&str) -> Option<String>,
        program_caches: impl FnOnce() -> Vec<PathBuf>,
    ) -> Option<Notes> {
        let notes = self.notes(cubin, source_copy, program_caches);
        triton::describe(cubin, notes.as_ref());
        notes
    }

    fn notes(
        &mut self,
        cubin: &Cubin,
        source_copy: impl Fn(&str) -> Option<String>,
        program_caches: impl FnOnce() -> Vec<PathBuf>,
    ) -> Option<Notes> {
        let name = triton::kernel_name(cubin)?;
        if let Some(copy) = source_copy(&saved_path(cubin)?) {
            return serde_json::from_str(&text_of(&copy)?).ok();
        }
        let mut caches = [program_caches(), triton_caches(|name| std::env::var_os(name))].concat();
        caches.sort();
        caches.dedup();
        let wanted = cubin::ptx_fingerprint(cubin.bytes());
        let same = run_beside(|| self.find(&caches, name, wanted));
        let all = same.into_iter().filter_map(|path| {
            let [source, ttgir, ptx] =
                ["source", "ttgir", "ptx"].map(|ending| std::fs::read_to_string(path.with_extension(ending)).ok());
            let stages = Stages { source: &source?, ttgir: &ttgir?, ptx: &ptx? };
            Some(triton::read(cubin, stages, |path| text_of(source_copy(path).as_deref().unwrap_or(path))))
        });
        all.reduce(Notes::common)
    }

    fn find(&mut self, caches: &[PathBuf], kernel: &str, wanted: Option<u64>) -> Vec<PathBuf> {
        caches.iter().flat_map(|cache| entries_of(cache)).for_each(|folder| self.list(folder));
        let same = self.cubins.values().filter(|(path, fingerprint)| {
            // Triton cuts long names short.
            path.file_stem().and_then(|stem| stem.to_str()).is_some_and(|stem| kernel.starts_with(stem))
                && *fingerprint.get_or_init(|| cubin::ptx_fingerprint(&std::fs::read(path).ok()?)) == wanted
        });
        same.map(|(path, _)| path.clone()).collect()
    }

    /// A folder with no cubin is listed again, since Triton may still be compiling into it.
    fn list(&mut self, folder: PathBuf) {
        if !self.cubins.contains_key(&folder) {
            let is_cubin = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "cubin") && path.is_file();
            let found = entries_of(&folder).find(is_cubin);
            self.cubins.extend(found.map(|path| (folder, (path, OnceCell::new()))));
        }
    }
}

fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
