//! What a view declares.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use super::row::Row;
use super::state::State;
use crate::analysis::Snapshot;

pub struct View {
    pub title: &'static str,
    /// What can be selected in it, in order.
    pub rows: fn(&State, &Snapshot) -> Vec<Row>,
    pub draw: fn(&mut Canvas, Rect),
}
