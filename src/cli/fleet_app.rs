//! The dashboard of a fleet: a row for each node, which opens that node's own dashboard.

use std::ops::ControlFlow;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::event_loop::App;
use super::node_app::NodeApp;
use crate::analysis::Analysis;
use crate::os::clock;
use crate::present::fleet;
use crate::ui::grid::Grid;
use crate::ui::{self, Drawn, Effect, Input, Mode, State};

/// Nodes that are not on show are heard in rounds, which costs less than waking for each.
const ROUND: Duration = Duration::from_millis(250);
/// Of one node's records, so that a flood from it can't shut out the others.
const MAX_A_ROUND: usize = 100;
/// However many nodes have news in between.
const FRAME: Duration = Duration::from_secs(1);

pub struct FleetApp<'a> {
    members: &'a mut [NodeApp],
    /// The one whose dashboard is open.
    visited: Option<usize>,
    next_round: Instant,
    state: State,
    drawn: Drawn,
    /// The fleet's own view is of no node.
    blank: Analysis,
}

impl<'a> FleetApp<'a> {
    pub fn new(members: &'a mut [NodeApp], state: State) -> Self {
        for member in &mut *members {
            member.state.mode = Mode::Member;
        }
        Self {
            members,
            visited: None,
            next_round: Instant::now(),
            state,
            drawn: Drawn::default(),
            blank: Analysis::default(),
        }
    }
}

impl App for FleetApp<'_> {
    fn draw(&mut self, grid: &mut Grid) -> Duration {
        if let Some(index) = self.visited {
            return self.members[index].draw(grid);
        }
        self.state.mode =
            Mode::Fleet(fleet::worst_first(self.members.iter().map(|it| &it.session)));
        self.drawn = ui::draw(grid, &self.state, &self.blank.at(clock::now()));
        FRAME
    }

    async fn receive(&mut self) -> Duration {
        if let Some(index) = self.visited
            && let Ok(delay) = timeout_at(self.next_round, self.members[index].receive()).await
            && Instant::now() < self.next_round
        {
            return delay;
        }
        sleep_until(self.next_round).await;
        self.next_round = Instant::now() + ROUND;
        // Nothing here waits, so tokio need not make it take turns.
        let mut context = Context::from_waker(Waker::noop());
        for member in &mut *self.members {
            let has_news = || pin!(unconstrained(member.receive())).poll(&mut context).is_ready();
            std::iter::repeat_with(has_news)
                .take(MAX_A_ROUND)
                .take_while(|&more| more)
                .for_each(drop);
        }
        if self.visited.is_some() { ROUND } else { FRAME }
    }

    fn handle(&mut self, input: Input) -> ControlFlow<Effect> {
        if let Some(index) = self.visited {
            let member = &mut self.members[index];
            member.handle(input)?;
            if std::mem::take(&mut member.is_left) {
                self.visited = None;
                self.state.set_theme(member.state.theme_index);
            }
            return ControlFlow::Continue(());
        }
        let snapshot = self.blank.at(clock::now());
        for effect in ui::update(&mut self.state, input, &snapshot, &self.drawn) {
            match effect {
                Effect::Visit(index) => {
                    self.visited = Some(index);
                    self.members[index].state.set_theme(self.state.theme_index);
                }
                Effect::Redraw | Effect::Suspend | Effect::Quit => {
                    return ControlFlow::Break(effect);
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}
