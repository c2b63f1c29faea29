//! Whether the screen shows a live node, a replay or a fleet.

use crate::present::fleet;
use crate::recording::Playback;

pub enum Mode {
    Node,
    /// A node, with a fleet to go back to.
    Member,
    Replay(Box<Playback>),
    Fleet(Vec<fleet::Node>),
}
