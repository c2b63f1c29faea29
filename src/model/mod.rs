//! Plain types that every other layer shares. Nothing here does I/O.

mod argument;
mod command;
mod contexts;
mod cpu_set;
mod device;
mod event;
mod gpu;
mod headroom;
mod itinerary;
mod launch;
mod live;
mod process;
mod reading;
mod record;
mod stress;
mod text;
mod topology;
mod units;

pub use argument::*;
pub use command::*;
pub use contexts::*;
pub use cpu_set::*;
pub use device::*;
pub use event::*;
pub use gpu::*;
pub use headroom::*;
pub use itinerary::*;
pub use launch::*;
pub use live::*;
pub use process::*;
pub use reading::*;
pub use record::*;
pub use stress::*;
pub use text::*;
pub use topology::*;
pub use units::*;
