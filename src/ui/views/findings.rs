//! The Findings view: what is wrong, worst first, and what could not be checked.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::findings::Finding;
use crate::model::joined;
use crate::ui::canvas::{Canvas, padded, take_top};
use crate::ui::rows::Row;
use crate::ui::widgets::table::mark;
use crate::ui::widgets::text::paragraph;

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let (snapshot, theme) = (canvas.snapshot, canvas.theme);
    let mut area = canvas.panel(area, "Findings", snapshot.findings.len().to_string());
    let width = padded(area).width;
    let lines = |Finding { rule, case }: &Finding| {
        let severity = Span::styled(rule.severity.word(), theme.severity(rule.severity));
        let heading =
            Line::from(vec![severity, Span::styled(format!("  {}", rule.name), theme.title)]);
        let (message, advice) = (
            paragraph(&case.message, theme.text, width),
            paragraph(&case.advice, theme.dim, width),
        );
        [vec![heading], message, advice, vec![Line::default()]].concat()
    };
    let blocks: Vec<(Row, Vec<Line>)> =
        snapshot.findings.iter().map(|it| (Row::of_finding(it), lines(it))).collect();

    // Skip as few as keep the selected one whole on the screen.
    let selected =
        blocks.iter().position(|(id, _)| Some(id) == canvas.selected.as_ref()).unwrap_or(0);
    let height =
        |first: usize| blocks[first..=selected].iter().map(|(_, lines)| lines.len()).sum::<usize>();
    let first =
        (0..selected).find(|&first| height(first) <= area.height.into()).unwrap_or(selected);
    canvas.drawn.page = usize::from(area.height) / 4;
    for (id, lines) in blocks.into_iter().skip(first) {
        let mut block = take_top(&mut area, lines.len());
        canvas.put_all(padded(block), lines);
        mark(canvas, take_top(&mut block, 1), &id);
    }

    let mut rest = Vec::new();
    if snapshot.findings.is_empty() {
        rest.extend([
            Line::styled("No rule has found anything wrong.", theme.good),
            Line::default(),
        ]);
    }
    let mut unchecked = snapshot.unchecked.clone();
    unchecked.sort_by_key(|&(_, reason)| reason);
    for alike in unchecked.chunk_by(|a, b| a.1 == b.1) {
        let rules = joined(alike.iter().map(|(rule, _)| rule), ", ");
        rest.extend(paragraph(
            &format!("Not checked, as {}: {rules}.", alike[0].1),
            theme.dim,
            width,
        ));
    }
    canvas.put_all(padded(area), rest);
}
