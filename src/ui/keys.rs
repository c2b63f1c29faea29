//! The one table of keys. Dispatch, the footer and the help are all made from it.

use crossterm::event::KeyCode::{
    self, BackTab, Char, Down, End, Enter, Esc, F, Home, Left, PageDown, PageUp, Right, Tab, Up,
};

use super::state::Mode;
use crate::recording::Steer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// By its place among the views.
    Show(usize),
    /// This many views on.
    Turn(isize),
    Move(isize),
    Page(isize),
    Open,
    Back,
    Launch,
    Abort,
    AbortOverdue,
    Stress,
    Signal,
    Pin,
    Unpin,
    Undo,
    Cure,
    Group,
    Filter,
    Sort,
    Pause,
    Theme,
    Help,
    Quit,
    Save,
    Steer(Steer),
}

impl Intent {
    pub fn applies(self, mode: &Mode) -> bool {
        match (self, mode) {
            (Self::Steer(_), _) => matches!(mode, Mode::Replay(_)),
            (Self::Save, Mode::Replay(_)) => false,
            (_, Mode::Replay(_)) => !self.acts(),
            (_, Mode::Fleet(_)) => matches!(
                self,
                Self::Move(_)
                    | Self::Page(_)
                    | Self::Open
                    | Self::Back
                    | Self::Filter
                    | Self::Theme
                    | Self::Help
                    | Self::Quit
            ),
            (_, Mode::Node | Mode::Member) => true,
        }
    }

    pub fn acts(self) -> bool {
        matches!(
            self,
            Self::Launch
                | Self::Abort
                | Self::AbortOverdue
                | Self::Stress
                | Self::Signal
                | Self::Pin
                | Self::Unpin
                | Self::Undo
                | Self::Cure
        )
    }
}

pub struct Binding {
    pub label: &'static str,
    pub help: &'static str,
    /// Its word in the footer, and its rank there: the highest is the first to give way.
    pub footer: Option<(&'static str, u8)>,
    pub keys: &'static [(KeyCode, Intent)],
}

const fn bind(
    label: &'static str,
    help: &'static str,
    footer: Option<(&'static str, u8)>,
    keys: &'static [(KeyCode, Intent)],
) -> Binding {
    Binding { label, help, footer, keys }
}

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = &[
    bind("1-6, Tab", "switch view", None, &[
        (Char('1'), Intent::Show(0)), (Char('2'), Intent::Show(1)), (Char('3'), Intent::Show(2)),
        (Char('4'), Intent::Show(3)), (Char('5'), Intent::Show(4)), (Char('6'), Intent::Show(5)),
        (Tab, Intent::Turn(1)), (BackTab, Intent::Turn(-1)),
    ]),
    bind("↑ ↓, j k", "select and scroll; also PgUp, PgDn, Home, End and the mouse", None, &[
        (Up, Intent::Move(-1)), (Char('k'), Intent::Move(-1)),
        (Down, Intent::Move(1)), (Char('j'), Intent::Move(1)),
        (PageUp, Intent::Page(-1)), (PageDown, Intent::Page(1)),
        (Home, Intent::Move(isize::MIN)), (End, Intent::Move(isize::MAX)),
    ]),
    bind("n, N", "jump to the next finding or event, or the one before", Some(("next event", 1)), &[(Char('n'), Intent::Steer(Steer::Jump(1))), (Char('N'), Intent::Steer(Steer::Jump(-1)))]),
    bind("← →", "seek by 10 s; or click the timeline", Some(("seek", 1)), &[(Right, Intent::Steer(Steer::Nudge(1))), (Left, Intent::Steer(Steer::Nudge(-1)))]),
    bind("[ ]", "seek by a twentieth of the recording, or a minute", None, &[(Char(']'), Intent::Steer(Steer::Leap(1))), (Char('['), Intent::Steer(Steer::Leap(-1)))]),
    bind("< >", "go to the start, or the end", None, &[(Char('<'), Intent::Steer(Steer::Place(0))), (Char('>'), Intent::Steer(Steer::Place(1000)))]),
    bind(". ,", "step one sample on, or back", Some(("step", 2)), &[(Char('.'), Intent::Steer(Steer::Step(1))), (Char(','), Intent::Steer(Steer::Step(-1)))]),
    bind("+ -", "double or halve the speed", Some(("speed", 1)), &[(Char('+'), Intent::Steer(Steer::Speed(1))), (Char('='), Intent::Steer(Steer::Speed(1))), (Char('-'), Intent::Steer(Steer::Speed(-1)))]),
    bind("l", "launch a test kernel on the selected GPU", Some(("launch", 1)), &[(Char('l'), Intent::Launch)]),
    bind("a", "abort the selected kernel or stress run, or else our most urgent", Some(("abort", 1)), &[(Char('a'), Intent::Abort)]),
    bind("A", "abort every overdue kernel that this dashboard launched", None, &[(Char('A'), Intent::AbortOverdue)]),
    bind("s", "start a context-stress run", Some(("stress", 1)), &[(Char('s'), Intent::Stress)]),
    bind("u", "unpin the selected process or thread, or all that collide", Some(("unpin", 2)), &[(Char('u'), Intent::Unpin)]),
    bind("p, U", "pin the selected process or thread; undo a pin or unpin", Some(("pin", 4)), &[(Char('p'), Intent::Pin), (Char('U'), Intent::Undo)]),
    bind("c", "cure the selected finding, where gpudog can", None, &[(Char('c'), Intent::Cure)]),
    bind("x, F9", "send a signal to the selected process", Some(("signal", 3)), &[(Char('x'), Intent::Signal), (F(9), Intent::Signal)]),
    bind("Enter", "open details, or confirm", Some(("details", 4)), &[(Enter, Intent::Open)]),
    bind("Esc", "go back, or clear the filter", None, &[(Esc, Intent::Back)]),
    bind("/", "filter processes, threads and events", Some(("filter", 2)), &[(Char('/'), Intent::Filter)]),
    bind("g", "group processes by user, by job, or not at all", Some(("group", 7)), &[(Char('g'), Intent::Group)]),
    bind("o, F6", "sort; the same column again reverses it", Some(("sort", 3)), &[(Char('o'), Intent::Sort), (F(6), Intent::Sort)]),
    bind("Space", "pause; a live node also lets go of its driver", Some(("pause", 5)), &[(Char(' '), Intent::Pause)]),
    bind("w", "write what has just happened to a file, for `gpudog replay`", Some(("save", 8)), &[(Char('w'), Intent::Save)]),
    bind("t", "next theme", Some(("theme", 6)), &[(Char('t'), Intent::Theme)]),
    bind("?, h", "this help", Some(("help", 0)), &[(Char('?'), Intent::Help), (Char('h'), Intent::Help), (F(1), Intent::Help)]),
    bind("q, Ctrl-C", "quit, and stop all that this dashboard started", Some(("quit", 0)), &[(Char('q'), Intent::Quit)]),
];

pub fn intent(pressed: KeyCode) -> Option<Intent> {
    let mut keys = BINDINGS.iter().flat_map(|binding| binding.keys);
    keys.find(|(key, _)| *key == pressed).map(|&(_, intent)| intent)
}
