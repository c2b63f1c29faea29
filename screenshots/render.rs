//! Renders this folder's pictures from the real binary, running its demo in a pseudo-terminal.
//!
//! `cargo test --test screenshots` runs it. It needs `rsvg-convert` and the `DejaVu` fonts.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::fmt::Write;
use std::process::Command;

use support::node::Node;
use support::terminal::{DOWN, ENTER, RIGHT, Terminal, UP};
use vt100::Color;

const CELL: (u32, u32) = (9, 18);
const BACKGROUND: &str = "#14161b";

/// The dark theme uses only the colour cube and the greys of the 256-colour palette.
fn colour(colour: Color, default: &str) -> String {
    let [red, green, blue] = match colour {
        Color::Idx(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Idx(index @ 16..) => {
            [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)])
        }
        _ => return default.to_owned(),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn svg(screen: &vt100::Screen) -> Result<String, std::fmt::Error> {
    let ((rows, columns), (width, height)) = (screen.size(), CELL);
    let mut shapes = format!("<rect width='100%' height='100%' fill='{BACKGROUND}'/>");
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let cell = screen.cell(row, column).expect("it is within the screen");
        let (x, y) = (u32::from(column) * width, u32::from(row) * height);
        let (ink, paper) = (colour(cell.fgcolor(), "#d4d7dd"), colour(cell.bgcolor(), "none"));
        write!(shapes, "<rect x='{x}' y='{y}' width='{width}' height='{height}' fill='{paper}'/>")?;
        if let Some(glyph) = cell.contents().chars().next() {
            let (weight, code) = (if cell.bold() { "bold" } else { "normal" }, u32::from(glyph));
            let place = format!("x='{x}' y='{}'", y + 14);
            write!(shapes, "<text {place} fill='{ink}' font-weight='{weight}'>&#{code};</text>")?;
        }
    }
    let size =
        format!("width='{}' height='{}'", u32::from(columns) * width, u32::from(rows) * height);
    let font = "font-family='DejaVu Sans Mono' font-size='15'";
    Ok(format!("<svg xmlns='http://www.w3.org/2000/svg' {size} {font}>{shapes}</svg>"))
}

fn main() {
    let node = Node::real();
    let terminal =
        Terminal::open(&node, "--demo --yes --theme dark --display-watchdog 500ms", 132, 42);
    let save = |name: &str| {
        // Lets the frame that is on its way arrive whole.
        std::thread::sleep(std::time::Duration::from_millis(150));
        node.set("frame.svg", svg(&terminal.screen()).expect("writing to a string succeeds"));
        let mut convert = Command::new("rsvg-convert");
        convert.arg(node.path("frame.svg")).args(["-o", &format!("screenshots/{name}.png")]);
        support::run(&mut convert).exits(0);
    };

    terminal.shows("water.in").press("l\r").shows("OVERDUE");
    save("overview");
    terminal.press("a").shows("aborted at");
    let trials = [
        "jjjjj2l",
        DOWN,
        "490ms",
        DOWN,
        DOWN,
        RIGHT,
        DOWN,
        &RIGHT.repeat(5),
        UP,
        UP,
        UP,
        UP,
        UP,
        UP,
        "24",
        ENTER,
    ];
    terminal.press(&trials.concat()).shows(" of 24, ");
    save("kernels");
    terminal
        .press(&["3s", DOWN, DOWN, &RIGHT.repeat(7), ENTER].concat())
        .shows("holding")
        .press("a")
        .shows("all freed");
    save("contexts");
}
