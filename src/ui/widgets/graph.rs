//! Filled graphs in Braille dots, two values to a cell.

use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::history::Series;
use crate::ui::canvas::{Canvas, padded};

/// The dots of a cell's left and right column, from the bottom up.
const DOTS: [[u32; 4]; 2] = [[0x40, 0x04, 0x02, 0x01], [0x80, 0x20, 0x10, 0x08]];

pub struct Graph {
    pub title: String,
    /// The latest value, in words.
    pub latest: String,
    pub style: Style,
    /// The value at the top. None to fit the values shown.
    pub top: Option<f64>,
}

impl Graph {
    pub fn of_series(self, canvas: &mut Canvas, area: Rect, series: &Series) {
        self.of_values(canvas, area, |count| series.last(count));
    }

    /// `values` gives as many as it is asked for. None is a gap; zero is one row of dots.
    pub fn of_values(
        self,
        canvas: &mut Canvas,
        area: Rect,
        values: impl Fn(usize) -> Vec<Option<f64>>,
    ) {
        let inner = canvas.panel(area, self.title, self.latest);
        let plot = if canvas.roomy { inner } else { padded(inner) };
        let values = values(2 * usize::from(plot.width));
        let greatest = values.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let top = self.top.unwrap_or(greatest * 1.25);
        let dots_high = 4.0 * f64::from(plot.height);
        let height = |value: f64| ((value / top * dots_high).round() as usize).max(1);

        for (pair, x) in values.chunks(2).zip(plot.left()..plot.right()) {
            for (row, y) in (plot.top()..plot.bottom()).rev().enumerate() {
                let column = |(value, dots): (&Option<f64>, [u32; 4])| {
                    let lit = value.map_or(0, height).saturating_sub(4 * row).min(4);
                    dots[..lit].iter().sum::<u32>()
                };
                let pattern: u32 = pair.iter().zip(DOTS).map(column).sum();
                let Some(glyph) = char::from_u32(0x2800 + pattern).filter(|_| pattern > 0) else {
                    break;
                };
                canvas.buffer[(x, y)].set_char(glyph).set_style(self.style);
            }
        }
    }
}
