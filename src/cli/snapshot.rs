//! `gpudog snapshot`.

use clap::{Args, ValueEnum};

use super::{Common, Exit, output};
use crate::history::History;
use crate::model::ThreadFocus;
use crate::report::{json, table};

#[derive(Args, Default)]
pub struct Options {
    /// How to print it
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "json")]
    format: Option<Format>,
    /// Print again at every interval; as JSON, one document a line
    #[arg(long)]
    watch: bool,
    /// Add a table of threads, which JSON always has
    #[arg(long)]
    threads: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(options: &Options, common: &Common) -> anyhow::Result<Exit> {
    let as_json = common.json || options.format == Some(Format::Json);
    let mut session = common.open(ThreadFocus::All)?;
    session.settle(History::is_complete).await?;
    loop {
        let snapshot = session.snapshot();
        if as_json {
            output::print(&json::document(&snapshot, json::snapshot::body(&snapshot)))?;
        } else {
            let gap = if options.watch { "\n" } else { "" };
            output::print(
                &(output::for_locale(&table::snapshot(&snapshot, options.threads)) + gap),
            )?;
        }
        if !options.watch {
            session.close().await;
            return Ok(Exit::Done);
        }
        let due = session.history.sampled_at().map(|printed| printed + common.interval / 2);
        while session.history.sampled_at() < due {
            session.next().await?;
        }
    }
}
