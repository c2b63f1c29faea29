//! Tables that drop their least important columns to fit, and lists that turn a page at a time.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::model::{Absent, Reading};
use crate::present::metrics::{Metric, Shape};
use crate::ui::canvas::{Canvas, Hit, padded, take_top};
use crate::ui::row::Row;
use crate::ui::state::Sort;
use crate::ui::text::{fit, width_of};
use crate::ui::theme::Theme;
use crate::words::{Value, joined};

const GAP: usize = 2;
/// What the last column keeps before another is dropped for it.
const LEAST_REST: usize = 14;

pub struct Column {
    pub heading: String,
    pub shape: Shape,
    pub rank: u8,
    /// The metric that a click on it sorts by.
    pub sorts: Option<usize>,
}

impl Column {
    pub fn new(heading: &str, shape: Shape, rank: u8) -> Self {
        Self { heading: heading.to_owned(), shape, rank, sorts: None }
    }

    pub fn of_metrics<T>(metrics: &[&Metric<T>], sort: Option<Sort>) -> Vec<Self> {
        let column = |(index, metric): (usize, &&Metric<T>)| {
            let arrow = match sort.filter(|sort| sort.metric == index) {
                Some(Sort { descending: true, .. }) => "↓",
                Some(_) => "↑",
                None => "",
            };
            let heading = format!("{}{arrow}", metric.heading);
            // Without it, the order of the rows would make no sense.
            let rank = if arrow.is_empty() { metric.rank } else { 0 };
            Self { heading, shape: metric.shape, rank, sorts: sort.map(|_| index) }
        };
        metrics.iter().enumerate().map(column).collect()
    }
}

pub fn value_span(reading: &Reading<Value>, style: Style, theme: &Theme) -> Span<'static> {
    match reading {
        Ok(value) => Span::styled(value.to_string(), style),
        Err(reason @ (Absent::Lost | Absent::Stale)) => Span::styled(reason.word(), theme.bad),
        Err(reason) => Span::styled(reason.word(), theme.dim),
    }
}

/// With no allocation for the usual lengths, of which a frame has hundreds.
fn blank(length: usize) -> Span<'static> {
    "                ".get(..length).map_or_else(|| " ".repeat(length).into(), Span::raw)
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Line<'static>>>,
}

impl Table {
    /// Only these columns, in this order.
    pub fn with_only(self, places: &[usize]) -> Self {
        fn pick<T>(items: Vec<T>, places: &[usize]) -> Vec<T> {
            let mut items: Vec<_> = items.into_iter().map(Some).collect();
            places.iter().filter_map(|&place| items[place].take()).collect()
        }
        let rows = self.rows.into_iter().map(|row| pick(row, places)).collect();
        Self { columns: pick(self.columns, places), rows }
    }

    /// The columns that fit, each with its width.
    fn arrange(&self, width: usize) -> Vec<(usize, usize)> {
        let natural = |(index, column): (usize, &Column)| {
            let cells = self.rows.iter().map(|row| width_of(&row[index]));
            let widest = cells.fold(column.heading.chars().count(), usize::max);
            let width = match column.shape {
                Shape::Number(least) => widest.max(least.into()),
                Shape::Words(most) => widest.min(most.into()),
                Shape::Rest => LEAST_REST.max(column.heading.len()),
            };
            (index, width)
        };
        let mut kept: Vec<_> = self.columns.iter().enumerate().map(natural).collect();
        let needed =
            |kept: &[(usize, usize)]| kept.iter().map(|(_, width)| width + GAP).sum::<usize>();
        while needed(&kept) > width + GAP {
            let ranks =
                kept.iter().enumerate().map(|(at, &(index, _))| (self.columns[index].rank, at));
            let Some((1.., least_important)) = ranks.max() else { break };
            kept.remove(least_important);
        }
        let spare = (width + GAP).saturating_sub(needed(&kept));
        for (index, width) in &mut kept {
            *width += if self.columns[*index].shape == Shape::Rest { spare } else { 0 };
        }
        kept
    }

    fn join(&self, mut cells: Vec<Line<'static>>, arranged: &[(usize, usize)]) -> Line<'static> {
        let mut spans = Vec::new();
        for (position, &(index, width)) in arranged.iter().enumerate() {
            let cell = fit(std::mem::take(&mut cells[index]), width);
            let padding = width.saturating_sub(width_of(&cell));
            let before =
                if matches!(self.columns[index].shape, Shape::Number(_)) { padding } else { 0 };
            spans.push(blank(before + if position > 0 { GAP } else { 0 }));
            spans.extend(
                cell.spans
                    .into_iter()
                    .map(|span| Span::styled(span.content, cell.style.patch(span.style))),
            );
            if position + 1 < arranged.len() {
                spans.push(blank(padding - before));
            }
        }
        Line::from(spans)
    }

    /// The headings, then the rows.
    pub fn lines(mut self, width: u16, theme: &Theme) -> Vec<Line<'static>> {
        let arranged = self.arrange(width.into());
        let headings =
            self.columns.iter().map(|it| Line::styled(it.heading.clone(), theme.dim)).collect();
        let rows = std::mem::take(&mut self.rows);
        std::iter::once(headings).chain(rows).map(|cells| self.join(cells, &arranged)).collect()
    }

    /// `ids` says what each row is.
    pub fn draw(self, canvas: &mut Canvas, mut area: Rect, ids: &[Row]) {
        let heading = padded(take_top(&mut area, 1));
        let mut x = heading.x;
        for (index, width) in self.arrange(heading.width.into()) {
            if let Some(metric) = self.columns[index].sorts {
                canvas.on_click(Rect { x, width: width as u16, ..heading }, Hit::Heading(metric));
            }
            x += (width + GAP) as u16;
        }
        let mut lines = self.lines(heading.width, canvas.theme).into_iter();
        canvas.put(heading, lines.next().unwrap_or_default());
        list(canvas, area, ids, lines);
    }
}

/// Draws one line for each id, marks the selected one, and makes them all clickable.
pub fn list(
    canvas: &mut Canvas,
    area: Rect,
    ids: &[Row],
    lines: impl Iterator<Item = Line<'static>>,
) {
    for ((area, id), line) in area.rows().zip(ids).zip(lines) {
        canvas.put(padded(area), line);
        mark(canvas, area, id);
    }
}

pub fn mark(canvas: &mut Canvas, area: Rect, id: &Row) {
    canvas.on_click(area, Hit::Row(id.clone()));
    if canvas.selected.as_ref() == Some(id) {
        canvas.highlight(area);
    }
}

/// The page of `ids` that holds the selection, or the first.
pub fn page(canvas: &mut Canvas, ids: &[Row], height: usize) -> Range<usize> {
    let height = height.max(1);
    let selected = ids.iter().position(|id| Some(id) == canvas.selected.as_ref());
    if selected.is_some() {
        canvas.drawn.page = height;
    }
    let first = selected.unwrap_or(0) / height * height;
    first..ids.len().min(first + height)
}

/// "13-24 of 200", or nothing where all are shown.
pub fn page_note(page: &Range<usize>, total: usize) -> String {
    if page.len() == total {
        String::new()
    } else {
        format!("{}-{} of {total}", page.start + 1, page.end)
    }
}

/// Those that say anything, for beside a title.
pub fn notes(notes: [String; 2]) -> String {
    joined(notes.into_iter().filter(|note| !note.is_empty()), ", ")
}

/// A titled table of which only the page on show is ever built.
pub struct Listing<'a> {
    pub title: &'a str,
    pub note: String,
    pub ids: &'a [Row],
    /// What to say where there are no rows.
    pub empty: String,
    /// Leave out the title's rule on a small screen, unless there is a note to put in it.
    pub terse: bool,
}

impl Listing<'_> {
    pub fn height(&self, canvas: &Canvas) -> usize {
        let is_bare = self.terse && !canvas.roomy && self.note.is_empty();
        self.ids.len() + 1 + if is_bare { 0 } else { canvas.frame_height() }
    }

    pub fn draw(
        self,
        canvas: &mut Canvas,
        area: Rect,
        table: impl FnOnce(&Canvas, Range<usize>, u16) -> Table,
    ) {
        let fits = self.height(canvas) <= area.height.into();
        let is_bare = self.terse && !canvas.roomy && self.note.is_empty() && fits;
        let frame = if is_bare { 0 } else { canvas.frame_height() };
        let page = page(canvas, self.ids, usize::from(area.height).saturating_sub(frame + 1));
        let note = notes([page_note(&page, self.ids.len()), self.note]);
        let inner = if is_bare { area } else { canvas.panel(area, self.title, note) };
        if self.ids.is_empty() {
            let area = padded(inner);
            return canvas.put_all(
                area,
                crate::ui::text::paragraph(&self.empty, canvas.theme.dim, area.width),
            );
        }
        table(canvas, page.clone(), inner.width).draw(canvas, inner, &self.ids[page]);
    }
}
