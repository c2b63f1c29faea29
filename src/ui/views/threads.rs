//! The Threads view, and one process's threads wherever they are shown.

use std::time::Duration;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{host, processes};
use crate::analysis::{Process, Thread, Threads};
use crate::model::{Focus, IDLE_THREAD_PERIOD, RunState, Timestamp};
use crate::present::core_map::{self, Ink};
use crate::present::metrics::{self, Metric};
use crate::ui::canvas::{Canvas, padded, take_bottom, take_top};
use crate::ui::row::Row;
use crate::ui::view::View;
use crate::ui::widgets::table::{Column, Listing, Table, notes, page_note, value_span};
use crate::words::age;

pub const VIEW: View = View {
    title: "Threads",
    rows: |state, snapshot| state.threads(snapshot).into_iter().map(Row::of_thread).collect(),
    draw,
};

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let snapshot = canvas.snapshot;
    canvas.drawn.threads = Focus::Node;
    draw_cores(canvas, &mut area);
    let threads = canvas.state.threads(snapshot);
    let ids: Vec<Row> = threads.iter().copied().map(Row::of_thread).collect();
    let note = notes([processes::filter_note(canvas), staleness(canvas, &snapshot.processes)]);
    let empty = if snapshot.processes.is_empty() {
        "No process uses a GPU or OpenCL, or has busy threads pinned together. --pid PID shows any other."
    } else if canvas.state.filter.trim().is_empty() {
        "No thread has been read."
    } else {
        processes::NO_MATCH
    };
    let listing =
        Listing { title: "Threads", note, ids: &ids, empty: empty.to_owned(), terse: false };
    listing.draw(canvas, area, |canvas, page, _| {
        let columns = Column::of_metrics(metrics::THREAD.columns(), Some(canvas.state.thread_sort));
        Table { columns, rows: cells(canvas, metrics::THREAD.columns(), &threads[page]) }
            .with_only(&canvas.state.preferences.columns.threads)
    });
}

/// Beside the threads on a wide screen, and otherwise above them. It takes its room off `area`.
fn draw_cores(canvas: &mut Canvas, area: &mut Rect) {
    const BESIDE_FROM: u16 = 150;
    let (snapshot, theme, frame) = (canvas.snapshot, canvas.theme, canvas.frame_height());
    let is_beside = area.width >= BESIDE_FROM;
    let width = if is_beside { (area.width - 96).min(84) } else { area.width };
    let height = (usize::from(area.height) / if is_beside { 1 } else { 2 }).saturating_sub(frame);
    let span = |(text, ink)| {
        Span::styled(
            text,
            match ink {
                Ink::Plain => Style::new(),
                Ink::Dim => theme.dim,
                Ink::Title => theme.title,
                Ink::Load => theme.key,
                Ink::Warning => theme.warning,
            },
        )
    };
    let rows = core_map::map(
        snapshot,
        usize::from(width).saturating_sub(if canvas.roomy { 4 } else { 2 }),
        height,
    );
    let mut lines: Vec<Line> =
        rows.into_iter().map(|row| row.into_iter().map(span).collect()).collect();
    if let Some(last) = height.checked_sub(1).filter(|_| lines.len() > height) {
        lines[last] = Line::styled(
            format!("{} more lines in `gpudog threads`", lines.len() - last),
            theme.dim,
        );
    }
    let panel = if is_beside {
        let mut panel = Rect { width, ..*area };
        (area.x, area.width) = (area.x + width, area.width - width);
        let spare = height.saturating_sub(lines.len());
        if spare >= frame + 3 {
            host::draw_graph(canvas, take_bottom(&mut panel, spare));
        }
        panel
    } else {
        take_top(area, lines.len().min(height) + frame)
    };
    let inner = canvas.panel(panel, "Cores", host::summary(&snapshot.host));
    canvas.put_all(padded(inner), lines);
}

/// Threads that were not on show are read only now and then, until the next sample. Idle ones are
/// even then.
fn staleness(canvas: &Canvas, processes: &[Process]) -> String {
    let oldest = |time: fn(&Threads) -> Option<Timestamp>| {
        processes.iter().filter_map(|process| time(&process.threads)).min()
    };
    let (snapshot, latest) = (canvas.snapshot, canvas.snapshot.sampled_at());
    match (oldest(|it| it.read_at), oldest(|it| it.all_read_at)) {
        (Some(read), _) if Some(read) < latest => {
            format!("read {} ago", age(snapshot.now.since(read)))
        }
        // In whole periods, or the note would change in every frame.
        (_, Some(read)) if !snapshot.inventory.demo => {
            let lag = latest.map_or(Duration::ZERO, |it| it.since(read));
            let periods = lag.div_duration_f64(IDLE_THREAD_PERIOD).ceil().max(1.0) as u32;
            format!("idle ones read within {}", age(periods * IDLE_THREAD_PERIOD))
        }
        _ => String::new(),
    }
}

fn cells(
    canvas: &Canvas,
    columns: &[&Metric<Thread>],
    threads: &[&Thread],
) -> Vec<Vec<Line<'static>>> {
    let theme = canvas.theme;
    let row = |thread: &&Thread| {
        let main = canvas.snapshot.process(thread.pid).and_then(|it| it.sample.status().ok());
        let is_pinned =
            main.is_some_and(|main| thread.sample.allowed_cpus.count() < main.allowed_cpus.count());
        let cell = |metric: &&Metric<Thread>| {
            let style = match (metric.heading, thread.sample.state) {
                ("state", RunState::Running) => theme.good,
                ("state", RunState::Sleeping) => theme.dim,
                ("state", _) => theme.warning,
                ("waits", _) if thread.wait_percent().is_ok_and(|it| it >= 25.0) => theme.warning,
                ("allowed CPUs", _) if is_pinned => theme.warning,
                _ => Style::new(),
            };
            let mut line =
                Line::from(value_span(&(metric.read)(thread, canvas.snapshot), style, theme));
            if is_pinned && metric.heading == "allowed CPUs" {
                line.push_span(Span::styled(" (!)", style));
            }
            line
        };
        columns.iter().map(cell).collect()
    };
    threads.iter().map(row).collect()
}

/// The first `most` of a process's threads, without the columns that name the process.
pub fn lines_of(
    canvas: &mut Canvas,
    process: &Process,
    most: usize,
    width: u16,
) -> Vec<Line<'static>> {
    canvas.drawn.threads = Focus::Of(process.pid());
    let columns = &metrics::THREAD.columns()[metrics::THREAD.position("TID")..];
    let mut threads = canvas.state.threads_of(process, canvas.snapshot);
    threads.truncate(most);
    let table = Table {
        columns: Column::of_metrics(columns, None),
        rows: cells(canvas, columns, &threads),
    };
    table.lines(width, canvas.theme)
}

/// The process whose threads the overview shows: the selected one, or the selected GPU's first.
pub fn subject<'a>(canvas: &Canvas<'a>, shown: &[&'a Process]) -> Option<&'a Process> {
    let (row, snapshot) = (canvas.selected.as_ref(), canvas.snapshot);
    let gpu = row.and_then(|row| row.gpu(snapshot));
    let is_on_gpu =
        |process: &&Process| gpu.is_some_and(|gpu| gpu.sample.client(process.pid()).is_some());
    let mut visible = shown.iter().copied().filter(|process| process.sample.status.is_ok());
    let selected = row.and_then(|row| row.process(snapshot)).filter(|it| it.sample.status.is_ok());
    selected.or(visible.clone().find(is_on_gpu)).or(visible.next())
}

pub fn draw_of(canvas: &mut Canvas, area: Rect, process: &Process) {
    let total = process.threads.len();
    let shown = total.min(usize::from(area.height).saturating_sub(canvas.frame_height() + 1));
    let note =
        notes([page_note(&(0..shown), total), staleness(canvas, std::slice::from_ref(process))]);
    let inner = padded(canvas.panel(area, format!("Threads of {}", process.sample.label()), note));
    let lines = lines_of(canvas, process, shown, inner.width);
    canvas.put_all(inner, lines);
}
