//! The helpers, put together from their parts.

use crate::session::GPU_HELP;

/// The gdb commands that only pass their words on to the stub. gdb has its own `info threads`.
const FORWARDED: [&str; 19] = [
    "cuda",
    "info cuda",
    "set cuda",
    "show cuda",
    "autostep",
    "astep",
    "info autosteps",
    "enable autosteps",
    "disable autosteps",
    "delete autosteps",
    "info devices",
    "info sms",
    "info warps",
    "info lanes",
    "info kernels",
    "info blocks",
    "info contexts",
    "info managed",
    "info barriers",
];

/// The Python modules that the helpers import from each other.
const MODULES: [(&str, &str); 4] = [
    ("libraries", include_str!("../../../helpers/libraries.py")),
    ("packets", include_str!("../../../helpers/packets.py")),
    ("small_floats", include_str!("../../../helpers/small_floats.py")),
    ("sought_words", include_str!("../../../helpers/sought_words.py")),
];

/// Each helper is one file, so a module is pasted in wherever it is imported.
fn with_modules(source: &str) -> String {
    let pasted = |line: &str| {
        let module = MODULES.iter().find(|(name, _)| line.starts_with(&format!("from {name} import ")));
        module.map_or(line.into(), |(_, text)| with_modules(text))
    };
    source.split_inclusive('\n').map(pasted).collect()
}

/// A script has no way to name all its arguments, so they are joined one by one.
fn forwarder(name: &str) -> String {
    let help = match name {
        "cuda" => format!("Look at the GPU and move the focus. Every command for the GPU:\n{GPU_HELP}"),
        _ => "A command for the GPU; see \"help cuda\".\n".into(),
    };
    format!(
        r#"define {name}
  set $_warpstub_words = "helper {name}"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document {name}
{help}end
"#
    )
}

pub fn gdb_helper() -> String {
    include_str!("../../../helpers/warpstub.gdb")
        .replace("@FORWARDERS@", &FORWARDED.map(forwarder).join("\n"))
        .replace("@PYTHON@", &with_modules(include_str!("../../../helpers/warpstub_gdb.py")))
}

pub fn lldb_helper() -> String {
    with_modules(include_str!("../../../helpers/warpstub_lldb.py"))
}
