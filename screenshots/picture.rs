//! A terminal's screen as SVG. Lines, bars and dots are shapes, so that they join as on a terminal.

use std::fmt::{self, Write};

use vt100::{Cell, Color, Screen};

const WIDTH: u32 = 9;
const HEIGHT: u32 = 18;
const PAPER: &str = "#14161b";
const INK: &str = "#d4d7dd";
const ANSI: [&str; 8] =
    ["#14161b", "#e06c75", "#98c379", "#e5c07b", "#61afef", "#c678dd", "#56b6c2", INK];

fn colour(colour: Color, default: &str) -> String {
    let [red, green, blue] = match colour {
        Color::Default => return default.to_owned(),
        Color::Rgb(red, green, blue) => [red, green, blue],
        Color::Idx(index @ ..16) => return ANSI[usize::from(index % 8)].to_owned(),
        Color::Idx(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Idx(index) => {
            [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)])
        }
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// In the cell's own coordinates.
fn shape(cell: &Cell, glyph: char) -> String {
    let stroke = |path: &str, width| {
        format!("<path d='{path}' fill='none' stroke='currentColor' stroke-width='{width}'/>")
    };
    let block = |height: u32, more| {
        format!("<rect y='{}' width='{WIDTH}' height='{height}' {more}/>", HEIGHT - height)
    };
    match glyph {
        '─' => stroke("M0 9.5H9", 1),
        '│' => stroke("M4.5 0V18", 1),
        '┃' => stroke("M4.5 0V18", 3),
        '╭' => stroke("M9 9.5Q4.5 9.5 4.5 14V18", 1),
        '╮' => stroke("M0 9.5Q4.5 9.5 4.5 14V18", 1),
        '╰' => stroke("M9 9.5Q4.5 9.5 4.5 5V0", 1),
        '╯' => stroke("M0 9.5Q4.5 9.5 4.5 5V0", 1),
        '▁'..='█' => block(HEIGHT * (u32::from(glyph) - 0x2580) / 8, ""),
        '▓' => block(HEIGHT, "opacity='0.8'"),
        '▒' => block(HEIGHT, "opacity='0.6'"),
        '\u{2800}'..='\u{28ff}' => {
            let places = [(1, 1), (1, 5), (1, 10), (5, 1), (5, 5), (5, 10), (1, 14), (5, 14)];
            let lit = places.iter().enumerate().filter(|(bit, _)| u32::from(glyph) >> bit & 1 == 1);
            let dots: Vec<_> = lit.map(|(_, (x, y))| format!("M{x} {y}h3v3h-3z")).collect();
            format!("<path d='{}'/>", dots.concat())
        }
        _ => {
            let weight = if cell.bold() { "bold" } else { "normal" };
            format!("<text y='14' font-weight='{weight}'>&#{};</text>", u32::from(glyph))
        }
    }
}

pub fn svg(screen: &Screen) -> Result<String, fmt::Error> {
    let (rows, columns) = screen.size();
    let size =
        format!("width='{}' height='{}'", u32::from(columns) * WIDTH, u32::from(rows) * HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' {size} font-family='DejaVu Sans Mono' font-size='15'>"
    );
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let cell = screen.cell(row, column).expect("it is within the screen");
        let (mut ink, mut paper) = (colour(cell.fgcolor(), INK), colour(cell.bgcolor(), PAPER));
        if cell.inverse() {
            std::mem::swap(&mut ink, &mut paper);
        }
        let (x, y, opacity) = (
            u32::from(column) * WIDTH,
            u32::from(row) * HEIGHT,
            if cell.dim() { 0.55 } else { 1.0 },
        );
        write!(svg, "<rect x='{x}' y='{y}' width='{WIDTH}' height='{HEIGHT}' fill='{paper}'/>")?;
        if let Some(glyph) = cell.contents().chars().next().filter(|&glyph| glyph != ' ') {
            let shape = shape(cell, glyph);
            write!(
                svg,
                "<g transform='translate({x} {y})' fill='{ink}' color='{ink}' opacity='{opacity}'>{shape}</g>"
            )?;
        }
    }
    Ok(svg + "</svg>")
}
