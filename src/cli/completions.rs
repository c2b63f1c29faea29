//! `gpudog completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, output};

pub fn run(shell: Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpudog", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Done)
}
