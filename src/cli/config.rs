//! `gpudog config`.

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::{Exit, output};
use crate::config;
use crate::ui::THEMES;

#[derive(Args)]
pub struct Options {
    /// Print this theme, to start one of your own from
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(THEMES.map(|(name, _)| name)))]
    theme: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let is_wanted =
        |name: &str| options.theme.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let theme = THEMES.into_iter().find(|(name, _)| is_wanted(name));
    output::print(&theme.map_or_else(config::defaults, |(_, text)| text.to_owned()))?;
    Ok(Exit::Done)
}
