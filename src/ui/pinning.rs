//! What `p`, `u` and `U` do. Each shows its moves, and asks, before any is made.

use super::form::{self, Mistake};
use super::intents::Handler;
use super::keys::Intent;
use super::row::Row;
use super::state::{Dialog, FormKind};
use crate::analysis::placement::{self, Goal, Plan, Subject};
use crate::analysis::{Snapshot, Tone};
use crate::model::{Action, Move, Moved, Text};
use crate::words::counted;

const SHOWN_IN_BRIEF: usize = 8;
const MAX_UNDONE: usize = 32;
const SELECT: &str = "Select a process or a thread first, with ↑ and ↓.";

impl Handler<'_> {
    fn selection(&self) -> Option<Subject> {
        let row = self.state.selected(self.snapshot)?;
        let thread = if let Row::Thread { tid, .. } = row { Some(tid) } else { None };
        Some(Subject { pids: vec![row.process(self.snapshot)?.pid()], thread })
    }

    pub fn open_pin_form(&mut self) {
        let Some(subject) = self.selection() else { return self.tell(Tone::Plain, SELECT) };
        self.state.pin_form = form::pin::form(subject.thread.is_some());
        (self.state.pin_subject, self.state.dialog) =
            (Some(subject), Some(Dialog::Form(FormKind::Pin)));
    }

    pub fn pin(&mut self) -> Result<(), Mistake> {
        let (goal, is_one) = form::pin::goal(&self.state.pin_form)?;
        let Some(mut subject) = self.state.pin_subject.clone() else { return Ok(()) };
        subject.thread = subject.thread.filter(|_| is_one);
        let plan = placement::plan(self.snapshot, &subject, &goal).map_err(Mistake::general)?;
        self.offer("Pin", plan);
        Ok(())
    }

    /// Threads that are pinned together are freed together, unless something else is selected.
    pub fn unpin(&mut self) {
        let (selection, row) = (self.selection(), self.state.selected(self.snapshot));
        let mut crowds =
            self.snapshot.findings.iter().filter(|it| it.rule.name == "pinned-together");
        let is_default =
            self.state.details.is_none() && self.state.cursors[self.state.view].row.is_none();
        let crowd = crowds.clone().find(|&it| {
            row == Some(Row::of_finding(it))
                || selection.as_ref().is_some_and(|own| it.case.pids.contains(&own.pids[0]))
        });
        let crowd = crowd.or(crowds.next().filter(|_| selection.is_none() || is_default));
        let Some(subject) =
            crowd.map(|it| Subject { pids: it.case.pids.clone(), thread: None }).or(selection)
        else {
            return self.tell(Tone::Plain, SELECT);
        };
        let plan = |all_cpus| placement::plan(self.snapshot, &subject, &Goal::Free { all_cpus });
        match plan(false) {
            Ok(first) if first.moves.is_empty() && first.could_go_further => {
                let warning =
                    "Going further may take CPUs that are meant for other jobs.".to_owned();
                let notes = first.notes.into_iter().chain([warning]).collect();
                self.offer(
                    "Free to the whole cpuset",
                    Plan { notes, ..plan(true).unwrap_or_default() },
                );
            }
            Ok(first) => self.offer("Unpin", first),
            Err(reason) => self.tell(Tone::Bad, reason),
        }
    }

    pub fn undo(&mut self) {
        match self.state.undoable.last().cloned() {
            Some(moves) => self.offer("Undo", Plan { moves, ..Plan::default() }),
            None => self.tell(Tone::Plain, "There is no change of CPUs to undo."),
        }
    }

    pub fn offer_goal(&mut self, verb: &str, subject: &Subject, goal: &Goal) {
        match placement::plan(self.snapshot, subject, goal) {
            Ok(plan) => self.offer(verb, plan),
            Err(reason) => self.tell(Tone::Bad, reason),
        }
    }

    fn offer(&mut self, verb: &str, plan: Plan) {
        if plan.moves.is_empty() {
            return self
                .tell(Tone::Plain, format!("No thread needs to change. {}", plan.notes.join(" ")));
        }
        let title = format!("{verb}: {}?", counted(plan.moves.len(), "thread"));
        let concerns = in_brief(self.snapshot, &plan.moves)
            .into_iter()
            .chain(plan.notes)
            .map(Text::from)
            .collect();
        self.state.dialog =
            Some(Dialog::Confirm { title, concerns, action: Box::new(Action::Move(plan.moves)) });
    }

    pub fn note_moves(&mut self, asked: &[Move], moved: &[Moved]) {
        let undoable = &mut self.state.undoable;
        let was_undo = undoable.pop_if(|last| last == asked).is_some();
        let made = moved.iter().filter(|it| it.refusal.is_none());
        let reversed: Vec<Move> = made.map(|it| it.step.clone().reversed()).collect();
        let (tone, mut text) = crate::analysis::describe_moves(moved);
        if !was_undo && !reversed.is_empty() {
            undoable.drain(..undoable.len().saturating_sub(MAX_UNDONE - 1));
            undoable.push(reversed);
            text = format!("{text} {} undoes it.", self.state.key(Intent::Undo));
        }
        self.tell(tone, text);
    }
}

/// A line for each run of like moves, and only the first few of those.
fn in_brief(snapshot: &Snapshot, moves: &[Move]) -> Vec<String> {
    let runs: Vec<_> =
        moves.chunk_by(|a, b| (a.process, &a.from, &a.to) == (b.process, &b.from, &b.to)).collect();
    let lines = runs.iter().take(SHOWN_IN_BRIEF).map(|run| {
        let Move { process, tid, name, from, to } = &run[0];
        let owner = snapshot
            .process(process.pid)
            .and_then(|it| Some((it.sample.label(), &it.sample.status().ok()?.user)));
        let owner = owner
            .map_or(format!("pid {}", process.pid), |(label, user)| format!("{label} of {user}"));
        let which =
            if run.len() == 1 { format!("{name} ({tid})") } else { counted(run.len(), "thread") };
        format!("{owner}, {which}: CPU {from} → {to}")
    });
    let rest: usize = runs.iter().skip(SHOWN_IN_BRIEF).map(|run| run.len()).sum();
    lines.chain((rest > 0).then(|| format!("and {}", counted(rest, "other thread")))).collect()
}
