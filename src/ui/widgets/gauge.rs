//! Bars one row high.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::Span;

use crate::analysis::Series;
use crate::model::Urgency;
use crate::present::glyphs;
use crate::ui::theme::{Shades, Theme};

/// One span for each run of a style.
fn runs(cells: impl Iterator<Item = (char, Style)>) -> Vec<Span<'static>> {
    let mut spans: Vec<Span> = Vec::new();
    for (glyph, style) in cells {
        match spans.last_mut().filter(|span| span.style == style) {
            Some(span) => span.content.to_mut().push(glyph),
            None => spans.push(Span::styled(glyph.to_string(), style)),
        }
    }
    spans
}

pub fn meter(share: f64, width: usize, shades: &Shades, theme: &Theme) -> Vec<Span<'static>> {
    let filled = (share * width as f64).ceil() as usize;
    // The darkest shades are for the foot of a large area, and a short bar would be lost in them.
    let shade = |cell: usize| shades.at(0.3 + 0.7 * cell as f64 / width as f64);
    runs(
        (0..width).map(|cell| if cell < filled { ('■', shade(cell)) } else { ('·', theme.border) }),
    )
}

/// The latest values against `top`, or against their greatest if that is more.
pub fn trend(series: &Series, top: f64, width: usize, shades: &Shades) -> Vec<Span<'static>> {
    let values = series.last(width);
    let top = values.iter().flatten().copied().fold(top, f64::max);
    // Short of a full cell, so that one row does not run into the next.
    runs(values.into_iter().map(|value| {
        let share = value.map(|value| value / top);
        let level = share.map(|share| (share * 6.0).round() / 7.0);
        (glyphs::level(level), shades.at(0.15 + 0.7 * level.unwrap_or(0.0)))
    }))
}

/// What a bar spans that has no mark to reach.
const OPEN_ENDED: Duration = Duration::from_secs(10);

pub struct KernelBar {
    pub elapsed: Duration,
    pub timeout: Option<Duration>,
    pub display_watchdog: Option<Duration>,
    pub urgency: Urgency,
}

impl KernelBar {
    /// Its fill changes with its colour, for screens that have none.
    pub fn look(urgency: Urgency, theme: &Theme) -> (&'static str, Style) {
        match urgency {
            Urgency::Preparing => ("█", theme.dim),
            Urgency::Running => ("█", theme.good),
            Urgency::NearTimeout => ("▓", theme.warning),
            Urgency::Overdue => ("▒", theme.bad),
        }
    }

    /// `┃` marks the timeout, and `W` the display's watchdog.
    pub fn spans(&self, width: usize, theme: &Theme) -> Vec<Span<'static>> {
        let furthest = self.timeout.max(self.display_watchdog).unwrap_or(OPEN_ENDED);
        let whole = furthest.saturating_add(furthest / 4).max(self.elapsed);
        let cell = |time: Duration| (time.div_duration_f64(whole) * width as f64) as usize;
        let (fill, style) = Self::look(self.urgency, theme);
        let mut cells = vec![Span::styled(fill, style); cell(self.elapsed).min(width)];
        cells.resize(width, Span::styled("·", theme.border));

        let timeout = self.timeout.map(cell);
        // Each keeps a cell of its own, even where the two times are equal.
        let watchdog =
            self.display_watchdog.map(cell).map(|at| at + usize::from(Some(at) == timeout));
        let marks = [(timeout, "┃", theme.title), (watchdog, "W", theme.warning)];
        for (at, mark, style) in marks {
            if let Some(cell) = at.and_then(|at| cells.get_mut(at)) {
                *cell = Span::styled(mark, style);
            }
        }
        cells
    }
}
