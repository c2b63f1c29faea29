//! The bottom of the screen: the keys that work now, or the latest notice.

use std::time::Duration;

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::Scope;
use crate::model::Order;
use crate::ui::default_keys::{BINDINGS, ONLY_IF_IT_FITS};
use crate::ui::state::Dialog;
use crate::ui::text::paragraph;
use crate::ui::{Canvas, Hit, Intent, Mode, Row, padded, take_bottom};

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
        _ if state.is_recording => paragraph("Paused. The recording continues.", theme.dim, width),
        _ if state.holds_driver => {
            paragraph("Paused. The driver stays open while your kernels run.", theme.warning, width)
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

/// What a user is most likely to want for the selection, in that order.
fn fitting_intents(canvas: &Canvas) -> Vec<Intent> {
    use Intent::{Abort, Dismiss, Fix, Launch, Open, Pin, Signal, Stress, Unpin, Why};
    let (snapshot, selected) = (canvas.snapshot, canvas.selected.as_ref());
    let process = selected.and_then(|row| row.process(snapshot));
    let has_job = selected.is_some_and(|row| !row.pids(snapshot).is_empty());
    let finding = selected.and_then(|row| row.finding(snapshot));
    let is_relevant = |intent: &&Intent| match intent {
        Why => has_job || matches!(selected, Some(Row::Group(_))),
        Fix => finding.is_some_and(|it| it.case.fix.is_some()),
        Abort => process.is_none_or(|it| it.kernel.is_some()),
        Unpin if matches!(selected, Some(Row::Process(_))) => {
            process.is_some_and(|it| it.runs_on().is_ok_and(|(_, is_pinned)| is_pinned))
        }
        _ => true,
    };
    let fitting: &[Intent] = match selected {
        Some(Row::Process(_)) => &[Why, Open, Signal, Unpin, Abort],
        Some(Row::Job(_)) => &[Why, Open, Signal],
        Some(Row::Group(_)) => &[Why, Signal],
        Some(Row::Why { .. }) => &[Signal],
        Some(Row::Thread { .. }) => &[Unpin, Pin, Open],
        Some(Row::Finding { .. }) => &[Fix, Why, Dismiss, Open],
        // It may be another job's, and may only be waiting for a rank.
        Some(Row::Operation(id)) if snapshot.outside_kernel(*id).is_some() => &[Why, Open, Abort],
        Some(Row::Operation(id)) if snapshot.is_running(*id) => &[Abort, Open, Why],
        Some(Row::Gpu(_) | Row::Instance(..) | Row::Device(_)) => &[Why, Open, Launch, Stress],
        Some(Row::Operation(_)) => &[Open, Launch, Stress],
        Some(Row::Event(_) | Row::Ended(..) | Row::Node(_)) => &[Open],
        None => &[Launch, Stress],
    };
    // The key that stops the user's own work is never far away.
    let abort = snapshot.operations.running().next().map(|_| Abort);
    abort.into_iter().chain(fitting.iter().filter(is_relevant).copied()).collect()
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
        Some(Dialog::Help(None)) => {
            let (search, key) =
                (state.key(Intent::Filter), state.preferences.keys.key(Intent::Filter));
            let scroll = hint("↓", "more keys, and what the columns mean", KeyCode::PageDown, 1);
            vec![hint(&search, "search", key, 0), scroll, escape("close")]
        }
        Some(Dialog::Help(Some(_))) => vec![escape("clear")],
        Some(Dialog::Filter) => vec![enter("keep"), escape("clear")],
        None => {
            let leading = fitting_intents(canvas);
            let top = state.top_finding(canvas.snapshot).filter(|_| !state.has_selection());
            let has_top_job = top.is_some_and(|finding| finding.scope == Scope::Job);
            let place = |intent| leading.iter().position(|it| *it == intent);
            let mut bindings: Vec<_> = BINDINGS.iter().collect();
            bindings.order_by_key(|binding| match binding.intent() {
                Intent::Player(_) => 0,
                intent => 1 + place(intent).unwrap_or(leading.len()),
            });
            let bound = bindings.into_iter().filter_map(|binding| {
                let ((word, rank), intent) = (binding.footer?, binding.intent());
                let keys = &state.preferences.keys;
                let (label, key) = (keys.short_label(binding), keys.key(intent));
                let is_useless = key == KeyCode::Enter && state.details.is_some();
                let (word, rank) = match (intent, &state.mode) {
                    (Intent::Pause, Mode::Replay(_)) if state.paused => ("play", 0),
                    (Intent::Pause, Mode::Replay(_)) => (word, 0),
                    (Intent::Open, Mode::Fleet(_)) => ("open the node", 0),
                    _ if place(intent).is_some() => (word, rank.min(1)),
                    (Intent::Why, _) if !has_top_job => (word, ONLY_IF_IT_FITS),
                    (Intent::Launch | Intent::Stress | Intent::Abort, _) => (word, 2),
                    _ => (word, rank),
                };
                (state.allows(intent) && !is_useless && rank != ONLY_IF_IT_FITS)
                    .then_some((label, word, key, rank))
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
    let field = match &canvas.state.dialog {
        Some(Dialog::Filter) => Some(("filter: ", &canvas.state.filter)),
        Some(Dialog::Help(Some(words))) => Some(("search: ", words)),
        _ => None,
    };
    if let Some((label, typed)) = field {
        let spans = vec![Span::styled(label, theme.key), Span::raw(format!("{typed}_"))];
        (_, space) = put_next(canvas, Line::from(spans));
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
