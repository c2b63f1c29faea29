//! The Events view: a timeline, newest first.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::processes::filter_note;
use crate::analysis::Entry;
use crate::present::metrics::Shape;
use crate::ui::canvas::Canvas;
use crate::ui::row::Row;
use crate::ui::view::View;
use crate::ui::widgets::table::{Column, Listing, Table};

pub const VIEW: View = View {
    title: "Events",
    rows: |state, snapshot| state.events(snapshot).iter().map(|it| Row::Event(it.number)).collect(),
    draw,
};

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let events = canvas.state.events(canvas.snapshot);
    let ids: Vec<Row> = events.iter().map(|entry| Row::Event(entry.number)).collect();
    let empty = "None to show. Processes that come and go, hops, Xids, throttling, jobs and actions appear here.";
    let listing = Listing {
        title: "Events",
        note: filter_note(canvas),
        ids: &ids,
        empty: empty.to_owned(),
        terse: false,
    };
    listing.draw(canvas, area, |canvas, page, _| {
        let row = |entry: &&Entry| {
            // With its day if it is of another, so that it does not look current.
            let (stamp, today) = (entry.at.rfc3339(), canvas.snapshot.now.rfc3339());
            let day = if stamp[..10] == today[..10] {
                String::new()
            } else {
                format!("{} ", &stamp[..10])
            };
            let time = Line::styled(day + &entry.at.time_of_day(), canvas.theme.dim);
            vec![time, Line::styled(entry.text.to_string(), canvas.theme.tone(entry.tone))]
        };
        let columns =
            vec![Column::new("UTC", Shape::Words(19), 0), Column::new("event", Shape::Rest, 0)];
        Table { columns, rows: events[page].iter().map(row).collect() }
    });
}
