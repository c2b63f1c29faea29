//! Pinning, unpinning and undo. Each lists its moves and asks for confirmation first.

use super::default_keys::Intent;
use super::form::{self, FormError};
use super::handler::Handler;
use super::row::Row;
use super::state::{Dialog, FormKind};
use crate::analysis::placement::{self, Goal, Plan, Subject};
use crate::analysis::{Snapshot, Tone};
use crate::model::{Action, Move, Moved, Text};
use crate::words::counted;

const MAX_MOVE_LINES: usize = 8;
const MAX_UNDO_STEPS: usize = 32;
const NO_SELECTION: &str = "Select a process or a thread first, with ↑ and ↓.";

impl Handler<'_> {
    fn selection(&self) -> Option<Subject> {
        let row = self.state.selected(self.snapshot)?;
        let thread = if let Row::Thread { tid, .. } = row { Some(tid) } else { None };
        Some(Subject { pids: vec![row.process(self.snapshot)?.pid()], thread })
    }

    pub fn open_pin_form(&mut self) {
        let Some(subject) = self.selection() else { return self.info(NO_SELECTION) };
        self.state.pin_form = form::pin::form(subject.thread.is_some());
        self.state.pin_subject = Some(subject);
        self.state.dialog = Some(Dialog::Form(FormKind::Pin));
    }

    pub fn pin(&mut self) -> Result<(), FormError> {
        let (goal, only_thread) = form::pin::goal(&self.state.pin_form)?;
        let Some(mut subject) = self.state.pin_subject.clone() else { return Ok(()) };
        subject.thread = subject.thread.filter(|_| only_thread);
        let plan = placement::plan(self.snapshot, &subject, &goal).map_err(FormError::general)?;
        self.confirm_plan("Pin", plan);
        Ok(())
    }

    /// Threads that are pinned together are all unpinned, unless something else is selected.
    pub fn unpin(&mut self) {
        let (selection, row) = (self.selection(), self.state.selected(self.snapshot));
        let mut collisions =
            self.snapshot.findings.iter().filter(|it| it.rule.name == "pinned-together");
        let collision = collisions.clone().find(|&it| {
            row == Some(Row::of_finding(it))
                || selection.as_ref().is_some_and(|own| it.case.pids.contains(&own.pids[0]))
        });
        let has_selection = selection.is_some() && self.state.has_selection();
        let collision = collision.or(collisions.next().filter(|_| !has_selection));
        let subject = collision.map(|it| Subject { pids: it.case.pids.clone(), thread: None });
        let Some(subject) = subject.or(selection) else { return self.info(NO_SELECTION) };
        let plan = |all_cpus| placement::plan(self.snapshot, &subject, &Goal::Free { all_cpus });
        match plan(false) {
            Ok(first) if first.moves.is_empty() && first.could_go_further => {
                let mut notes = first.notes;
                notes.push("Going further may take CPUs that are meant for other jobs.".into());
                let wider = plan(true).unwrap_or_default();
                self.confirm_plan("Free to the whole cpuset", Plan { notes, ..wider });
            }
            Ok(first) => self.confirm_plan("Unpin", first),
            Err(reason) => self.notify(Tone::Bad, reason),
        }
    }

    pub fn undo(&mut self) {
        match self.state.undo_stack.last().cloned() {
            Some(moves) => self.confirm_plan("Undo", Plan { moves, ..Plan::default() }),
            None => self.info("There is no change of CPUs to undo."),
        }
    }

    pub fn propose(&mut self, verb: &str, subject: &Subject, goal: &Goal) {
        match placement::plan(self.snapshot, subject, goal) {
            Ok(plan) => self.confirm_plan(verb, plan),
            Err(reason) => self.notify(Tone::Bad, reason),
        }
    }

    fn confirm_plan(&mut self, verb: &str, plan: Plan) {
        if plan.moves.is_empty() {
            return self.info(format!("No thread needs to change. {}", plan.notes.join(" ")));
        }
        let title = format!("{verb}: {}?", counted(plan.moves.len(), "thread"));
        let lines = summarise_moves(self.snapshot, &plan.moves).into_iter().chain(plan.notes);
        self.confirm(title, lines.map(Text::from).collect(), Action::Move(plan.moves));
    }

    pub fn record_moves(&mut self, asked: &[Move], moved: &[Moved]) {
        let undo_stack = &mut self.state.undo_stack;
        let was_undo = undo_stack.pop_if(|last| last == asked).is_some();
        let made = moved.iter().filter(|it| it.refusal.is_none());
        let reversed: Vec<Move> = made.map(|it| it.step.clone().reversed()).collect();
        let (tone, mut text) = crate::analysis::describe_moves(moved);
        if !was_undo && !reversed.is_empty() {
            undo_stack.drain(..undo_stack.len().saturating_sub(MAX_UNDO_STEPS - 1));
            undo_stack.push(reversed);
            text = format!("{text} {} undoes it.", self.state.key(Intent::Undo));
        }
        self.notify(tone, text);
    }
}

/// One line for each run of similar moves, up to `MAX_MOVE_LINES`.
fn summarise_moves(snapshot: &Snapshot, moves: &[Move]) -> Vec<String> {
    let runs: Vec<_> =
        moves.chunk_by(|a, b| (a.process, &a.from, &a.to) == (b.process, &b.from, &b.to)).collect();
    let lines = runs.iter().take(MAX_MOVE_LINES).map(|run| {
        let Move { process, tid, name, from, to } = &run[0];
        let known = snapshot.process(process.pid).and_then(|it| {
            Some(format!("{} of {}", it.sample.label(), it.sample.status().ok()?.user))
        });
        let label = known.unwrap_or_else(|| format!("pid {}", process.pid));
        let which =
            if run.len() == 1 { format!("{name} ({tid})") } else { counted(run.len(), "thread") };
        format!("{label}, {which}: CPU {from} → {to}")
    });
    let rest: usize = runs.iter().skip(MAX_MOVE_LINES).map(|run| run.len()).sum();
    lines.chain((rest > 0).then(|| format!("and {}", counted(rest, "other thread")))).collect()
}
