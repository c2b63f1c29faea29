//! A feed in a file. docs/recordings.md specifies the format.
//!
//! A recording is a sequence of chapters. Each is one independent zstd frame, so a replay can begin
//! at any of them.

mod index;
mod marks;
mod player;
mod reader;
mod recent;
mod recorder;
mod time_spec;
mod writer;

use serde::{Deserialize, Serialize};

pub use marks::{Mark, MarkFinder};
pub use player::{Playback, Player, PlayerCommand};
pub use reader::{Recording, Step};
pub use recent::Recent;
pub use recorder::Recorder;
pub use time_spec::TimeSpec;
pub use writer::{Policy, Rotation, Writer};

/// The zstd window is 1 MiB, which a reader must also allow for each frame.
const WINDOW_LOG: u32 = 20;

/// The first line of each chapter.
#[derive(Serialize, Deserialize)]
struct Header {
    gpudog_recording: u32,
}
