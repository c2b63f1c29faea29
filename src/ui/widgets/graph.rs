//! Filled graphs in Braille dots, two values to a cell.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::Series;
use crate::ui::canvas::{Canvas, padded};
use crate::ui::theme::Shades;
use crate::words::age;

/// A cell's left and right column, with from none to four dots lit from the bottom up.
const DOTS: [[u32; 5]; 2] = [[0, 0x40, 0x44, 0x46, 0x47], [0, 0x80, 0xa0, 0xb0, 0xb8]];

pub struct Graph {
    pub title: String,
    /// The latest value, in words.
    pub latest: String,
    pub shades: Shades,
    /// The value at the top. None to fit the values shown.
    pub top: Option<f64>,
    /// For the scale.
    pub unit: &'static str,
}

impl Graph {
    pub fn of_series(mut self, canvas: &mut Canvas, area: Rect, series: &Series) {
        // Until there is enough to fill it, what there is gets stretched. That also spares the
        // terminal a tall column of new cells in every frame.
        let columns = 2 * usize::from(area.width.saturating_sub(2));
        let fitting = canvas.snapshot.host.cpu_series.span().clamp(1, columns.max(1));
        let (shown, is_told) = canvas.graph_span.unwrap_or((fitting, false));
        let (unit, mut scale) = (self.unit, String::new());
        let span = age(canvas.snapshot.inventory.interval * (shown as u32 - 1));
        let has_room = self.title.len() + self.latest.len() + span.len() + 13 <= area.width.into();
        match (is_told, canvas.roomy) {
            (false, true) => scale = format!(", last {span}"),
            (false, false) if has_room => self.latest = format!("{}; last {span}", self.latest),
            _ => {}
        }
        canvas.graph_span = Some((shown, is_told || canvas.roomy || has_room));
        let values = series.last(shown);
        // From the right, so that the newest is never left out.
        let top = self.of_values(canvas, area, |count| {
            (0..count).rev().map(|back| values[shown - 1 - back * shown / count]).collect()
        });
        // Only a box has a lower edge to write on.
        let scale = Span::styled(format!(" 0-{top:.0}{unit}{scale} "), canvas.theme.dim);
        let width = scale.width() as u16;
        if canvas.roomy && area.height > 3 && width + 2 <= area.width {
            canvas.put(Rect::new(area.right() - 1 - width, area.bottom() - 1, width, 1), scale);
        }
    }

    /// `values` gives as many as it is asked for. None is a gap; zero is one row of dots. Returns
    /// the value at the top.
    pub fn of_values(
        self,
        canvas: &mut Canvas,
        area: Rect,
        values: impl Fn(usize) -> Vec<Option<f64>>,
    ) -> f64 {
        let inner = canvas.panel(area, self.title, self.latest);
        let plot = if canvas.roomy { inner } else { padded(inner) };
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
