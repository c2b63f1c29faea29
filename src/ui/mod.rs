//! The dashboard, as two pure functions: `update` and `draw`. It does no I/O and calls no driver.

mod canvas;
mod form;
pub mod grid;
mod intents;
mod keymap;
mod keys;
mod pinning;
mod rows;
mod state;
mod tastes;
mod theme;
mod update;
mod views;
mod widgets;

pub use canvas::Drawn;
pub use keymap::Keymap;
pub use state::{Mode, State, View};
pub use tastes::{Columns, Tastes};
pub use theme::{Choice, Draft, THEMES, Theme};
pub use update::{Effect, Input, update};
pub use views::draw;
