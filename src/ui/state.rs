//! The dashboard's state between frames. It holds no data about the node.

use std::cell::Cell;
use std::rc::Rc;

use crossterm::event::KeyCode;

use super::default_keys::Intent;
use super::form::{self, Form};
use super::mode::Mode;
use super::preferences::Preferences;
use super::row::Row;
use super::theme::Theme;
use crate::analysis::placement::Subject;
use crate::analysis::{Finding, Snapshot, Tone};
use crate::model::{Action, Move, Pid, ProcessId, Signal, Text, TimeZone, Timestamp};
use crate::present::grouping::GroupBy;
use crate::present::{fleet, metrics};

/// Each view is opened by a digit key.
const MAX_VIEWS: usize = 9;

/// The selection follows its row when the order changes, and keeps its position when the row
/// disappears.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub row: Option<Row>,
    pub position: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Sort {
    /// An index into the columns of a table of metrics.
    pub metric: usize,
    pub descending: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FormKind {
    Launch,
    Stress,
    Pin,
}

#[derive(Clone)]
pub(super) enum Recipients {
    Process(ProcessId),
    /// The collector lists the rest of their jobs. If `is_whole` is false, only their workers count.
    Jobs {
        pids: Vec<Pid>,
        is_whole: bool,
    },
}

/// A dialog receives all keys until it is closed.
pub(super) enum Dialog {
    /// With the words that are searched for, once a search has begun.
    Help(Option<String>),
    Filter,
    Form(FormKind),
    Sort {
        choice: usize,
    },
    Signal {
        recipients: Recipients,
        label: String,
        choice: usize,
    },
    Confirm {
        title: String,
        concerns: Vec<Text>,
        action: Box<Action>,
    },
}

pub(super) struct Notice {
    pub tone: Tone,
    pub text: Text,
    pub at: Timestamp,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct State {
    pub mode: Mode,
    pub(super) preferences: Rc<Preferences>,
    pub(super) theme: Theme,
    /// An index into `Preferences::themes`.
    pub theme_index: usize,
    pub ascii: bool,
    pub zone: TimeZone,
    pub read_only: bool,
    /// Whether to start work on a GPU without confirmation.
    pub assume_yes: bool,
    pub paused: bool,
    pub holds_driver: bool,
    pub is_recording: bool,
    /// Why the feed delivers no records.
    pub feed_error: Option<String>,
    /// An index into `VIEWS`.
    pub(super) view: usize,
    pub(super) cursors: [Cursor; MAX_VIEWS],
    /// The row whose details are shown instead of the view.
    pub(super) details: Option<Row>,
    /// The scroll offset of the details or the help, in lines.
    pub(super) scroll: usize,
    pub(super) dialog: Option<Dialog>,
    pub(super) filter: String,
    pub(super) group_by: Option<GroupBy>,
    pub(super) process_sort: Sort,
    pub(super) thread_sort: Sort,
    pub(super) node_sort: Sort,
    /// Whether the fleet's view lists only the nodes with a free GPU.
    pub(super) shows_only_free: bool,
    pub(super) launch_form: Form,
    pub(super) stress_form: Form,
    pub(super) pin_form: Form,
    pub(super) pin_subject: Option<Subject>,
    /// For each affinity change, the moves that reverse it.
    pub(super) undo_stack: Vec<Vec<Move>>,
    pub(super) notice: Option<Notice>,
    /// The findings that the header passes over.
    pub(super) dismissed: Vec<Finding>,
    /// A signal whose recipients the collector is listing, and whether they are whole jobs.
    pub(super) pending_signal: Option<(Signal, bool)>,
    /// Whether the overview had too little room for its jobs' trees when it was last drawn.
    pub(super) folds_jobs: Cell<bool>,
    /// Whether it had room for the processes that have failed.
    pub(super) shows_failed: Cell<bool>,
}

impl State {
    pub fn new(preferences: Rc<Preferences>, theme_index: usize) -> Self {
        let mut state = Self {
            mode: Mode::Node,
            preferences,
            theme: Theme::default(),
            theme_index,
            ascii: false,
            zone: TimeZone::UTC,
            read_only: false,
            assume_yes: false,
            paused: false,
            holds_driver: false,
            is_recording: false,
            feed_error: None,
            view: 0,
            cursors: Default::default(),
            details: None,
            scroll: 0,
            dialog: None,
            filter: String::new(),
            group_by: None,
            process_sort: Sort { metric: metrics::PROCESS.position("ctx"), descending: true },
            thread_sort: Sort { metric: metrics::THREAD.position("demand"), descending: true },
            node_sort: Sort { metric: fleet::METRICS.position("state"), descending: true },
            shows_only_free: false,
            launch_form: form::launch::form(),
            stress_form: form::stress::form(),
            pin_form: form::pin::form(false),
            pin_subject: None,
            undo_stack: Vec::new(),
            notice: None,
            dismissed: Vec::new(),
            pending_signal: None,
            folds_jobs: Cell::new(false),
            shows_failed: Cell::new(false),
        };
        state.set_theme(theme_index);
        state
    }

    /// A theme whose file has an error leaves the colours unchanged.
    pub fn set_theme(&mut self, index: usize) {
        self.theme_index = index % self.preferences.themes.len();
        let chosen = &self.preferences.themes[self.theme_index];
        self.theme = *chosen.theme.as_ref().unwrap_or(&self.theme);
    }

    /// The label of the key that is bound to `intent`.
    pub(super) fn key(&self, intent: Intent) -> String {
        self.preferences.keys.label(intent)
    }

    /// Keeps an open form's list of devices up to date, and forgets the findings that have ended.
    pub fn refresh(&mut self, snapshot: &Snapshot) {
        if let Some(Dialog::Form(kind @ (FormKind::Launch | FormKind::Stress))) = self.dialog {
            self.form_mut(kind).list_devices(&snapshot.inventory, None);
        }
        let stands = |old: &Finding| snapshot.findings.iter().any(|it| it.is_like(old));
        self.dismissed.retain(|old| !snapshot.is_settled || stands(old));
    }

    pub(super) fn has_dismissed(&self, finding: &Finding) -> bool {
        self.dismissed.iter().any(|old| old.is_like(finding) && old.severity >= finding.severity)
    }

    /// The finding that the header shows.
    pub(super) fn top_finding<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Finding> {
        snapshot.findings.iter().find(|finding| !self.has_dismissed(finding))
    }

    pub(super) fn form(&self, kind: FormKind) -> &Form {
        match kind {
            FormKind::Launch => &self.launch_form,
            FormKind::Stress => &self.stress_form,
            FormKind::Pin => &self.pin_form,
        }
    }

    pub(super) fn form_mut(&mut self, kind: FormKind) -> &mut Form {
        match kind {
            FormKind::Launch => &mut self.launch_form,
            FormKind::Stress => &mut self.stress_form,
            FormKind::Pin => &mut self.pin_form,
        }
    }

    /// Whether the mode and `--read-only` let this work.
    pub(super) fn allows(&self, intent: Intent) -> bool {
        let has_key = self.preferences.keys.key(intent) != KeyCode::Null;
        has_key && intent.applies(&self.mode) && !(self.read_only && intent.changes_node())
    }

    /// Whether the user has selected this very row, which may else have taken a vanished one's place.
    pub(super) fn has_chosen(&self, row: &Row) -> bool {
        self.details.as_ref().or(self.cursors[self.view].row.as_ref()) == Some(row)
    }

    /// Whether the user has selected a row, as opposed to the default selection of the first.
    pub(super) fn has_selection(&self) -> bool {
        self.details.is_some() || self.cursors[self.view].row.is_some()
    }
}
