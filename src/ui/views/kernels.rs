//! The Kernels view: all launch runs and long kernels, and the selected one in full.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{gpus, kernel_facts, operations};
use crate::analysis::Process;
use crate::model::{BuiltIn, OperationId, Repeat};
use crate::present::{self, Facts};
use crate::ui::text::{fact_lines, fact_width, hanging, paragraph};
use crate::ui::widgets::gauge;
use crate::ui::{Canvas, Intent, Row, View, lists, padded, take_bottom, take_top};

pub const VIEW: View = View {
    title: "Kernels",
    rows: |_, snapshot| lists::kernels(snapshot).into_iter().map(Row::Operation).collect(),
    draw,
};

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let all = lists::kernels(canvas.snapshot);
    draw_processes(canvas, &mut area);
    let (snapshot, frame, width) =
        (canvas.snapshot, canvas.frame_height(), area.width.saturating_sub(4));
    let height = all.len().min(usize::from(area.height) / 4).max(1) + frame;
    let hint = canvas.key_hint(Intent::Launch, "launch one under a timeout, once or as trials");
    operations::draw_list(canvas, take_top(&mut area, height), "Kernels", &all, &hint);
    let (title, lines) = match canvas.selected {
        Some(Row::Operation(id)) => (format!("Kernel {id}"), lines(canvas, id, width)),
        _ => ("Built-in kernels".to_owned(), fact_lines(&built_in(), canvas.theme, width)),
    };
    // The GPU's graphs often explain why a kernel failed.
    let gpu = canvas.selected.as_ref().map_or(snapshot.gpus.first(), |row| row.gpu(snapshot));
    if let Some(gpu) = gpu {
        let spare = canvas.spare_height(area, lines.len());
        gpus::draw_graphs(canvas, &mut area, gpu, spare);
    }
    let inner = padded(canvas.panel(area, title, ""));
    canvas.put_clipped(inner, lines, "Enter");
}

fn built_in() -> Facts {
    let mut facts = Facts::default();
    for kernel in BuiltIn::ALL {
        facts.add(kernel.name(), kernel.purpose());
    }
    facts
}

/// Takes the rows that it needs off the bottom of `area`.
fn draw_processes(canvas: &mut Canvas, area: &mut Rect) {
    let (theme, snapshot, width) = (canvas.theme, canvas.snapshot, area.width.saturating_sub(4));
    let computes =
        |it: &&Process| it.watch.is_some() || (it.main_gpu().is_some() && !it.sample.ours);
    let mut processes: Vec<_> = snapshot.processes.iter().filter(computes).collect();
    // The panel is short, and must not hide that some kernels can't be seen.
    processes.sort_by_key(|process| !process.has_unseen_kernels());
    let lines = processes.into_iter().flat_map(|process| {
        let label = Span::styled(process.sample.label() + "  ", theme.title);
        let style = if process.has_unseen_kernels() { theme.dim } else { Style::new() };
        hanging(label, &kernel_facts::work_of(process, snapshot), style, width)
    });
    let mut lines: Vec<Line> = lines.collect();
    if lines.is_empty() {
        let hint = "None computes on a GPU. To watch one on any device: gpudog run -- PROGRAM";
        lines = paragraph(hint, theme.dim, width);
    }
    let height = (lines.len() + canvas.frame_height()).min(usize::from(area.height) / 4);
    let inner = canvas.panel(take_bottom(area, height), "Processes", "");
    canvas.put_clipped(padded(inner), lines, "1");
}

pub fn lines(canvas: &Canvas, id: OperationId, width: u16) -> Vec<Line<'static>> {
    let (snapshot, theme) = (canvas.snapshot, canvas.theme);
    let Some(launch) = snapshot.operations.launch(id) else {
        let facts = snapshot.kernel(id).map(|kernel| kernel_facts::of_kernel(kernel, snapshot));
        return fact_lines(&facts.unwrap_or_default(), theme, width);
    };
    let mut lines =
        fact_lines(&present::launch::facts(launch, snapshot, fact_width(width)), theme, width);
    if launch.end.is_none() && launch.spec.repeat != Repeat::Times(1) {
        let (share, position) = launch.progress(snapshot.now);
        let bar = usize::from(width).saturating_sub(24).min(60);
        let mut progress = Line::from(gauge::meter(share, bar, &theme.shades.cpu, theme));
        progress.push_span(format!(" {position}"));
        lines.insert(0, progress);
    }
    lines
}
