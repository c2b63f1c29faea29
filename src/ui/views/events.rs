//! The Events view: a timeline, newest first.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::processes::filter_note;
use crate::analysis::Entry;
use crate::present::metrics::Shape;
use crate::ui::widgets::{Column, Listing, Table};
use crate::ui::{Canvas, Row, View};

pub const VIEW: View = View {
    title: "Events",
    rows: |state, snapshot| state.events(snapshot).iter().map(|it| Row::Event(it.number)).collect(),
    draw,
};

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let events = canvas.state.events(canvas.snapshot);
    let ids: Vec<Row> = events.iter().map(|entry| Row::Event(entry.number)).collect();
    let empty = "None to show. Processes that come and go, hops, Xids, throttling, jobs and actions appear here.";
    let (note, empty) = (filter_note(canvas), empty.to_owned());
    let listing = Listing { title: "Events", note, ids: &ids, empty, compact: false };
    listing.draw(canvas, area, |canvas, page, _| {
        let row = |entry: &&Entry| {
            // An event from another day shows its date, so that it does not look current.
            let (stamp, today) = (entry.at.rfc3339(), canvas.snapshot.now.rfc3339());
            let day = &stamp[..10];
            let day = if today.starts_with(day) { String::new() } else { format!("{day} ") };
            let time = Line::styled(day + &entry.at.time_of_day(), canvas.theme.dim);
            vec![time, Line::styled(entry.text.to_string(), canvas.theme.tone(entry.tone))]
        };
        let columns =
            vec![Column::new("UTC", Shape::Text(19), 0), Column::new("event", Shape::Fill, 0)];
        Table { columns, rows: events[page].iter().map(row).collect() }
    });
}
