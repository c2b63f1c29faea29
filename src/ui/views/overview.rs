//! The first screen. Tables get their rows first; graphs, findings and threads get what is left.

use ratatui::layout::Rect;

use super::{gpus, host, operations, processes, summary, threads};
use crate::analysis::Process;
use crate::ui::canvas::{Canvas, side_by_side, take_bottom, take_top};
use crate::ui::keys::Intent;
use crate::ui::lists::{self, ProcessLine};
use crate::ui::row::Row;
use crate::ui::view::View;

pub const VIEW: View = View {
    title: "Overview",
    rows: |state, snapshot| {
        let operations = lists::recent_operations(snapshot).into_iter().map(Row::Operation);
        let processes = state.process_lines(snapshot);
        lists::devices(snapshot)
            .into_iter()
            .chain(processes.iter().map(ProcessLine::row))
            .chain(operations)
            .collect()
    },
    draw,
};

/// Rows that the processes keep, so that one more does not move everything.
const LEAST_PROCESSES: usize = 3;
const NARROWEST_GRAPH: usize = 26;
const FOUR_GRAPHS_FROM: u16 = 120;
/// From this many rows, the graphs stand in two rows.
const TWO_ROWS_FROM: usize = 18;
/// What the threads' table needs, and what each panel beside it should have.
const THREADS_WIDTH: u16 = 76;
const DIGEST_WIDTH: u16 = 56;

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (snapshot, frame) = (canvas.snapshot, canvas.frame_height());
    let height = usize::from(area.height);
    let for_gpus = gpus::height(canvas, area.width).min(height / 2);
    gpus::draw(canvas, take_top(&mut area, for_gpus));

    let recent = lists::recent_operations(snapshot);
    let process_lines = canvas.state.process_lines(snapshot);
    let ids: Vec<Row> = process_lines.iter().map(ProcessLine::row).collect();
    let shown: Vec<_> = process_lines
        .iter()
        .filter_map(|it| if let ProcessLine::Process(process) = it { Some(*process) } else { None })
        .collect();
    let listing = processes::listing(canvas, &ids);
    let for_processes = listing.height(canvas);
    // The host's line comes after running jobs, and before ended ones.
    let running = recent.iter().filter(|&&id| snapshot.is_running(id)).count();
    let room = usize::from(area.height).saturating_sub(for_processes + frame + 1);
    let job_rows = recent.len().min(room).max(running.min(height / 4)).max(1);
    // With no jobs the panel only repeats the footer, so it gives way to any process.
    let gives_way = recent.is_empty() && room == 0;
    let job_area = take_bottom(&mut area, if gives_way { 0 } else { job_rows + frame });
    let offer = canvas.offer(
        Intent::Launch,
        &format!("launch a kernel, or {} to stress contexts", canvas.state.key(Intent::Stress)),
    );
    operations::draw_list(canvas, job_area, "Kernels and stress", &recent, &offer);

    let fits_exactly = for_processes == usize::from(area.height);
    let for_processes = for_processes + LEAST_PROCESSES.saturating_sub(ids.len());
    let spare = usize::from(area.height).saturating_sub(for_processes);
    let process = threads::subject(canvas, &shown);
    let has_foot = spare >= 2 * frame + 8 && (process.is_some() || spare >= 24);
    let for_foot = if has_foot { (spare * 2 / 5).clamp(frame + 4, 18) } else { 0 };
    draw_foot(canvas, take_bottom(&mut area, for_foot), process);
    let for_graphs = if spare < frame + 4 { 0 } else { spare - for_foot };
    if for_graphs > 0 {
        draw_graphs(canvas, take_top(&mut area, for_graphs));
    } else if !fits_exactly {
        host::draw_line(canvas, take_top(&mut area, 1));
    }
    listing.draw(canvas, area, |canvas, page, _| processes::table(canvas, &process_lines[page]));
}

/// A process's threads, and beside them as much of the findings and events as there is room for.
fn draw_foot(canvas: &mut Canvas, mut area: Rect, process: Option<&Process>) {
    if area.is_empty() {
        return;
    }
    if let Some(process) = process {
        let width =
            if area.width < THREADS_WIDTH + DIGEST_WIDTH { area.width } else { THREADS_WIDTH };
        area.width -= width;
        threads::draw_of(canvas, Rect { x: area.right(), width, ..area }, process);
    }
    let panels: &[fn(&mut Canvas, Rect)] = match canvas.snapshot.findings[..] {
        [] => &[summary::draw_events],
        _ => &[summary::draw_findings, summary::draw_events],
    };
    let count = usize::from(area.width / DIGEST_WIDTH).min(panels.len());
    for (draw, column) in panels.iter().zip(side_by_side(area, count)) {
        draw(canvas, column);
    }
}

/// The host gets a line where it gets no graph.
fn draw_graphs(canvas: &mut Canvas, mut area: Rect) {
    let snapshot = canvas.snapshot;
    let selected = canvas.selected.as_ref().and_then(|row| row.gpu(snapshot));
    let Some(gpu) = selected.or(snapshot.gpus.first()) else {
        return host::draw_graph(canvas, area);
    };
    let (count, height) = (usize::from(area.width) / NARROWEST_GRAPH, usize::from(area.height));
    let (places, of_gpu): (Vec<Rect>, _) = if count >= 3 && height >= TWO_ROWS_FROM {
        let upper = side_by_side(take_top(&mut area, height * 3 / 5), 3);
        (upper.chain(side_by_side(area, 3)).collect(), 5)
    } else if area.width >= FOUR_GRAPHS_FROM {
        (side_by_side(area, 4).collect(), 3)
    } else {
        host::draw_line(canvas, take_bottom(&mut area, 1));
        (side_by_side(area, count.clamp(1, 3)).collect(), 3)
    };
    let mut places = places.into_iter();
    for ((graph, series), place) in
        gpus::graphs(gpu, canvas).into_iter().take(of_gpu).zip(&mut places)
    {
        graph.of_series(canvas, place, series);
    }
    if let Some(place) = places.next() {
        host::draw_graph(canvas, place);
    }
}
