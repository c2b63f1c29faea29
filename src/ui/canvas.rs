//! What every view draws on, and what a frame leaves behind for the next input.

use crossterm::event::KeyCode;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};

use super::grid::{Glyph, Grid};
use super::keys::Intent;
use super::row::Row;
use super::state::State;
use super::text::fit;
use super::theme::Theme;
use crate::analysis::Snapshot;
use crate::model::Focus;
use crate::recording::PlayerCommand;

/// What a click means.
#[derive(Clone, Debug)]
pub enum Hit {
    Key(KeyCode),
    Row(Row),
    /// Of the table that this view sorts.
    Heading(usize),
    /// In the open dialog.
    Choice(usize),
    PlayerCommand(PlayerCommand),
}

#[derive(Default)]
pub struct Drawn {
    pub(super) hits: Vec<(Rect, Hit)>,
    /// How many rows Page Down moves.
    pub(super) page: usize,
    pub(super) furthest_scroll: usize,
    /// Whose threads are on show, and so worth reading at every sample.
    pub threads: Focus,
}

impl Drawn {
    pub(super) fn at(&self, x: u16, y: u16) -> Option<&Hit> {
        self.hits.iter().rfind(|(area, _)| area.contains(Position { x, y })).map(|(_, hit)| hit)
    }
}

pub struct Canvas<'a> {
    pub grid: &'a mut Grid,
    pub state: &'a State,
    pub snapshot: &'a Snapshot<'a>,
    pub theme: &'a Theme,
    pub selected: Option<Row>,
    /// Whether there is room for boxes round the panels.
    pub roomy: bool,
    /// How many intervals the graphs show. The first of them decides, and the first with room says so.
    pub graph_span: Option<(usize, bool)>,
    pub drawn: Drawn,
}

/// Takes up to `height` rows off the top of `area`.
pub fn take_top(area: &mut Rect, height: usize) -> Rect {
    let height = height.min(area.height.into()) as u16;
    let top = Rect { height, ..*area };
    (area.y, area.height) = (area.y + height, area.height - height);
    top
}

pub fn take_bottom(area: &mut Rect, height: usize) -> Rect {
    let mut bottom = *area;
    let kept = usize::from(area.height).saturating_sub(height);
    *area = take_top(&mut bottom, kept);
    bottom
}

/// Columns of equal width.
pub fn side_by_side(area: Rect, count: usize) -> impl Iterator<Item = Rect> {
    let edge = move |index: usize| area.x + (usize::from(area.width) * index / count) as u16;
    (0..count).map(move |index| Rect {
        x: edge(index),
        width: edge(index + 1) - edge(index),
        ..area
    })
}

impl Canvas<'_> {
    /// On the first row of `area`, cut with an ellipsis if it is too long.
    pub fn put(&mut self, area: Rect, line: impl Into<Line<'static>>) {
        let line = fit(line.into(), area.width.into());
        line.iter().fold(area, |rest, span| self.grid.write(rest, span, line.style));
    }

    pub fn put_all(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'static>>) {
        for (row, line) in area.rows().zip(lines) {
            self.put(row, line);
        }
    }

    /// Marks a row as selected, with more than colour.
    pub fn highlight(&mut self, row: Rect) {
        self.put(Rect { width: row.width.min(1), ..row }, Span::styled("▸", self.theme.key));
        for cell in self.grid.row(row) {
            cell.ink.apply(self.theme.selected);
            // Reversed, a full bar would look empty.
            if matches!(cell.glyph, Glyph::Plain('▁'..='▓')) {
                cell.ink.effects.remove(Modifier::REVERSED);
            }
        }
    }

    /// " Press l to launch", or nothing where that would not work.
    pub fn offer(&self, intent: Intent, deed: &str) -> String {
        let works = intent.applies(&self.state.mode) && !self.state.read_only;
        if works { format!(" Press {} to {deed}.", self.state.key(intent)) } else { String::new() }
    }

    pub fn on_click(&mut self, area: Rect, hit: Hit) {
        self.drawn.hits.push((area, hit));
    }

    /// The rows that `panel` takes for itself.
    pub fn frame_height(&self) -> usize {
        if self.roomy { 2 } else { 1 }
    }

    /// Draws a box, or on a small screen a rule, and returns what is inside.
    pub fn panel(&mut self, area: Rect, title: impl Into<String>, note: impl Into<String>) -> Rect {
        self.framed(area, self.roomy, &title.into(), &note.into())
    }

    pub fn framed(&mut self, area: Rect, is_box: bool, title: &str, note: &str) -> Rect {
        let inner = self.outline(area, is_box);
        let mut heading =
            vec![Span::styled(format!(" {title} "), self.theme.text.patch(self.theme.title))];
        if !note.is_empty() {
            heading.push(Span::styled(format!("{note} "), self.theme.dim));
        }
        let heading = heading.into_iter().map(|span| {
            // Or the border's style would show through.
            let plain = ratatui::style::Style::reset().patch(self.theme.text);
            Span::styled(span.content, plain.patch(span.style))
        });
        self.put(area.inner(Margin::new(1, 0)), heading.collect::<Line>());
        inner
    }

    fn outline(&mut self, mut area: Rect, is_box: bool) -> Rect {
        let (whole, top) = (area, take_top(&mut area, 1));
        self.grid.fill(top, '─', self.theme.border);
        if !is_box {
            return area;
        }
        let bottom = take_bottom(&mut area, 1);
        self.grid.fill(bottom, '─', self.theme.border);
        let sides =
            [(whole.columns().next_back(), ['╮', '╯']), (whole.columns().next(), ['╭', '╰'])];
        for (side, [upper, lower]) in sides {
            for (part, glyph) in [(top, upper), (area, '│'), (bottom, lower)] {
                self.grid.fill(
                    part.intersection(side.unwrap_or_default()),
                    glyph,
                    self.theme.border,
                );
            }
        }
        padded(area)
    }

    /// Shows lines from the state's scroll position on.
    pub fn put_scrolled(&mut self, area: Rect, lines: Vec<Line<'static>>) {
        let (height, total) = (usize::from(area.height), lines.len());
        (self.drawn.page, self.drawn.furthest_scroll) = (height, total.saturating_sub(height));
        let skipped = self.state.scroll.min(self.drawn.furthest_scroll);
        self.put_leading(area, lines.into_iter().skip(skipped).collect(), "↓");
    }

    /// Shows as many lines as fit, and says how to see the rest.
    pub fn put_leading(&mut self, area: Rect, mut lines: Vec<Line<'static>>, key: &str) {
        let height = usize::from(area.height);
        if lines.len() > height && height > 1 {
            let more = format!("{} more lines: press {key}", lines.len() - height + 1);
            lines[height - 1] = Line::styled(more, self.theme.dim);
        }
        self.put_all(area, lines);
    }
}

/// A column of space on each side.
pub fn padded(area: Rect) -> Rect {
    area.inner(Margin::new(1, 0))
}
