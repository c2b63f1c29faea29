//! The Kernels view: every launch, and the selected one in full.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::jobs;
use crate::model::{JobId, Repeat, nominal};
use crate::report::{self, Facts};
use crate::ui::canvas::{Canvas, padded, take_top};
use crate::ui::rows::{self, Row};
use crate::ui::widgets::gauge;
use crate::ui::widgets::text::{fact_lines, fact_width};

pub fn draw(canvas: &mut Canvas, mut area: Rect) {
    let all = rows::kernels(canvas.snapshot);
    let Some(Row::Job(id)) = canvas.selected else {
        return jobs::draw_list(canvas, area, "Kernels", &all);
    };
    let height = all.len().min(usize::from(area.height) / 4).max(1) + canvas.frame_height();
    jobs::draw_list(canvas, take_top(&mut area, height), "Kernels", &all);
    let inner = padded(canvas.panel(area, format!("Kernel {id}"), ""));
    canvas.put_leading(inner, lines(canvas, id, inner.width), "Enter");
}

pub fn lines(canvas: &Canvas, id: JobId, width: u16) -> Vec<Line<'static>> {
    let (snapshot, theme) = (canvas.snapshot, canvas.theme);
    let Some(launch) = snapshot.jobs.launch(id) else {
        let mut facts = Facts::default();
        if let Some(kernel) = snapshot.kernel(id) {
            facts.add(
                "kernel",
                format!("{} on {}, in pid {}", kernel.name, kernel.device, kernel.pid),
            );
            facts.add("timeout", nominal(kernel.timeout));
            facts
                .add("owner", "Another gpudog launched it, and reports its result. `a` aborts it.");
        }
        return fact_lines(&facts, theme, width);
    };
    let mut lines =
        fact_lines(&report::launch::facts(launch, snapshot, fact_width(width)), theme, width);
    if launch.end.is_none() && launch.spec.repeat != Repeat::Times(1) {
        let (share, position) = launch.progress(snapshot.now);
        let bar = usize::from(width).saturating_sub(24).min(60);
        let mut progress = Line::from(gauge::meter(share, bar, theme.key, theme).to_vec());
        progress.push_span(format!(" {position}"));
        lines.insert(0, progress);
    }
    lines
}
