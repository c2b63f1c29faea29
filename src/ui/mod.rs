//! The dashboard, as two pure functions: `update` and `draw`. It does no I/O and calls no driver.

mod bindings;
mod canvas;
mod form;
pub mod grid;
mod handler;
mod keymap;

mod lists;
mod mode;
mod pinning;
mod preferences;
mod row;
mod state;
mod text;
mod theme;
mod update;
mod view;
mod views;
mod widgets;

pub use canvas::Drawn;
pub use handler::Effect;
pub use keymap::Keymap;
pub use mode::Mode;
pub use preferences::{Columns, Preferences};
pub use state::State;
pub use theme::{NamedTheme, THEMES, Theme, ThemeFile};
pub use update::{Input, update};
pub use views::draw;

// Nearly every view and widget needs these.
use bindings::Intent;
use canvas::{Canvas, Hit, padded, side_by_side, take_bottom, take_top};
use row::Row;
use view::View;
