//! `gpudog man`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use super::{Cli, Exit, output};

#[derive(Args)]
pub struct Options {
    /// Write it into this folder, with a page for each command
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    if let Some(folder) = &options.into {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .with_context(|| format!("cannot write into {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        output::print(&String::from_utf8(page)?)?;
    }
    Ok(Exit::Done)
}
