//! The definition of a view: its title, its rows and how to draw it.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use super::row::Row;
use super::state::State;
use crate::analysis::Snapshot;

pub struct View {
    pub title: &'static str,
    /// The rows that can be selected, in order.
    pub rows: fn(&State, &Snapshot) -> Vec<Row>,
    pub draw: fn(&mut Canvas, Rect),
}
