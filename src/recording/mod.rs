//! A feed in a file. docs/recordings.md specifies the format.
//!
//! A recording is a row of chapters. Each is one zstd frame that needs no other, so that a replay
//! can begin at any of them.

mod index;
mod marks;
mod player;
mod reader;
mod recent;
mod recorder;
mod time_spec;
mod writer;

use serde::{Deserialize, Serialize};

pub use marks::{Mark, Marker};
pub use player::{Playback, Player, PlayerCommand};
pub use reader::{Recording, Step};
pub use recent::Recent;
pub use recorder::Recorder;
pub use time_spec::TimeSpec;
pub use writer::{Policy, Rotation, Writer};

/// A megabyte, which is also what a reader has to allow a frame.
const WINDOW_LOG: u32 = 20;

/// The first line of each chapter.
#[derive(Serialize, Deserialize)]
struct Header {
    gpudog_recording: u32,
}
