//! Entries for code built with `-lineinfo`, which has a line table and nothing else: a function for each symbol,
//! and a frame for each inlined call. Functions with no lines get one too, or gdb takes the globals for their locals.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cuda_code::names;
use gimli::constants::*;
use gimli::write::AttributeValue::{FileIndex, FlagPresent, Inline, Udata, UnitRef};
use gimli::write::UnitEntryId;

use super::builder::{Builder, text};
use super::ranges::merge;

impl Builder<'_> {
    pub(super) fn describe_optimised_functions(&mut self) {
        let (cubin, mut origins) = (self.cubin, HashMap::new());
        let described = cubin.debug_info.entries.iter().zip(&self.entries);
        let described: HashMap<u64, Option<UnitEntryId>> = described
            .filter(|(entry, _)| entry.tag == DW_TAG_subprogram)
            .flat_map(|(entry, &copy)| entry.code.iter().map(move |range| (range.start, copy)))
            .collect();
        for function in &cubin.functions {
            let spans = cubin.lines.within(&function.range);
            let outermost = match described.get(&function.range.start) {
                Some(&Some(kernel)) if cubin.debug_info.is_made_up => {
                    // At file scope `arg0` still has the launch's value, and is not listed beside the argument's name.
                    self.add_parameters(self.root(), DW_TAG_variable, function);
                    kernel
                }
                Some(_) => continue,
                None => {
                    let entry = self.add_function(&function.name);
                    self.set_code(entry, std::slice::from_ref(&function.range));
                    self.add_parameters(entry, DW_TAG_formal_parameter, function);
                    entry
                }
            };

            // A call is numbered after the one that it is in, so this map lists outer calls first.
            let mut code: BTreeMap<usize, Vec<Range<u64>>> = BTreeMap::new();
            for span in spans {
                for call in std::iter::successors(span.position.inside, |&call| cubin.lines.calls[call].site.inside) {
                    code.entry(call).or_default().push(span.range.start..span.range.end.min(function.range.end));
                }
            }
            let mut frames = HashMap::from([(None, outermost)]);
            for (index, ranges) in code {
                let call = &cubin.lines.calls[index];
                let origin = *origins.entry(&call.name).or_insert_with(|| {
                    let origin = self.add_function(&call.name);
                    self.set(origin, DW_AT_inline, Inline(DW_INL_inlined));
                    origin
                });
                let frame = self.add(
                    frames[&call.site.inside],
                    DW_TAG_inlined_subroutine,
                    [
                        (DW_AT_abstract_origin, UnitRef(origin)),
                        (DW_AT_call_file, FileIndex(self.files[call.site.file])),
                        (DW_AT_call_line, Udata(call.site.line)),
                    ],
                );
                self.set_code(frame, &merge(ranges));
                frames.insert(Some(index), frame);
            }
        }
    }

    fn add_function(&mut self, mangled: &str) -> UnitEntryId {
        let name = text(&names::split(mangled).1);
        let function = self.add(self.root(), DW_TAG_subprogram, [(DW_AT_name, name), (DW_AT_external, FlagPresent)]);
        self.set_linkage_name(function, mangled);
        function
    }
}
