//! `gpudog snapshot`.

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{Common, Exit, output};
use crate::grouping::{self, GroupBy};
use crate::history::History;
use crate::model::Focus;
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
    /// Only processes with all these words in their pid, name, user, job or command
    #[arg(long, value_name = "WORDS", default_value = "", hide_default_value = true)]
    filter: String,
    /// Add the sums for each user or job
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT")]
    group_by: Option<GroupBy>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(options: &Options, common: &Common) -> anyhow::Result<Exit> {
    let as_json = common.json || options.format == Some(Format::Json);
    let mut session = common.open(Focus::All)?;
    session.settle(History::is_complete).await?;
    loop {
        let snapshot = session.snapshot();
        let is_wanted =
            |process: &&_| grouping::passes(&options.filter, || grouping::words_of(process));
        let processes: Vec<_> = snapshot.notable_processes().filter(is_wanted).collect();
        let groups = options.group_by.map(|by| grouping::groups(processes.iter().copied(), by));
        if as_json {
            output::print(&json::document(
                &snapshot,
                json::snapshot::body(&snapshot, &processes, groups.as_deref()),
            ))?;
        } else {
            let gap = if options.watch { "\n" } else { "" };
            output::print(
                &(output::for_locale(&table::snapshot(
                    &snapshot,
                    &processes,
                    groups.as_deref(),
                    options.threads,
                )) + gap),
            )?;
        }
        if !options.watch {
            session.close().await;
            return Ok(Exit::Done);
        }
        let due = session
            .history
            .sampled_at()
            .map(|printed| printed + (common.interval / 2).max(Duration::from_millis(1)));
        while session.history.sampled_at() < due {
            session.next().await?;
        }
    }
}
