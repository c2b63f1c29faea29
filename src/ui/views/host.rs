//! The host's CPUs and memory.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::history::Host;
use crate::metrics::{Value, cell};
use crate::model::counted;
use crate::report::glyphs;
use crate::ui::canvas::{Canvas, padded};
use crate::ui::widgets::gauge;
use crate::ui::widgets::graph::Graph;

const CORES_PER_GROUP: usize = 8;

fn load(host: &Host) -> String {
    cell(host.cpu_percent.map(Value::Percent))
}

fn memory(host: &Host) -> String {
    cell(host.memory.map(|memory| memory.used().out_of(memory.total)))
}

pub fn draw_line(canvas: &mut Canvas, area: Rect) {
    let (host, theme) = (&canvas.snapshot.host, canvas.theme);
    let spans = vec![
        Span::styled("Host CPU ", theme.dim),
        gauge::trend(&host.cpu_series, 100.0, 12, theme.key),
        Span::raw(format!(" {:>4}", load(host))),
        Span::styled(format!(" of {}   RAM ", counted(host.online.count(), "CPU")), theme.dim),
        Span::raw(memory(host)),
    ];
    canvas.put(padded(area), spans);
}

pub fn draw_graph(canvas: &mut Canvas, area: Rect) {
    let host = &canvas.snapshot.history.host;
    let latest = format!("{}  RAM {}", load(host), memory(host));
    let graph = Graph { title: "CPU".into(), latest, style: canvas.theme.key, top: Some(100.0) };
    graph.of_series(canvas, area, &host.cpu_series);
}

/// Each online CPU's load, in groups that are labelled with their first.
pub fn core_lines(canvas: &Canvas, width: u16) -> Vec<Line<'static>> {
    let (theme, loads) = (canvas.theme, canvas.snapshot.host.loads().collect::<Vec<_>>());
    let digits = loads.last().map_or(1, |(cpu, _)| cpu.to_string().len());
    let groups_per_line = ((usize::from(width) + 2) / (digits + CORES_PER_GROUP + 3)).max(1);
    let line = |cores: &[(u32, crate::model::Reading<f64>)]| {
        let groups = cores.chunks(CORES_PER_GROUP).enumerate().flat_map(|(index, group)| {
            let gap = if index == 0 { "" } else { "  " };
            let bars =
                group.iter().map(|(_, load)| glyphs::level(load.ok().map(|load| load / 100.0)));
            let label = Span::styled(format!("{gap}{:>digits$} ", group[0].0), theme.dim);
            [label, Span::styled(bars.collect::<String>(), theme.key)]
        });
        groups.collect()
    };
    loads.chunks(groups_per_line * CORES_PER_GROUP).map(line).collect()
}

pub fn summary(host: &Host) -> String {
    format!("{} of {}  RAM {}", load(host), counted(host.online.count(), "CPU"), memory(host))
}
