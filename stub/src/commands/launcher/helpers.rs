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

/// Each helper is one file, so the module that they share is pasted in.
fn with_small_floats(helper: &str) -> String {
    let import = "from small_floats import SMALL_FLOATS, decode_small_float\n";
    helper.replace(import, include_str!("../../../helpers/small_floats.py"))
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
        .replace("@PYTHON@", &with_small_floats(include_str!("../../../helpers/warpstub_gdb.py")))
}

pub fn lldb_helper() -> String {
    with_small_floats(include_str!("../../../helpers/warpstub_lldb.py"))
}
