//! What the client reads in parts: files, and the `qXfer` objects.

mod files;
mod library_filter;
mod library_names;
mod library_search;
pub(super) mod objects;
mod osdata;

use anyhow::Result;
use bytes::Bytes;
use files::Files;
pub use files::dump_program;
use library_filter::LibraryFilter;
use library_names::LibraryNames;
use protocol_ext::files::FileService;
use protocol_ext::request::SoughtWords;

use crate::target::Debugger;

#[derive(Default)]
pub(super) struct Transfers {
    /// The object that is being read, by its name and annex, so that all its parts come from the same moment.
    object: Option<((String, String), Bytes)>,
    files: Files,
    file_service: FileService,
    library_filter: LibraryFilter,
    library_names: LibraryNames,
}

impl Transfers {
    /// The contents of the object whose first part has been sent, if it is this one.
    pub fn object_in_progress(&self, name: &str, annex: &str) -> Option<Bytes> {
        let ((own_name, own_annex), contents) = self.object.as_ref()?;
        (own_name == name && own_annex == annex).then(|| contents.clone())
    }

    pub fn start_object(&mut self, name: &str, annex: &str, contents: Bytes) {
        self.object = Some(((name.into(), annex.into()), contents));
    }

    pub fn answer_file_request(&mut self, debugger: &Debugger, packet: &[u8]) -> Result<Vec<u8>> {
        Ok(self.file_service.answer(packet, &mut self.files.with(debugger))?)
    }

    /// Says what the libraries of a process are listed for. Returns whether any has been left out since the last call.
    pub fn seek_in_libraries(&mut self, sought: Option<(i32, SoughtWords)>) -> bool {
        self.library_filter.seek(sought)
    }

    /// `local_gdb` is the client's process, if it is a gdb on this machine.
    pub fn library_list(&mut self, debugger: &Debugger, pid: i32, local_gdb: Option<i32>) -> Result<String> {
        let (tid, fetching_gdb) =
            (debugger.tracer().live_tid(pid), local_gdb.filter(|_| self.files.has_served_library()));
        objects::library_list(debugger, pid, &mut self.library_filter, |path| {
            self.library_names.name_for(path, tid, fetching_gdb).into()
        })
    }
}
