//! The cells of one frame.
//!
//! ratatui's buffer keeps a string in each. Clearing, filling and comparing those would add a
//! fifth to the front end's time.

use ratatui::buffer::CellWidth;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use crate::present::glyphs;

#[derive(Clone, Copy, PartialEq)]
pub struct CellStyle {
    pub foreground: Color,
    pub background: Color,
    pub effects: Modifier,
}

impl Default for CellStyle {
    fn default() -> Self {
        Cell::BLANK.style
    }
}

impl CellStyle {
    pub fn apply(&mut self, style: Style) {
        self.foreground = style.fg.unwrap_or(self.foreground);
        self.background = style.bg.unwrap_or(self.background);
        self.effects = (self.effects | style.add_modifier) - style.sub_modifier;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Glyph {
    /// ASCII, or one of gpudog's own symbols, which are one cell wide in any terminal.
    Plain(char),
    /// An index into `Grid::others`.
    Other(u16),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cell {
    pub glyph: Glyph,
    pub style: CellStyle,
}

impl Cell {
    pub const BLANK: Self = Self {
        glyph: Glyph::Plain(' '),
        style: CellStyle {
            foreground: Color::Reset,
            background: Color::Reset,
            effects: Modifier::empty(),
        },
    };

    pub fn set(&mut self, character: char, style: Style) {
        self.glyph = Glyph::Plain(character);
        self.style.apply(style);
    }
}

pub struct Grid {
    pub area: Rect,
    /// The cells in row-major order.
    pub cells: Vec<Cell>,
    /// The graphemes of this frame that are not plain.
    pub others: Vec<String>,
}

pub(super) fn is_plain(character: char) -> bool {
    matches!(character, ' '..='~') || glyphs::ascii(character).is_some()
}

impl Grid {
    pub fn new(width: u16, height: u16) -> Self {
        let cells = vec![Cell::BLANK; usize::from(width) * usize::from(height)];
        Self { area: Rect::new(0, 0, width, height), cells, others: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.cells.fill(Cell::BLANK);
        self.others.clear();
    }

    /// The cells of the first row of `area` that are on the screen.
    pub fn row(&mut self, area: Rect) -> &mut [Cell] {
        let area = area.intersection(self.area);
        if area.is_empty() {
            return &mut [];
        }
        let first = usize::from(area.y) * usize::from(self.area.width) + usize::from(area.x);
        &mut self.cells[first..][..area.width.into()]
    }

    pub fn fill(&mut self, area: Rect, character: char, style: Style) {
        for row in area.rows() {
            self.row(row).iter_mut().for_each(|cell| cell.set(character, style));
        }
    }

    /// Writes from the left of `area` as much as fits, and returns the rest of that row.
    pub fn write(&mut self, mut area: Rect, span: &Span, base: Style) -> Rect {
        let style = base.patch(span.style);
        let advance = |area: Rect, by: u16| Rect { x: area.x + by, width: area.width - by, ..area };
        if span.content.chars().all(is_plain) {
            let cells = span.content.chars().zip(self.row(area));
            let count = cells.map(|(character, cell)| cell.set(character, style)).count();
            return advance(area, count as u16);
        }
        for symbol in span.styled_graphemes(style).map(|grapheme| grapheme.symbol) {
            let (width, index) = (symbol.cell_width(), self.others.len().try_into());
            let (true, Ok(index)) = (width <= area.width, index) else { break };
            if let [cell, covered @ ..] = self.row(Rect { width, ..area }) {
                covered.fill(Cell::BLANK);
                let plain = symbol.parse().ok().filter(|&it| is_plain(it));
                cell.glyph = plain.map_or(Glyph::Other(index), Glyph::Plain);
                cell.style.apply(style);
                self.others.extend(plain.is_none().then(|| symbol.to_owned()));
            }
            area = advance(area, width);
        }
        area
    }
}
