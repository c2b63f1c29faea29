//! `gpudog config`, `completions` and `man`: what gpudog prints about itself.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Exit, output};
use crate::config;
use crate::ui::THEMES;

#[derive(Args)]
pub struct ConfigOptions {
    /// Print this theme, to start one of your own from
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(THEMES.map(|(name, _)| name)))]
    theme: Option<String>,
}

pub fn config(options: &ConfigOptions) -> anyhow::Result<Exit> {
    let is_wanted =
        |name: &str| options.theme.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let theme = THEMES.into_iter().find(|(name, _)| is_wanted(name));
    output::print(&theme.map_or_else(config::defaults, |(_, text)| text.to_owned()))?;
    Ok(Exit::Done)
}

pub fn completions(shell: Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpudog", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Done)
}

#[derive(Args)]
pub struct ManOptions {
    /// Write it into this folder, with a page for each command
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

pub fn man(options: &ManOptions) -> anyhow::Result<Exit> {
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
