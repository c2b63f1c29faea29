//! What each key does when no dialog is open.

use super::canvas::Drawn;
use super::keys::Intent;
use super::mode::Mode;
use super::row::Row;
use super::state::{Cursor, Dialog, FormKind, Sort, State};
use super::theme::Choice;
use super::views::{VIEWS, place};
use crate::analysis::placement::{Goal, Subject, numbering};
use crate::analysis::{Fix, Snapshot, Tone};
use crate::model::{Action, OperationId, Signal, Text, Urgency};
use crate::present::grouping::GroupBy;
use crate::present::metrics;
use crate::recording::PlayerCommand;
use crate::session::READ_ONLY;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Submit {
        action: Box<Action>,
        confirmed: bool,
    },
    FindDevices,
    Save,
    PlayerCommand(PlayerCommand),
    /// Open this node of the fleet, and go back from it.
    Visit(usize),
    Leave,
    Redraw,
    Suspend,
    Quit,
}

/// The handling of one input.
pub struct Handler<'a> {
    pub state: &'a mut State,
    pub snapshot: &'a Snapshot<'a>,
    pub drawn: &'a Drawn,
    pub effects: Vec<Effect>,
}

impl Handler<'_> {
    pub fn handle(&mut self, intent: Intent) {
        let state = &mut *self.state;
        match intent {
            Intent::Show(index) if index >= VIEWS.len() => {}
            _ if !intent.applies(&state.mode) => match state.mode {
                Mode::Replay(_) => {
                    self.tell(Tone::Plain, "This is a recording, which can only be looked at.");
                }
                Mode::Fleet(_) => {
                    self.tell(Tone::Plain, "That is for one node. Press Enter to open it.");
                }
                Mode::Node | Mode::Member => {}
            },
            // The session would refuse it too, but only after a form had been filled in.
            _ if intent.acts() && state.read_only => self.tell(Tone::Bad, READ_ONLY),
            Intent::Show(index) => (state.view, state.details) = (index, None),
            Intent::Turn(by) => {
                let index = (state.view.cast_signed() + by).rem_euclid(VIEWS.len().cast_signed());
                self.handle(Intent::Show(index as usize));
            }
            Intent::Move(_) | Intent::Page(_) if state.details.is_some() => self.scroll(intent),
            Intent::Move(_) | Intent::Page(_) => {
                let rows = self.state.rows(self.snapshot);
                let wanted =
                    self.state.position(&rows).saturating_add_signed(self.distance(intent));
                rows.get(wanted)
                    .or(rows.last())
                    .into_iter()
                    .for_each(|row| self.select(row.clone()));
            }
            Intent::Open => self.open_details(),
            Intent::Back if state.details.is_some() => state.details = None,
            Intent::Back if state.filter.is_empty() && matches!(state.mode, Mode::Member) => {
                state.paused = false;
                self.effects.push(Effect::Leave);
            }
            Intent::Back => state.filter.clear(),
            Intent::Redraw => self.effects.push(Effect::Redraw),
            Intent::Save => self.effects.push(Effect::Save),
            Intent::PlayerCommand(command) => self.effects.push(Effect::PlayerCommand(command)),
            Intent::Launch => self.open_form(FormKind::Launch),
            Intent::Stress => self.open_form(FormKind::Stress),
            Intent::Abort => self.abort(),
            Intent::AbortOverdue => self.abort_overdue(),
            Intent::Signal => self.offer_signals(),
            Intent::Pin => self.open_pin_form(),
            Intent::Unpin => self.unpin(),
            Intent::Undo => self.undo(),
            Intent::Fix => self.fix(),
            Intent::Group => {
                (state.view, state.details) = (place("Overview"), None);
                state.group_by = match state.group_by {
                    None => Some(GroupBy::User),
                    Some(GroupBy::User) => Some(GroupBy::Job),
                    Some(GroupBy::Job) => None,
                };
            }
            Intent::Filter => (state.dialog, state.details) = (Some(Dialog::Filter), None),
            Intent::Sort => state.dialog = Some(Dialog::Sort { choice: state.sort_mut().metric }),
            Intent::Pause => state.paused = !state.paused,
            Intent::Theme => {
                state.set_theme(state.theme_index + 1);
                let (tone, text) = match &state.preferences.themes[state.theme_index] {
                    Choice { name, theme: Ok(_) } => (Tone::Plain, format!("Theme: {name}")),
                    Choice { theme: Err(mistake), .. } => (Tone::Bad, mistake.clone()),
                };
                self.tell(tone, text);
            }
            Intent::Help => (state.dialog, state.scroll) = (Some(Dialog::Help), 0),
            Intent::Quit => self.effects.push(Effect::Quit),
        }
    }

    pub fn tell(&mut self, tone: Tone, text: impl Into<Text>) {
        self.state.tell(tone, text, self.snapshot.now);
    }

    /// An action ends a pause, or its effect would not be seen.
    pub fn submit(&mut self, action: Action, confirmed: bool) {
        self.state.paused = false;
        self.effects.push(Effect::Submit { action: Box::new(action), confirmed });
    }

    fn distance(&self, intent: Intent) -> isize {
        match intent {
            Intent::Page(pages) => pages * self.drawn.page.max(1).cast_signed(),
            Intent::Move(lines) => lines,
            _ => 0,
        }
    }

    pub fn scroll(&mut self, intent: Intent) {
        let wanted = self.state.scroll.saturating_add_signed(self.distance(intent));
        self.state.scroll = wanted.min(self.drawn.furthest_scroll);
    }

    pub fn select(&mut self, row: Row) {
        let rows = self.state.rows(self.snapshot);
        let position = rows.iter().position(|listed| *listed == row).unwrap_or(0);
        self.state.cursors[self.state.view] = Cursor { row: Some(row), position };
    }

    pub fn sort_by(&mut self, metric: usize) {
        let Some(&(_, holds_numbers)) = self.state.sort_choices().get(metric) else { return };
        let sort = self.state.sort_mut();
        let descending = if sort.metric == metric { !sort.descending } else { holds_numbers };
        *sort = Sort { metric, descending };
    }

    /// Makes sure that a job that has just started is on the screen.
    pub fn show_operation(&mut self, id: OperationId, is_stress: bool) {
        let home = place(if is_stress { "Contexts" } else { "Kernels" });
        for view in [home, place("Overview")] {
            // On the overview a selected GPU or process stays so, for the next launch.
            let cursor = &mut self.state.cursors[view];
            if view == home || matches!(cursor.row, Some(Row::Operation(_))) {
                *cursor = Cursor { row: Some(Row::Operation(id)), position: 0 };
            }
        }
        self.state.details = None;
        if self.state.view != place("Overview") {
            self.state.view = home;
        }
    }

    fn open_details(&mut self) {
        let snapshot = self.snapshot;
        let subject = self.state.selected(snapshot).and_then(|row| match row {
            Row::Group(_) => None,
            Row::Node(index) => {
                self.effects.push(Effect::Visit(index));
                None
            }
            Row::Thread { .. } | Row::Finding { .. } | Row::Instance(..) => {
                let process = row.process(snapshot).map(|process| Row::Process(process.sample.id));
                process.or_else(|| Some(Row::Gpu(row.gpu(snapshot)?.info.id.clone())))
            }
            other => Some(other),
        });
        let needs_numbers = match subject {
            Some(Row::Process(_)) => numbering::needs_cuda(&snapshot.inventory),
            ref other => matches!(other, Some(Row::Gpu(_))),
        };
        self.effects.extend(needs_numbers.then_some(Effect::FindDevices));
        (self.state.details, self.state.scroll) = (subject, 0);
    }

    fn open_form(&mut self, kind: FormKind) {
        let chosen =
            self.state.details.is_some() || self.state.cursors[self.state.view].row.is_some();
        // Without a choice it is the default device, which honours CUDA_VISIBLE_DEVICES.
        let device =
            self.state.selected(self.snapshot).filter(|_| chosen).and_then(|row| match row {
                Row::Device(address) => Some(address.to_string()),
                row => row.gpu(self.snapshot).map(|gpu| gpu.info.index.to_string()),
            });
        self.state.form_mut(kind).open(&self.snapshot.inventory, device.as_deref());
        self.state.dialog = Some(Dialog::Form(kind));
        self.effects.push(Effect::FindDevices);
    }

    fn abort(&mut self) {
        let (snapshot, operations) = (self.snapshot, &self.snapshot.operations);
        let selected = match self.state.selected(snapshot) {
            Some(Row::Operation(id)) if !snapshot.is_running(id) => {
                return self.tell(Tone::Plain, "The selected job has ended. Select one that runs.");
            }
            Some(Row::Operation(id)) => Some(id),
            Some(row) => {
                row.process(snapshot).and_then(|process| snapshot.operation_of(process.pid()))
            }
            None => None,
        };
        let most_urgent =
            operations.running_launches().max_by_key(|it| (it.urgency(snapshot.now), it.id));
        let overdue = most_urgent.filter(|kernel| kernel.urgency(snapshot.now) == Urgency::Overdue);
        let chosen = selected
            .or(overdue.map(|kernel| kernel.id))
            .or(operations.running().max())
            .or(snapshot
                .peer_kernels
                .iter()
                .max_by_key(|it| it.urgency(snapshot.now))
                .map(|kernel| kernel.id));
        let Some(id) = chosen else {
            let key = self.state.key(Intent::Launch);
            return self
                .tell(Tone::Plain, format!("Nothing is running. Press {key} to launch a kernel."));
        };
        self.abort_operation(id);
    }

    fn abort_operation(&mut self, id: OperationId) {
        let snapshot = self.snapshot;
        let Some(theirs) = snapshot.peer_kernels.iter().find(|kernel| kernel.id == id) else {
            return self.submit(Action::Abort(id), true);
        };
        let concern = snapshot.consequence_of_abort(theirs);
        self.state.dialog = Some(Dialog::Confirm {
            title: format!("Abort {} ({id})?", theirs.name),
            concerns: vec![concern.into()],
            action: Box::new(Action::Abort(id)),
        });
    }

    /// Outside the Findings view it is the one at the top of the screen.
    fn fix(&mut self) {
        let (snapshot, selected) = (self.snapshot, self.state.selected(self.snapshot));
        let finding = snapshot.findings.iter().find(|it| selected == Some(Row::of_finding(it)));
        let Some((fix, case)) =
            finding.or(snapshot.findings.first()).and_then(|it| Some((it.case.fix?, &it.case)))
        else {
            return self.tell(
                Tone::Plain,
                "gpudog has no cure for that. Press 5 for the findings and their advice.",
            );
        };
        let subject = Subject { pids: case.pids.clone(), thread: None };
        match fix {
            Fix::Unpin { all_cpus } => {
                self.offer_goal("Unpin", &subject, &Goal::Free { all_cpus });
            }
            Fix::PinNearGpu => self.offer_goal("Pin", &subject, &Goal::NearGpu),
            Fix::Abort(id) => self.abort_operation(id),
            Fix::Continue => {
                self.state.dialog =
                    case.pids.first().and_then(|&pid| snapshot.process(pid)).map(|process| {
                        Dialog::Confirm {
                            title: format!("Send {}?", Signal::Cont),
                            concerns: vec![case.message.as_str().into()],
                            action: Box::new(Action::Signal {
                                process: process.sample.id,
                                signal: Signal::Cont,
                            }),
                        }
                    });
            }
        }
    }

    fn abort_overdue(&mut self) {
        let snapshot = self.snapshot;
        for kernel in snapshot.operations.running_launches() {
            if kernel.urgency(snapshot.now) == Urgency::Overdue {
                self.submit(Action::Abort(kernel.id), true);
            }
        }
        if self.effects.is_empty() {
            self.tell(Tone::Plain, "No kernel that this dashboard launched is overdue.");
        }
    }

    fn offer_signals(&mut self) {
        let selected = self.state.selected(self.snapshot);
        let Some(process) = selected.and_then(|row| row.process(self.snapshot)) else {
            return self.tell(Tone::Plain, "Select a process first, with ↑ and ↓.");
        };
        let (label, command) = (process.sample.label(), metrics::command(process));
        match process.sample.status() {
            Ok(_) if process.sample.ours => {
                self.tell(
                    Tone::Plain,
                    format!(
                        "That is this gpudog's own process. Press {} to abort its job.",
                        self.state.key(Intent::Abort)
                    ),
                );
            }
            Ok(status) => {
                let label = format!("{label} of {}, which runs `{command:.120}`", status.user);
                self.state.dialog =
                    Some(Dialog::Signal { process: process.sample.id, label, choice: 0 });
            }
            Err(reason) => {
                self.tell(Tone::Bad, format!("Can't signal {label}: {}.", reason.explanation()));
            }
        }
    }
}
