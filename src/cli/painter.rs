//! Sends a frame as its difference from the last.
//!
//! ratatui's `Terminal` measures and compares every cell of two large buffers, which a second of
//! sleep has driven out of the CPU's cache, and spells out every position and both colours.

use std::io::{self, Write};

use crossterm::cursor::{MoveRight, MoveTo};
use crossterm::queue;
use crossterm::style::{Attribute, SetAttribute, SetBackgroundColor, SetForegroundColor, SetStyle};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::{Buffer, Cell, CellWidth};
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier, Style};

pub struct Painter {
    buffer: Buffer,
    /// What the terminal shows. None for all but plain characters of one cell, since terminals
    /// disagree about the others. Those are sent in every frame.
    shown: Vec<Option<(char, Ink)>>,
    pen: Pen,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Ink {
    foreground: Color,
    background: Color,
    effects: Modifier,
}

/// The terminal's own state.
#[derive(Default)]
struct Pen {
    ink: Ink,
    at: Option<Position>,
}

impl Painter {
    /// For a terminal that has just been reset and cleared.
    pub fn new(area: Rect) -> Self {
        let shown = vec![Some((' ', Ink::default())); area.area() as usize];
        Self { buffer: Buffer::empty(area), shown, pen: Pen::default() }
    }

    pub fn paint(
        &mut self,
        output: &mut impl Write,
        draw: impl FnOnce(&mut Buffer),
    ) -> io::Result<()> {
        // Now, and not after the last frame, so that the drawing finds it in the cache.
        self.buffer.reset();
        draw(&mut self.buffer);
        // Another program may have written meanwhile, as `wall` does.
        self.pen.at = None;
        let mut cells = self.buffer.content.iter().zip(&mut self.shown).enumerate();
        while let Some((index, (cell, shown))) = cells.next() {
            let ink = Ink { foreground: cell.fg, background: cell.bg, effects: cell.modifier };
            let mut characters = cell.symbol().chars();
            let look = characters.next().filter(|_| characters.next().is_none()).zip(Some(ink));
            if look.is_some() && look == *shown {
                continue;
            }
            let (width, at) = (cell.cell_width(), Position::from(self.buffer.pos_of(index)));
            *shown = look.filter(|_| width == 1);
            self.pen.write(output, at, cell, ink)?;
            self.pen.at = shown.map(|_| Position { x: at.x + 1, ..at });
            for (_, (_, covered)) in cells.by_ref().take(usize::from(width).saturating_sub(1)) {
                *covered = None;
            }
        }
        output.flush()
    }
}

impl Pen {
    fn write(
        &mut self,
        output: &mut impl Write,
        at: Position,
        cell: &Cell,
        ink: Ink,
    ) -> io::Result<()> {
        match self.at {
            Some(now) if now == at => {}
            Some(now) if now.y == at.y && now.x < at.x => queue!(output, MoveRight(at.x - now.x))?,
            _ => queue!(output, MoveTo(at.x, at.y))?,
        }
        if ink.effects != self.ink.effects {
            let effects = Style::new().add_modifier(ink.effects).into_crossterm();
            queue!(output, SetAttribute(Attribute::Reset), SetStyle(effects))?;
            self.ink = Ink::default();
        }
        if ink.foreground != self.ink.foreground {
            queue!(output, SetForegroundColor(ink.foreground.into_crossterm()))?;
        }
        if ink.background != self.ink.background {
            queue!(output, SetBackgroundColor(ink.background.into_crossterm()))?;
        }
        self.ink = ink;
        output.write_all(cell.symbol().as_bytes())
    }
}
