//! The screen that says why jobs are hung or slow.

use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use crate::analysis::Examined;
use crate::analysis::why::diagnose;
use crate::present::why::{self, Kind};
use crate::ui::text::{hanging, paragraph};
use crate::ui::{Canvas, Intent, Mode};

pub fn title(canvas: &Canvas, examined: &[&Examined]) -> String {
    examined.first().map_or("Why".to_owned(), |it| format!("Why, as of {}", canvas.time(it.at)))
}

pub fn lines(canvas: &Canvas, examined: &[&Examined], width: u16) -> Vec<Line<'static>> {
    let theme = canvas.theme;
    if examined.is_empty() {
        let text = match canvas.state.mode {
            Mode::Replay(_) => {
                "The recording holds no diagnosis of this job up to this point. Any later one is an event on the timeline."
            }
            _ => "Watching its kernels and its stacks…",
        };
        return paragraph(text, theme.dim, width);
    }
    let mut lines = Vec::new();
    let diagnoses = diagnose(examined.iter().map(|it| &*it.evidence), &canvas.snapshot.thresholds);
    let parts = [why::summary(&diagnoses)].into_iter().chain(diagnoses.iter().map(why::lines));
    for part in parts.filter(|it| !it.is_empty()) {
        for line in part {
            let style = match line.kind {
                Kind::Verdict(tone) => theme.tone(tone).add_modifier(Modifier::BOLD),
                Kind::Heading => theme.title,
                Kind::Text => Style::new(),
                Kind::Command | Kind::OwnFrame => theme.key,
                Kind::LibraryFrame => theme.dim,
            };
            lines.extend(hanging(Span::styled(line.lead, theme.dim), &line.text, style, width));
        }
        lines.push(Line::default());
    }
    if !matches!(canvas.state.mode, Mode::Replay(_)) {
        lines.extend(paragraph(
            canvas.key_hint(Intent::Why, "look again").trim_start(),
            theme.dim,
            width,
        ));
    }
    lines
}
