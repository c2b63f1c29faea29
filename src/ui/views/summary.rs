//! The overview's small panels of findings and recent events.

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::header::severity_mark;
use crate::ui::text::{hanging, wrap};
use crate::ui::{Canvas, Hit, padded, take_top};
use crate::words::age;

const MARK_WIDTH: usize = 3;

/// Where the two are not side by side, the events get the rows that the findings leave.
pub fn draw(canvas: &mut Canvas, mut area: Rect, is_wide: bool) {
    let (findings, frame) = (&canvas.snapshot.findings, canvas.frame_height());
    let width = usize::from(canvas.inner_width(area.width)).saturating_sub(MARK_WIDTH);
    let lines =
        findings.iter().take(area.height.into()).map(|it| wrap(&it.case.message, width).len());
    let height = frame + lines.sum::<usize>();
    if findings.is_empty() {
        return draw_events(canvas, area);
    } else if is_wide {
        let left = Rect { width: area.width / 2, ..area };
        draw_findings(canvas, left);
        (area.x, area.width) = (left.right(), area.width - left.width);
    } else if canvas.spare_height(area, height) >= 2 {
        draw_findings(canvas, take_top(&mut area, height));
    } else {
        return draw_findings(canvas, area);
    }
    draw_events(canvas, area);
}

fn draw_findings(canvas: &mut Canvas, area: Rect) {
    let (findings, theme) = (&canvas.snapshot.findings, canvas.theme);
    let inner = padded(canvas.panel(area, "Findings", findings.len().to_string()));
    let mut lines = Vec::new();
    for (finding, left) in findings.iter().zip((1..=findings.len()).rev()) {
        let mark = Span::styled(
            format!("{:MARK_WIDTH$}", severity_mark(finding.severity)),
            theme.severity(finding.severity),
        );
        let wrapped = hanging(mark, &finding.case.message, Style::new(), inner.width);
        let needed = lines.len() + wrapped.len() + usize::from(left > 1);
        if !lines.is_empty() && needed > inner.height.into() {
            lines.push(Line::styled(format!("{left} more: press 5"), theme.dim));
            break;
        }
        lines.extend(wrapped);
    }
    canvas.put_clipped(inner, lines, "5");
    canvas.on_click(area, Hit::Key(KeyCode::Char('5')));
}

fn draw_events(canvas: &mut Canvas, area: Rect) {
    let (snapshot, theme) = (canvas.snapshot, canvas.theme);
    let inner = padded(canvas.panel(area, "Events", ""));
    let mut lines = Vec::new();
    for entry in snapshot.log.entries.iter().rev() {
        // A time of day alone would make an old event look current.
        let time = match snapshot.now.since(entry.at) {
            old if old.as_secs() >= 12 * 3600 => format!("{} ago", age(old)),
            _ => canvas.state.zone.local(snapshot.wall(entry.at)).time_of_day(),
        };
        let time = Span::styled(time + " ", theme.dim);
        let wrapped = hanging(time, &entry.text, theme.tone(entry.tone), inner.width);
        if !lines.is_empty() && lines.len() + wrapped.len() > inner.height.into() {
            break;
        }
        lines.extend(wrapped);
    }
    if snapshot.log.entries.is_empty() {
        lines.push(Line::styled("None yet.", theme.dim));
    }
    canvas.put_clipped(inner, lines, "6");
    canvas.on_click(area, Hit::Key(KeyCode::Char('6')));
}
