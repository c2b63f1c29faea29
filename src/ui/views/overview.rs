//! The Overview. Tables get their rows first; graphs, findings and threads get what is left.

use ratatui::layout::Rect;

use super::{ended, gpu_graphs, gpus, host, operations, processes, summary, threads};
use crate::analysis::{Ending, Process, Snapshot};
use crate::model::ProcessSummary;
use crate::present::metrics::{GPU, PROCESS};
use crate::ui::lists::{self, ProcessLine};
use crate::ui::{Canvas, Legend, Row, State, View, take_bottom, take_top};

pub const VIEW: View = View {
    title: "Overview",
    rows: |state, snapshot| {
        let operations = lists::recent_operations(snapshot).into_iter().map(Row::Operation);
        let processes = state.process_lines(snapshot);
        let devices = lists::devices(snapshot).into_iter();
        let past = state.shows_failed.get().then(|| ended::rows(&failed(state, snapshot)));
        let processes = processes.iter().map(ProcessLine::row);
        devices.chain(processes).chain(past.unwrap_or_default()).chain(operations).collect()
    },
    draw,
    legends: || {
        vec![
            Legend::of("Columns of GPUs", &GPU),
            Legend::of("Columns of processes", &PROCESS),
            threads::legend(),
            ended::legend(),
            operations::legend(),
        ]
    },
};

/// The process table reserves this many rows, so that a new process does not shift the layout.
const MIN_PROCESS_ROWS: usize = 3;
const MAX_ENDED_ROWS: usize = 3;
/// The width that the thread table needs, and the width of each summary panel beside it.
const THREADS_WIDTH: u16 = 76;
const SUMMARY_WIDTH: u16 = 56;

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (snapshot, frame) = (canvas.snapshot, canvas.frame_height());
    let height = usize::from(area.height);
    let gpu_height = gpus::height(canvas, area.width).min(height / 2);
    gpus::draw(canvas, take_top(&mut area, gpu_height));

    let recent = lists::recent_operations(snapshot);
    canvas.state.folds_jobs.set(false);
    let mut process_lines = canvas.state.process_lines(snapshot);
    let reserved = if recent.is_empty() { frame + 1 } else { 2 * frame + 1 + recent.len() };
    if process_lines.len() + reserved > usize::from(area.height) {
        canvas.state.folds_jobs.set(true);
        process_lines = canvas.state.process_lines(snapshot);
    }
    let ids: Vec<Row> = process_lines.iter().map(ProcessLine::row).collect();
    let shown: Vec<_> = process_lines.iter().filter_map(ProcessLine::process).collect();
    let listing = processes::listing(canvas, &ids);
    let process_height = listing.height(canvas);
    // The host's line has a lower priority than running operations, and a higher one than ended
    // ones.
    let running = recent.iter().filter(|&&id| snapshot.is_running(id)).count();
    let free = usize::from(area.height).saturating_sub(process_height + frame + 1);
    let operation_rows = recent.len().min(free).max(running.min(height / 4)).max(1);
    if !recent.is_empty() {
        let panel = take_bottom(&mut area, operation_rows + frame);
        operations::draw_list(canvas, panel, "Kernels and stress", &recent, "");
    }

    let fits_exactly = process_height == usize::from(area.height);
    let process_height = process_height + MIN_PROCESS_ROWS.saturating_sub(ids.len());
    let past = failed(canvas.state, snapshot);
    let past_height = ended::height(canvas, past.len().min(MAX_ENDED_ROWS));
    // The graphs keep their least height, unless the selection is there.
    let for_graphs = if matches!(canvas.selected, Some(Row::Ended(..))) { 0 } else { frame + 4 };
    let has_room = usize::from(area.height) >= process_height + past_height + for_graphs;
    canvas.state.shows_failed.set(has_room);
    if has_room {
        ended::draw(canvas, take_bottom(&mut area, past_height), &past);
    }
    let spare = usize::from(area.height).saturating_sub(process_height);
    let process = threads::shown_process(canvas, &shown);
    // Two rows of graphs come before the threads of a process that the user has not selected.
    let is_selected = matches!(canvas.selected, Some(Row::Process(_)));
    let needed = if is_selected || canvas.has_boxes { 2 * frame + 8 } else { 18 };
    let has_bottom = spare >= needed && (process.is_some() || spare >= 24);
    let bottom_height = if has_bottom { (spare * 2 / 5).clamp(frame + 4, 18) } else { 0 };
    draw_bottom(canvas, take_bottom(&mut area, bottom_height), process);
    let graph_height = if spare < frame + 4 { 0 } else { spare - bottom_height };
    if graph_height > 0 {
        let selected = canvas.selected.as_ref().and_then(|row| row.gpu(snapshot));
        let gpu = selected.or(snapshot.gpus.first());
        gpu_graphs::draw_with_host(canvas, take_top(&mut area, graph_height), gpu);
    } else if !fits_exactly {
        host::draw_line(canvas, take_top(&mut area, 1));
    }
    listing.draw(canvas, area, |canvas, page, _| processes::table(canvas, &process_lines[page]));
}

fn failed<'a>(state: &State, snapshot: &Snapshot<'a>) -> Vec<&'a ProcessSummary> {
    let mut all = ended::list(state, snapshot, ended::LATELY);
    all.retain(|it| Ending::of(it, &snapshot.inventory).has_failed());
    all
}

/// Draws a process's threads, and beside them the findings and events if they fit.
fn draw_bottom(canvas: &mut Canvas, mut area: Rect, process: Option<&Process>) {
    if area.is_empty() {
        return;
    }
    if let Some(process) = process {
        let width =
            if area.width < THREADS_WIDTH + SUMMARY_WIDTH { area.width } else { THREADS_WIDTH };
        area.width -= width;
        threads::draw_panel(canvas, Rect { x: area.right(), width, ..area }, process);
    }
    if area.width >= SUMMARY_WIDTH {
        summary::draw(canvas, area, area.width >= 2 * SUMMARY_WIDTH);
    }
}
