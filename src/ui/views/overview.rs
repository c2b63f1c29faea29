//! The first screen. Tables get their rows first, and graphs and threads what is left.

use ratatui::layout::Rect;

use super::{gpus, host, jobs, processes, threads};
use crate::ui::canvas::{Canvas, side_by_side, take_bottom, take_top};
use crate::ui::rows::{self, Member, Row};

/// Rows that the processes keep, so that one more does not move everything.
const LEAST_PROCESSES: usize = 3;
const NARROWEST_GRAPH: usize = 25;

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let (snapshot, frame) = (canvas.snapshot, canvas.frame_height());
    let height = usize::from(area.height);
    let for_gpus = gpus::height(canvas, area.width).min(height / 2);
    gpus::draw(canvas, take_top(&mut area, for_gpus));

    let recent = rows::recent_jobs(snapshot);
    let roster = canvas.state.roster(snapshot);
    let ids: Vec<Row> = roster.iter().map(Member::row).collect();
    let shown: Vec<_> = roster
        .iter()
        .filter_map(|it| if let Member::Process(process) = it { Some(*process) } else { None })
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
    jobs::draw_list(canvas, job_area, "Kernels and stress", &recent);

    let fits_exactly = for_processes == usize::from(area.height);
    let for_processes = for_processes + LEAST_PROCESSES.saturating_sub(ids.len());
    let spare = usize::from(area.height).saturating_sub(for_processes);
    let process = threads::subject(canvas, &shown);
    let for_graphs = match process {
        _ if spare < frame + 3 => 0,
        Some(_) if spare >= 2 * frame + 8 => (spare * 2 / 5).clamp(frame + 3, 14),
        _ => spare.min(if canvas.roomy { 18 } else { 10 }),
    };
    if !draw_graphs(canvas, take_top(&mut area, for_graphs)) && !fits_exactly {
        host::draw_line(canvas, take_top(&mut area, 1));
    }
    let left = usize::from(area.height).saturating_sub(for_processes);
    if let Some(process) = process.filter(|_| left >= frame + 3) {
        threads::draw_of(canvas, take_bottom(&mut area, left), process);
    }
    listing.draw(canvas, area, |canvas, page, _| processes::table(canvas, &roster[page]));
}

/// Returns whether the host's were among them.
fn draw_graphs(canvas: &mut Canvas, area: Rect) -> bool {
    if area.is_empty() {
        return false;
    }
    let snapshot = canvas.snapshot;
    let selected = canvas.selected.as_ref().and_then(|row| row.gpu(snapshot));
    let Some(gpu) = selected.or(snapshot.gpus.first()) else {
        host::draw_graph(canvas, area);
        return true;
    };
    let count = (usize::from(area.width) / NARROWEST_GRAPH).clamp(1, 4);
    let mut columns = side_by_side(area, count);
    for ((graph, series), column) in
        gpus::graphs(gpu, canvas.theme).into_iter().take(3).zip(&mut columns)
    {
        graph.of_series(canvas, column, series);
    }
    columns.next().map(|column| host::draw_graph(canvas, column)).is_some()
}
