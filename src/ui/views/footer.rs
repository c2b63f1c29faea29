//! The bottom of the screen: the keys that work now, or the latest notice.

use std::time::Duration;

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::ui::default_keys::BINDINGS;
use crate::ui::state::Dialog;
use crate::ui::text::paragraph;
use crate::ui::{Canvas, Hit, Intent, Mode, padded, take_bottom};

const NOTICE_DURATION: Duration = Duration::from_secs(5);

/// A key's label, its description, the key that a click presses, and a rank.
type Hint = (String, &'static str, KeyCode, u8);

fn message(canvas: &Canvas) -> Vec<Line<'static>> {
    let (state, theme) = (canvas.state, canvas.theme);
    let width = padded(canvas.grid.area).width;
    match &state.notice {
        Some(notice) if canvas.snapshot.now.since(notice.at) < NOTICE_DURATION => {
            paragraph(&notice.text, theme.tone(notice.tone), width)
        }
        _ if !state.paused || matches!(state.mode, Mode::Replay(_)) => Vec::new(),
        _ if state.is_recording => paragraph("Paused. The recording goes on.", theme.dim, width),
        _ if state.holds_driver => {
            paragraph("Paused. The driver stays open while our jobs run.", theme.warning, width)
        }
        _ => {
            let key = state.key(Intent::Pause);
            let text = format!("Paused, and the driver is released. {key} resumes.");
            paragraph(&text, theme.dim, width)
        }
    }
}

pub fn height(canvas: &Canvas) -> usize {
    1 + message(canvas).len().min(3)
}

fn hints(canvas: &Canvas) -> Vec<Hint> {
    let state = canvas.state;
    let hint = |label: &str, word, key, rank| (label.to_owned(), word, key, rank);
    let (enter, escape) =
        (|word| hint("Enter", word, KeyCode::Enter, 0), |word| hint("Esc", word, KeyCode::Esc, 0));
    let (cancel, select) = (escape("cancel"), hint("↑↓", "select", KeyCode::Down, 1));
    match state.dialog {
        Some(Dialog::Form(_)) => {
            vec![enter("start"), select, hint("←→", "change, or type", KeyCode::Right, 2), cancel]
        }
        Some(Dialog::Confirm { .. }) => {
            vec![hint("y", "go ahead", KeyCode::Char('y'), 0), hint("n", "cancel", KeyCode::Esc, 0)]
        }
        Some(Dialog::Sort { .. } | Dialog::Signal { .. }) => vec![enter("choose"), select, cancel],
        Some(Dialog::Help) => vec![escape("close")],
        Some(Dialog::Filter) => vec![enter("keep"), escape("clear")],
        None => {
            let bound = BINDINGS.iter().filter_map(|binding| {
                let ((word, rank), intent) = (binding.footer?, binding.intent());
                let keys = &state.preferences.keys;
                let (label, key) = (keys.short_label(binding), keys.key(intent));
                let is_useless = key == KeyCode::Enter && state.details.is_some();
                let (word, rank) = match (intent, &state.mode) {
                    (Intent::Pause, Mode::Replay(_)) if state.paused => ("play", 0),
                    (Intent::Pause, Mode::Replay(_)) => (word, 0),
                    (Intent::Open, Mode::Fleet(_)) => ("open the node", 0),
                    _ => (word, rank),
                };
                (state.allows(intent) && !is_useless).then_some((label, word, key, rank))
            });
            let back = match (&state.details, &state.mode) {
                (Some(_), _) => Some(escape("back")),
                (None, Mode::FleetNode) => Some(escape("fleet")),
                (None, _) => None,
            };
            back.into_iter().chain(bound).collect()
        }
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let (mut area, theme) = (padded(area), canvas.theme);
    let mut row = take_bottom(&mut area, 1);
    canvas.put_all(area, message(canvas));
    let mut put_next = |canvas: &mut Canvas, line: Line<'static>| {
        let used = Rect { width: row.width.min(line.width() as u16), ..row };
        canvas.put(used, line);
        let taken = row.width.min(used.width + 2);
        (row.x, row.width) = (row.x + taken, row.width - taken);
        (used, row.width)
    };

    let mut space = area.width;
    if matches!(canvas.state.dialog, Some(Dialog::Filter)) {
        let typed = Span::raw(format!("{}_", canvas.state.filter));
        (_, space) = put_next(canvas, Line::from(vec![Span::styled("filter: ", theme.key), typed]));
    }
    let mut hints = hints(canvas);
    let needed = |hints: &[Hint]| -> usize {
        hints.iter().map(|(label, word, ..)| label.chars().count() + word.len() + 3).sum()
    };
    while needed(&hints) > usize::from(space) + 2 {
        let ranks = hints.iter().enumerate().map(|(index, &(.., rank))| (rank, index));
        hints.remove(ranks.max().map_or(0, |(_, index)| index));
    }
    for (label, word, key, _) in hints {
        let spans =
            vec![Span::styled(label, theme.key), Span::styled(format!(" {word}"), theme.dim)];
        let (used, _) = put_next(canvas, Line::from(spans));
        canvas.on_click(used, Hit::Key(key));
    }
}
