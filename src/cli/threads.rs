//! `gpudog threads`.

use clap::Args;

use super::{Common, Exit, output};
use crate::analysis::{History, Thread};
use crate::model::Focus;
use crate::report::{json, placement};

#[derive(Args)]
pub struct Options {
    /// List only these processes' threads [default: those on GPUs, with OpenCL or pinned together]
    #[arg(value_name = "PID")]
    only: Vec<u32>,
}

pub async fn run(options: &Options, common: &mut Common) -> anyhow::Result<Exit> {
    common.pids.extend(&options.only);
    let mut session = common.open(Focus::Node)?;
    session.wait_for(History::has_rates).await?;
    session.close().await;
    let snapshot = session.snapshot();
    let is_wanted =
        |thread: &&Thread| options.only.is_empty() || common.pids.contains(&thread.pid.0);
    let threads: Vec<&Thread> = snapshot.threads().filter(is_wanted).collect();
    let body = || json::placement::threads(&snapshot, &threads);
    output::print(&common.render(&snapshot, body, || placement::threads(&snapshot, &threads)))?;
    Ok(Exit::Done)
}
