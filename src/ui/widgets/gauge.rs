//! Bars one row high.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::Span;

use crate::history::Series;
use crate::model::Urgency;
use crate::report::glyphs;
use crate::ui::theme::Theme;

pub fn meter(share: f64, width: usize, style: Style, theme: &Theme) -> [Span<'static>; 2] {
    let filled = ((share * width as f64).ceil() as usize).min(width);
    [
        Span::styled("■".repeat(filled), style),
        Span::styled("·".repeat(width - filled), theme.border),
    ]
}

/// The latest values against `top`, or against their greatest if that is more.
pub fn trend(series: &Series, top: f64, width: usize, style: Style) -> Span<'static> {
    let values = series.last(width);
    let top = values.iter().flatten().copied().fold(top, f64::max);
    // Short of a full cell, so that one row does not run into the next.
    let cells =
        values.into_iter().map(|value| glyphs::level(value.map(|value| value / top * 6.0 / 7.0)));
    Span::styled(cells.collect::<String>(), style)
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
        let whole = furthest.mul_f64(1.25).max(self.elapsed);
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
