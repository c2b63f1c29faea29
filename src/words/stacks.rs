//! Frames, waits and profiles in words.

use std::fmt;

use super::joined;
use crate::model::{Frame, KernelName, Profile, Stack, Wait, WaitKind, clipped};

impl Frame {
    /// "data.py:88", or a native frame's function.
    pub fn place(&self) -> String {
        self.line.map_or_else(
            || format!("{}()", self.function),
            |line| format!("{}:{line}", self.file_name()),
        )
    }
}

/// It follows a subject: "waits for a lock".
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = &self.call;
        match (self.kind, &self.path) {
            (WaitKind::Lock, _) => f.write_str("waits for a lock"),
            (WaitKind::Sleep, _) => f.write_str("sleeps"),
            (WaitKind::Connection, _) => f.write_str("waits for a connection"),
            (WaitKind::Events, _) => write!(f, "waits in {call}()"),
            (WaitKind::Child, _) => f.write_str("waits for a child process"),
            (WaitKind::Pipe, Some(path)) => write!(f, "is in {call}() on the pipe {path}"),
            (WaitKind::Pipe, None) => write!(f, "is in {call}() on a pipe"),
            (WaitKind::Input, _) => write!(f, "is in {call}() on the pipe of its standard input"),
            (WaitKind::Terminal, _) => write!(f, "is in {call}() on its terminal"),
            (WaitKind::Socket, _) => write!(f, "is in {call}() on a socket"),
            (WaitKind::File | WaitKind::Other, Some(path)) => write!(f, "is in {call}() on {path}"),
            (WaitKind::File, None) => write!(f, "is in {call}() on a file"),
            (WaitKind::Other, None) => write!(f, "is in {call}()"),
        }
    }
}

impl Stack {
    /// ", at data.py:88", or nothing if it has no frames.
    pub fn location(&self) -> String {
        self.own_frame().map(|frame| format!(", at {}", frame.place())).unwrap_or_default()
    }
}

impl Profile {
    /// A percentage with no more digits than the samples support.
    pub fn rounded(&self, percent: f64) -> f64 {
        let steps_in_one = match self.margin() {
            ..0.5 => 10.0,
            ..5.0 => 1.0,
            ..15.0 => 0.2,
            _ => 0.1,
        };
        (percent * steps_in_one).round() * (10.0 / steps_in_one) / 10.0
    }

    /// "31%", or "<1%".
    pub fn share(&self, count: u32) -> String {
        match self.rounded(self.percent_of_work(count)) {
            0.0 => format!("<{}%", self.percent_of_work(count).ceil()),
            percent => format!("{percent}%"),
        }
    }

    /// "78%". It is never 100% for a process that launches.
    pub fn idle_share(&self) -> String {
        let percent = self.percent_of_time(self.idle).round();
        if percent > 99.0 && (self.launches_per_second > 0.0 || self.work() > 0) {
            return "over 99%".to_owned();
        }
        format!("{percent}%")
    }

    /// "gemm 31%, softmax 12%".
    pub fn largest(&self, count: usize, width: usize) -> String {
        let named = self.kernels.iter().take(count).filter(|it| it.0 != KernelName::Unknown);
        joined(
            named.map(|(name, count)| {
                format!("{} {}", clipped(&name.short(), width), self.share(*count))
            }),
            ", ",
        )
    }
}
