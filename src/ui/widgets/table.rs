//! Tables that drop their least important columns to fit, and paged lists.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::model::{Absent, Reading};
use crate::present::metrics::{Metric, Shape};
use crate::ui::state::Sort;
use crate::ui::text::{fit, fit_command, paragraph, width_of};
use crate::ui::{Canvas, Hit, Row, Theme, padded, take_top};
use crate::words::{Value, joined};

const GAP: usize = 2;
/// Other columns are dropped to keep the `Fill` column at least this wide, or a quarter of the table.
const MIN_FILL_WIDTH: usize = 14;

pub struct Column {
    pub heading: String,
    pub shape: Shape,
    pub rank: u8,
    /// The metric that a click on the heading sorts by.
    pub sort_metric: Option<usize>,
}

impl Column {
    pub fn new(heading: &str, shape: Shape, rank: u8) -> Self {
        Self { heading: heading.to_owned(), shape, rank, sort_metric: None }
    }

    pub fn of_metrics<T>(metrics: &[&Metric<T>], sort: Option<Sort>) -> Vec<Self> {
        let column = |(index, metric): (usize, &&Metric<T>)| {
            let arrow = match sort.filter(|sort| sort.metric == index) {
                Some(Sort { descending: true, .. }) => "↓",
                Some(_) => "↑",
                None => "",
            };
            let heading = format!("{}{arrow}", metric.heading);
            // The sort column is never dropped, or the order of the rows would make no sense.
            let rank = if arrow.is_empty() { metric.rank } else { 0 };
            Self { heading, shape: metric.shape, rank, sort_metric: sort.map(|_| index) }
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

/// Short padding is not allocated, because a frame has hundreds of such spans.
fn blank(length: usize) -> Span<'static> {
    "                ".get(..length).map_or_else(|| " ".repeat(length).into(), Span::raw)
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Line<'static>>>,
}

impl Table {
    /// A row for each item, and a column for each metric.
    pub fn of_metrics<T, Item>(
        metrics: &[&Metric<T>],
        sort: Option<Sort>,
        items: &[Item],
        cell: impl Fn(&Item, &Metric<T>) -> Line<'static>,
    ) -> Self {
        let row = |item| metrics.iter().map(|metric| cell(item, metric)).collect();
        Self { columns: Column::of_metrics(metrics, sort), rows: items.iter().map(row).collect() }
    }

    /// Keeps only these columns, in this order.
    pub fn with_only(self, indexes: &[usize]) -> Self {
        fn pick<T>(items: Vec<T>, indexes: &[usize]) -> Vec<T> {
            let mut items: Vec<_> = items.into_iter().map(Some).collect();
            indexes.iter().filter_map(|&index| items[index].take()).collect()
        }
        let rows = self.rows.into_iter().map(|row| pick(row, indexes)).collect();
        Self { columns: pick(self.columns, indexes), rows }
    }

    /// The index of the column whose heading begins so, if it fits.
    pub fn shown(&self, heading: &str, width: u16) -> Option<usize> {
        let mut indexes = self.arrange(width.into()).into_iter().map(|(index, _)| index);
        indexes.find(|&index| self.columns[index].heading.starts_with(heading))
    }

    /// The index and width of each column that fits.
    fn arrange(&self, width: usize) -> Vec<(usize, usize)> {
        let natural = |(index, column): (usize, &Column)| {
            let cells = self.rows.iter().map(|row| width_of(&row[index]));
            let widest = cells.fold(column.heading.chars().count(), usize::max);
            let width = match column.shape {
                Shape::Number(min) => widest.max(min.into()),
                Shape::Text(max) => widest.min(max.into()),
                Shape::Fill => widest.min(width / 4).max(MIN_FILL_WIDTH).max(column.heading.len()),
            };
            (index, width)
        };
        let mut kept: Vec<_> = self.columns.iter().enumerate().map(natural).collect();
        let needed =
            |kept: &[(usize, usize)]| kept.iter().map(|(_, width)| width + GAP).sum::<usize>();
        let mut dropped = Vec::new();
        while needed(&kept) > width + GAP {
            let ranks =
                kept.iter().enumerate().map(|(at, &(index, _))| (self.columns[index].rank, at));
            let Some((1.., least_important)) = ranks.max() else { break };
            dropped.push(kept.remove(least_important));
        }
        // A wide column that had to go may have left room for narrower ones.
        for column in dropped.into_iter().rev() {
            if needed(&kept) + column.1 <= width {
                kept.insert(kept.partition_point(|it| it.0 < column.0), column);
            }
        }
        let spare = (width + GAP).saturating_sub(needed(&kept));
        for (index, width) in &mut kept {
            *width += if self.columns[*index].shape == Shape::Fill { spare } else { 0 };
        }
        kept
    }

    fn join(&self, mut cells: Vec<Line<'static>>, arranged: &[(usize, usize)]) -> Line<'static> {
        let mut spans = Vec::new();
        for (position, &(index, width)) in arranged.iter().enumerate() {
            let fit =
                if self.columns[index].heading.starts_with("command") { fit_command } else { fit };
            let cell = fit(std::mem::take(&mut cells[index]), width);
            let padding = width.saturating_sub(width_of(&cell));
            let before =
                if matches!(self.columns[index].shape, Shape::Number(_)) { padding } else { 0 };
            spans.push(blank(before + if position > 0 { GAP } else { 0 }));
            let style = cell.style;
            spans
                .extend(cell.into_iter().map(|it| Span::styled(it.content, style.patch(it.style))));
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

    /// `ids` identifies each row.
    pub fn draw(self, canvas: &mut Canvas, mut area: Rect, ids: &[Row]) {
        let heading = padded(take_top(&mut area, 1));
        let mut x = heading.x;
        for (index, width) in self.arrange(heading.width.into()) {
            if let Some(metric) = self.columns[index].sort_metric {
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

/// Joins the notes that are not empty, for display beside a title.
pub fn notes(notes: [String; 2]) -> String {
    joined(notes.into_iter().filter(|note| !note.is_empty()), ", ")
}

/// A table in a panel. Only the visible page is built.
pub struct Listing<'a> {
    pub title: &'a str,
    pub note: String,
    pub ids: &'a [Row],
    /// The text shown when there are no rows.
    pub empty: String,
    /// Whether to omit the title line on a small screen, unless there is a note to show in it.
    pub compact: bool,
}

impl Listing<'_> {
    /// Whether it has no frame, provided that all its rows fit.
    fn is_bare(&self, canvas: &Canvas) -> bool {
        self.compact && !canvas.has_boxes && self.note.is_empty()
    }

    pub fn height(&self, canvas: &Canvas) -> usize {
        self.ids.len() + 1 + if self.is_bare(canvas) { 0 } else { canvas.frame_height() }
    }

    pub fn draw(
        self,
        canvas: &mut Canvas,
        area: Rect,
        table: impl FnOnce(&Canvas, Range<usize>, u16) -> Table,
    ) {
        let is_bare = self.is_bare(canvas) && self.height(canvas) <= area.height.into();
        let frame = if is_bare { 0 } else { canvas.frame_height() };
        let page = page(canvas, self.ids, usize::from(area.height).saturating_sub(frame + 1));
        let note = notes([page_note(&page, self.ids.len()), self.note]);
        let inner = if is_bare { area } else { canvas.panel(area, self.title, note) };
        if self.ids.is_empty() {
            let area = padded(inner);
            return canvas.put_all(area, paragraph(&self.empty, canvas.theme.dim, area.width));
        }
        table(canvas, page.clone(), inner.width).draw(canvas, inner, &self.ids[page]);
    }
}
