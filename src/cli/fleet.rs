//! `gpudog --host`: several nodes over ssh, and their table where there is no terminal.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use tokio::time::Instant;

use super::{Common, Exit, output};
use crate::analysis::History;
use crate::config::hosts::Hosts;
use crate::feed::Origin;
use crate::feed::ssh::Remote;
use crate::model::{Focus, Text};
use crate::present::fleet::{self, Node};
use crate::report::{json, table};

/// How long `print` waits: enough to log in, and to detect a hung driver.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(next_help_heading = "Options for other nodes")]
pub struct HostOptions {
    /// Watch this node over ssh; may be repeated, and takes ranges such as node[01-12]
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// Watch the nodes that this file lists
    #[arg(long, value_name = "FILE")]
    hosts: Vec<PathBuf>,
    /// Where gpudog is on those nodes
    #[arg(long, value_name = "PATH", default_value = "gpudog")]
    remote_path: String,
    /// Give ssh this configuration file, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
}

impl HostOptions {
    pub fn has_hosts(&self) -> bool {
        !(self.host.is_empty() && self.hosts.is_empty())
    }

    /// This node, unless others are named.
    pub(super) fn origins(&self, common: &Common) -> anyhow::Result<Vec<Origin>> {
        if !self.has_hosts() {
            return Ok(vec![common.origin()]);
        }
        ensure!(common.pids.is_empty(), "--pid is for this node, so leave it out with --host");
        let mut hosts = Hosts::default();
        self.host
            .iter()
            .try_for_each(|list| hosts.add(list))
            .map_err(|why| anyhow!("--host: {why}"))?;
        self.hosts.iter().try_for_each(|file| hosts.add_file(file))?;
        ensure!(!hosts.names.is_empty(), "--host is empty. Name a node.");
        let origin = |host| {
            let (program, ssh_config) = (self.remote_path.clone(), self.ssh_config.clone());
            if common.demo {
                Origin::Demo(Some(host))
            } else {
                Origin::Remote(Remote { host, program, ssh_config })
            }
        };
        Ok(hosts.names.into_iter().map(origin).collect())
    }
}

/// Prints one snapshot of each node, for when there is no terminal.
pub async fn print(nodes: &HostOptions, common: &Common) -> anyhow::Result<Exit> {
    let deadline = Instant::now() + TIMEOUT;
    let mut tasks = Vec::new();
    for origin in nodes.origins(common)? {
        let mut session = common.session(origin, Focus::None)?.started()?;
        tasks.push(tokio::task::spawn(async move {
            let read = session.read_until(deadline, History::is_complete).await;
            let no_sample =
                session.history.span.is_none().then(|| Text::from("it gave no sample in 15 s."));
            session.failure = read.err().map(|error| format!("{error:#}.").into()).or(no_sample);
            session.close().await;
            session
        }));
    }
    let mut sessions = Vec::new();
    for task in tasks {
        sessions.push(task.await?);
    }
    let nodes: Vec<Node> = fleet::worst_first(sessions.iter());
    output::print_result(&if common.json {
        json::fleet::document(&nodes, &sessions, common.demo)
    } else {
        output::for_locale(&table::fleet(&nodes))
    })?;
    Ok(if sessions.iter().any(|it| it.failure.is_some()) { Exit::Error } else { Exit::Done })
}
