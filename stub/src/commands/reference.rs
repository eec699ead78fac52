//! The command line as shells and `man` know it.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::cli::Cli;

pub fn write_completions(shell: Shell, output: &mut impl Write) -> io::Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "warpstub", &mut script);
    output.write_all(&script)
}

/// Writes one page, with a section for each command.
pub fn write_manual(output: &mut impl Write) -> io::Result<()> {
    let mut all = Cli::command();
    all.build();
    let page = Man::new(all.clone());
    for section in
        [Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_options_section]
    {
        section(&page, output)?;
    }
    for command in all.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (page, mut text) = (Man::new(command.clone()), Vec::new());
        for section in [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section] {
            section(&page, &mut text)?;
        }
        let parts = String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ");
        write!(output, ".SH \"WARPSTUB {}\"\n{parts}", command.get_name().to_uppercase())?;
    }
    Ok(())
}
