//! Sends a frame as its difference from the last.
//!
//! ratatui's backend would spell out every position and both colours, which is a third more bytes.

use std::io::{self, Write};

use crossterm::cursor::{MoveRight, MoveTo};
use crossterm::queue;
use crossterm::style::{Attribute, SetAttribute, SetBackgroundColor, SetForegroundColor, SetStyle};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::CellWidth;
use ratatui::layout::Position;
use ratatui::style::Style;

use crate::ui::grid::{Cell, CellStyle, Glyph, Grid};

pub struct FrameDiff {
    grid: Grid,
    /// What the terminal shows. Only plain characters are cached, because terminals disagree about
    /// the width of the others, which are sent in every frame.
    shown: Vec<Option<Cell>>,
    cursor: Cursor,
}

/// The terminal's current style and cursor position.
#[derive(Default)]
struct Cursor {
    style: CellStyle,
    at: Option<Position>,
}

impl FrameDiff {
    /// The terminal must have just been reset and cleared.
    pub fn new(columns: u16, rows: u16) -> Self {
        let grid = Grid::new(columns, rows);
        Self { shown: vec![Some(Cell::BLANK); grid.cells.len()], grid, cursor: Cursor::default() }
    }

    pub fn paint(
        &mut self,
        output: &mut impl Write,
        draw: impl FnOnce(&mut Grid),
    ) -> io::Result<()> {
        // Clearing now, not after the last frame, leaves the grid in the CPU's cache for drawing.
        self.grid.clear();
        draw(&mut self.grid);
        // Another program may have written meanwhile, as `wall` does.
        self.cursor.at = None;
        let width = usize::from(self.grid.area.width);
        let mut cells = self.grid.cells.iter().zip(&mut self.shown).enumerate();
        while let Some((index, (&cell, shown))) =
            cells.find(|(_, (it, shown))| Some(**it) != **shown)
        {
            let at = Position { x: (index % width) as u16, y: (index / width) as u16 };
            self.cursor.prepare(output, at, cell.style)?;
            match cell.glyph {
                Glyph::Plain(character) => {
                    output.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?;
                    (*shown, self.cursor.at) = (Some(cell), Some(Position { x: at.x + 1, ..at }));
                }
                Glyph::Other(slot) => {
                    let symbol = &self.grid.others[usize::from(slot)];
                    output.write_all(symbol.as_bytes())?;
                    (*shown, self.cursor.at) = (None, None);
                    for (_, (_, covered)) in
                        cells.by_ref().take(usize::from(symbol.cell_width()) - 1)
                    {
                        *covered = None;
                    }
                }
            }
        }
        output.flush()
    }
}

impl Cursor {
    fn prepare(
        &mut self,
        output: &mut impl Write,
        at: Position,
        style: CellStyle,
    ) -> io::Result<()> {
        match self.at {
            Some(now) if now == at => {}
            Some(now) if now.y == at.y && now.x < at.x => queue!(output, MoveRight(at.x - now.x))?,
            _ => queue!(output, MoveTo(at.x, at.y))?,
        }
        if style.effects != self.style.effects {
            let effects = Style::new().add_modifier(style.effects).into_crossterm();
            queue!(output, SetAttribute(Attribute::Reset), SetStyle(effects))?;
            self.style = CellStyle::default();
        }
        if style.foreground != self.style.foreground {
            queue!(output, SetForegroundColor(style.foreground.into_crossterm()))?;
        }
        if style.background != self.style.background {
            queue!(output, SetBackgroundColor(style.background.into_crossterm()))?;
        }
        self.style = style;
        Ok(())
    }
}
