//! What the dashboard remembers between frames. Facts about the node are not among it.

use std::rc::Rc;

use super::form::{self, Form};
use super::keys::Intent;
use super::mode::Mode;
use super::preferences::Preferences;
use super::row::Row;
use super::theme::Theme;
use crate::analysis::Tone;
use crate::analysis::placement::Subject;
use crate::model::{Action, Inventory, Move, ProcessId, Text, Timestamp};
use crate::present::grouping::GroupBy;
use crate::present::metrics;

/// A digit key opens each.
const MAX_VIEWS: usize = 9;

/// A selection follows its row when the order changes, and keeps its place when the row goes.
#[derive(Clone, Default)]
pub(super) struct Cursor {
    pub row: Option<Row>,
    pub position: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Sort {
    /// A place in the table of metrics.
    pub metric: usize,
    pub descending: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FormKind {
    Launch,
    Stress,
    Pin,
}

/// Something that takes the keys until it is closed.
pub(super) enum Dialog {
    Help,
    Filter,
    Form(FormKind),
    Sort { choice: usize },
    Signal { process: ProcessId, label: String, choice: usize },
    Confirm { title: String, concerns: Vec<Text>, action: Box<Action> },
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
    /// Its place among the tastes' themes.
    pub theme_index: usize,
    pub ascii: bool,
    pub read_only: bool,
    /// Put work on a GPU without asking.
    pub assume_yes: bool,
    pub paused: bool,
    pub holds_driver: bool,
    pub is_recording: bool,
    /// Why no records come.
    pub feed_trouble: Option<String>,
    /// Its place among the views.
    pub(super) view: usize,
    pub(super) cursors: [Cursor; MAX_VIEWS],
    /// The row whose details stand in the view's place.
    pub(super) details: Option<Row>,
    /// Of the details or the help, in lines.
    pub(super) scroll: usize,
    pub(super) dialog: Option<Dialog>,
    pub(super) filter: String,
    pub(super) group_by: Option<GroupBy>,
    pub(super) process_sort: Sort,
    pub(super) thread_sort: Sort,
    pub(super) launch_form: Form,
    pub(super) stress_form: Form,
    pub(super) pin_form: Form,
    pub(super) pin_subject: Option<Subject>,
    /// For each change of CPUs, the moves that take it back.
    pub(super) undoable: Vec<Vec<Move>>,
    pub(super) notice: Option<Notice>,
}

impl State {
    pub fn new(preferences: Rc<Preferences>, theme_index: usize) -> Self {
        let mut state = Self {
            mode: Mode::Node,
            preferences,
            theme: Theme::default(),
            theme_index,
            ascii: false,
            read_only: false,
            assume_yes: false,
            paused: false,
            holds_driver: false,
            is_recording: false,
            feed_trouble: None,
            view: 0,
            cursors: Default::default(),
            details: None,
            scroll: 0,
            dialog: None,
            filter: String::new(),
            group_by: None,
            process_sort: Sort { metric: metrics::PROCESS.position("ctx"), descending: true },
            thread_sort: Sort { metric: metrics::THREAD.position("wants"), descending: true },
            launch_form: form::launch::form(),
            stress_form: form::stress::form(),
            pin_form: form::pin::form(false),
            pin_subject: None,
            undoable: Vec::new(),
            notice: None,
        };
        state.set_theme(theme_index);
        state
    }

    /// One whose file has a mistake leaves the colours as they are.
    pub fn set_theme(&mut self, index: usize) {
        self.theme_index = index % self.preferences.themes.len();
        self.theme =
            *self.preferences.themes[self.theme_index].theme.as_ref().unwrap_or(&self.theme);
    }

    /// The name of the key for this.
    pub(super) fn key(&self, intent: Intent) -> String {
        self.preferences.keys.label(intent)
    }

    /// Keeps an open form's list of devices up to date.
    pub fn follow(&mut self, inventory: &Inventory) {
        if let Some(Dialog::Form(kind @ (FormKind::Launch | FormKind::Stress))) = self.dialog {
            self.form_mut(kind).refresh(inventory);
        }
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

    pub(super) fn tell(&mut self, tone: Tone, text: impl Into<Text>, at: Timestamp) {
        self.notice = Some(Notice { tone, text: text.into(), at });
    }
}
