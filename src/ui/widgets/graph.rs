//! Filled graphs in Braille dots, two values to a cell.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::Series;
use crate::ui::canvas::GraphSpan;
use crate::ui::theme::Shades;
use crate::ui::{Canvas, padded};
use crate::words::age;

/// The Braille bits of a cell's left and right column, with 0 to 4 dots lit from the bottom.
const DOTS: [[u32; 5]; 2] = [[0, 0x40, 0x44, 0x46, 0x47], [0, 0x80, 0xa0, 0xb0, 0xb8]];

pub struct Graph {
    pub title: String,
    /// The latest value, formatted.
    pub latest: String,
    pub shades: Shades,
    /// The value at the top, or None to fit the values shown.
    pub top: Option<f64>,
    /// The unit in the scale's label.
    pub unit: &'static str,
}

impl Graph {
    pub fn of_series(mut self, canvas: &mut Canvas, area: Rect, series: &Series) {
        // A history too short to fill the graph is stretched. That also saves sending the terminal
        // a tall column of new cells in every frame.
        let columns = 2 * usize::from(area.width.saturating_sub(2));
        let fitting = canvas.snapshot.host.cpu_series.span().clamp(1, columns.max(1));
        let first = GraphSpan { intervals: fitting, is_labelled: false };
        let GraphSpan { intervals: shown, is_labelled } = canvas.graph_span.unwrap_or(first);
        let (unit, mut scale) = (self.unit, String::new());
        let span = age(canvas.snapshot.inventory.interval * (shown as u32 - 1));
        let fits = self.title.len() + self.latest.len() + span.len() + 13 <= area.width.into();
        match (is_labelled, canvas.has_boxes) {
            (false, true) => scale = format!(", last {span}"),
            (false, false) if fits => self.latest = format!("{}; last {span}", self.latest),
            _ => {}
        }
        let is_labelled = is_labelled || canvas.has_boxes || fits;
        canvas.graph_span = Some(GraphSpan { intervals: shown, is_labelled });
        let values = series.last(shown);
        // Values are picked from the right, so that the newest is never left out.
        let top = self.of_values(canvas, area, |count| {
            (0..count).rev().map(|back| values[shown - 1 - back * shown / count]).collect()
        });
        // Only a box has a lower edge to write on.
        let scale = Span::styled(format!(" 0-{top:.0}{unit}{scale} "), canvas.theme.dim);
        let width = scale.width() as u16;
        if canvas.has_boxes && area.height > 3 && width + 2 <= area.width {
            canvas.put(Rect::new(area.right() - 1 - width, area.bottom() - 1, width, 1), scale);
        }
    }

    /// `values(n)` returns n values. None is drawn as a gap, and zero as one row of dots. Returns
    /// the value at the top.
    pub fn of_values(
        self,
        canvas: &mut Canvas,
        area: Rect,
        values: impl Fn(usize) -> Vec<Option<f64>>,
    ) -> f64 {
        let inner = canvas.panel(area, self.title, self.latest);
        let plot = if canvas.has_boxes { inner } else { padded(inner) };
        let values = values(2 * usize::from(plot.width));
        let top = self.top.unwrap_or(match values.iter().flatten().copied().fold(0.0, f64::max) {
            0.0 => 1.0,
            whole @ 1.0.. => (whole * 1.25).ceil(),
            fraction => fraction * 1.25,
        });
        let dots_high = 4.0 * f64::from(plot.height);
        let height = |value: f64| ((value / top * dots_high).round() as usize).max(1);

        let heights: Vec<usize> = values.iter().map(|value| value.map_or(0, height)).collect();
        let tallest = heights.iter().max().map_or(0, |dots| dots.div_ceil(4));
        for (row, line) in plot.rows().rev().enumerate().take(tallest) {
            let style = self.shades.at((row as f64 + 0.7) / f64::from(plot.height));
            let lit = |height: usize| height.saturating_sub(4 * row).min(4);
            for (pair, cell) in heights.chunks(2).zip(canvas.grid.row(line)) {
                let pattern = DOTS[0][lit(pair[0])] | DOTS[1][lit(pair[1])];
                if let Some(glyph) = char::from_u32(0x2800 + pattern).filter(|_| pattern > 0) {
                    cell.set(glyph, style);
                }
            }
        }
        top
    }
}
