//! `gpudog --host`: several nodes over ssh, each with its own dashboard.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::dashboard::Dashboard;
use super::show::{Interruption, Show};
use super::{Common, Exit, output};
use crate::feed::Origin;
use crate::feed::ssh::Remote;
use crate::history::History;
use crate::hosts::Hosts;
use crate::model::{Focus, Text};
use crate::report::fleet::{self, Node};
use crate::report::json;
use crate::story::Story;
use crate::ui::grid::Grid;
use crate::ui::{self, Drawn, Effect, Input, Mode, State};

/// Nodes that are not on show are heard in rounds, which costs less than waking for each.
const ROUND: Duration = Duration::from_millis(250);
/// Of one node's records, so that a flood from it can't shut out the others.
const MOST_A_ROUND: usize = 100;
/// However many nodes have news in between.
const FRAME: Duration = Duration::from_secs(1);
/// With no terminal: time to log in, and for a hung driver to be known as one.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(next_help_heading = "Options for other nodes")]
pub struct Nodes {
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

impl Nodes {
    pub fn are_named(&self) -> bool {
        !(self.host.is_empty() && self.hosts.is_empty())
    }

    /// This node, unless others are named.
    pub(super) fn origins(&self, common: &Common) -> anyhow::Result<Vec<Origin>> {
        if !self.are_named() {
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

pub struct Fleet<'a> {
    members: &'a mut [Dashboard],
    /// The one whose dashboard is open.
    visited: Option<usize>,
    next_round: Instant,
    state: State,
    drawn: Drawn,
    /// The fleet's own view is of no node.
    blank: Story,
}

impl<'a> Fleet<'a> {
    pub fn new(members: &'a mut [Dashboard], state: State) -> Self {
        for member in &mut *members {
            member.state.mode = Mode::Member;
        }
        Self {
            members,
            visited: None,
            next_round: Instant::now(),
            state,
            drawn: Drawn::default(),
            blank: Story::default(),
        }
    }
}

impl Show for Fleet<'_> {
    fn draw(&mut self, grid: &mut Grid) -> Duration {
        if let Some(index) = self.visited {
            return self.members[index].draw(grid);
        }
        self.state.mode =
            Mode::Fleet(fleet::worst_first(self.members.iter().map(|it| &it.session)));
        self.drawn = ui::draw(grid, &self.state, &self.blank.at(crate::sources::clock::now()));
        FRAME
    }

    async fn hear(&mut self) -> Duration {
        if let Some(index) = self.visited
            && let Ok(delay) = timeout_at(self.next_round, self.members[index].hear()).await
            && Instant::now() < self.next_round
        {
            return delay;
        }
        sleep_until(self.next_round).await;
        self.next_round = Instant::now() + ROUND;
        // Nothing here waits, so tokio need not make it take turns.
        let mut context = Context::from_waker(Waker::noop());
        for member in &mut *self.members {
            let has_news = || pin!(unconstrained(member.hear())).poll(&mut context).is_ready();
            std::iter::repeat_with(has_news)
                .take(MOST_A_ROUND)
                .take_while(|&more| more)
                .for_each(drop);
        }
        if self.visited.is_some() { ROUND } else { FRAME }
    }

    fn obey(&mut self, input: Input) -> ControlFlow<Interruption> {
        if let Some(index) = self.visited {
            let member = &mut self.members[index];
            member.obey(input)?;
            if std::mem::take(&mut member.is_left) {
                self.visited = None;
                self.state.set_theme(member.state.theme_index);
            }
            return ControlFlow::Continue(());
        }
        let snapshot = self.blank.at(crate::sources::clock::now());
        for effect in ui::update(&mut self.state, input, &snapshot, &self.drawn) {
            match effect {
                Effect::Visit(index) => {
                    self.visited = Some(index);
                    self.members[index].state.set_theme(self.state.theme_index);
                }
                Effect::Suspend => return ControlFlow::Break(Interruption::Suspend),
                Effect::Quit => return ControlFlow::Break(Interruption::Quit),
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}

/// With no terminal: one look at each node.
pub async fn print(nodes: &Nodes, common: &Common) -> anyhow::Result<Exit> {
    let deadline = Instant::now() + PATIENCE;
    let mut looks = Vec::new();
    for origin in nodes.origins(common)? {
        let mut session = common.session(origin, Focus::None)?.started()?;
        looks.push(tokio::task::spawn(async move {
            let read = session.read_until(deadline, History::is_complete).await;
            let silence =
                session.history.span.is_none().then(|| Text::from("it gave no sample in 15 s."));
            session.failure = read.err().map(|error| format!("{error:#}.").into()).or(silence);
            session.close().await;
            session
        }));
    }
    let mut sessions = Vec::new();
    for look in looks {
        sessions.push(look.await?);
    }
    let nodes: Vec<Node> = fleet::worst_first(sessions.iter());
    output::result(&if common.json {
        json::fleet::document(&nodes, &sessions, common.demo)
    } else {
        output::for_locale(&fleet::text(&nodes))
    })?;
    Ok(if sessions.iter().any(|it| it.failure.is_some()) { Exit::Impossible } else { Exit::Done })
}
