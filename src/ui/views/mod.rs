//! One file for each view and panel.

mod contexts;
mod details;
mod dialogs;
mod digest;
mod events;
mod findings;
mod fleet;
mod footer;
mod gpus;
mod header;
mod health;
mod host;
mod jobs;
mod kernels;
mod overview;
mod processes;
mod threads;
mod timeline;
mod whereabouts;

use ratatui::layout::Rect;

use super::canvas::{Canvas, Drawn, take_bottom, take_top};
use super::grid::{Glyph, Grid};
use super::state::{Mode, State, View};
use crate::findings::Snapshot;
use crate::report::glyphs;

/// Below this, boxes would cost rows that eight GPUs and their processes need.
const ROOMY: (u16, u16) = (100, 32);

pub fn draw(grid: &mut Grid, state: &State, snapshot: &Snapshot) -> Drawn {
    let mut area = grid.area;
    // Most themes leave plain text as it is, and a pass over every cell is dear.
    if state.theme.text != ratatui::style::Style::new() {
        grid.fill(area, ' ', state.theme.text);
    }
    let mut canvas = Canvas {
        grid,
        state,
        snapshot,
        theme: &state.theme,
        selected: state.selected(snapshot),
        roomy: area.width >= ROOMY.0 && area.height >= ROOMY.1,
        graph_span: None,
        drawn: Drawn::default(),
    };
    let top = take_top(&mut area, 1);
    let footer = take_bottom(&mut area, footer::height(&canvas));
    if let Mode::Fleet(nodes) = &state.mode {
        fleet::draw(&mut canvas, top, area, nodes);
    } else {
        header::draw(&mut canvas, top);
        timeline::draw(&mut canvas, &mut area);
        header::draw_trouble(&mut canvas, &mut area);
        draw_view(&mut canvas, area);
    }
    dialogs::draw(&mut canvas, area);
    footer::draw(&mut canvas, footer);

    let drawn = canvas.drawn;
    if state.ascii {
        for cell in &mut grid.cells {
            cell.glyph = Glyph::Plain(match cell.glyph {
                Glyph::Plain(character) => glyphs::ascii(character).unwrap_or(character),
                Glyph::Other(_) => '?',
            });
        }
    }
    drawn
}

fn draw_view(canvas: &mut Canvas, area: Rect) {
    match (&canvas.state.details, canvas.state.view) {
        (Some(row), _) => details::draw(canvas, area, row),
        (None, View::Overview) => overview::draw(canvas, area),
        (None, View::Kernels) => kernels::draw(canvas, area),
        (None, View::Contexts) => contexts::draw(canvas, area),
        (None, View::Threads) => threads::draw(canvas, area),
        (None, View::Findings) => findings::draw(canvas, area),
        (None, View::Events) => events::draw(canvas, area),
    }
}
