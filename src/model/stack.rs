//! Where a thread is: its frames, and what it waits in.

use super::{Pid, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub function: Text,
    /// Python's source file, or a native frame's binary.
    pub file: Text,
    /// None for a native frame.
    pub line: Option<u32>,
    /// Whether it is in an installed package, and so probably not the user's own code.
    pub is_library: bool,
}

impl Frame {
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

/// The system call in which a thread sleeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub kind: WaitKind,
    pub call: Text,
    pub path: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitKind {
    /// A futex, which is also what conditions, queues and joins wait on.
    Lock,
    /// For a time, or for a signal.
    Sleep,
    Pipe,
    /// Standard input, where that is a pipe or a socket.
    Input,
    Terminal,
    Socket,
    /// For a client to connect.
    Connection,
    /// For any of several descriptors.
    Events,
    Child,
    File,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// None if the thread runs, or this user may not know.
    pub wait: Option<Wait>,
}

impl Stack {
    /// The innermost frame of the user's own code, or else the innermost of Python's.
    pub fn own_frame(&self) -> Option<&Frame> {
        let own = self.frames.iter().find(|it| !it.is_library);
        own.or(self.frames.iter().find(|it| it.line.is_some()))
    }

    pub fn passes_through(&self, file_names: &[&str]) -> bool {
        self.frames.iter().any(|frame| file_names.contains(&frame.file_name()))
    }
}

/// One thread over a span of time.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadStacks {
    pub tid: Pid,
    pub name: Text,
    pub cpu_percent: u32,
    /// How often it was given a CPU.
    pub wakeups: Option<u32>,
    pub samples: u32,
    /// The commonest few, commonest first, each with the number of samples that had it.
    pub stacks: Vec<(Stack, u32)>,
}

impl ThreadStacks {
    pub fn stack(&self) -> Option<&Stack> {
        self.stacks.first().map(|(stack, _)| stack)
    }

    /// The percentage of the samples whose stack passes the test, or a little less.
    pub fn percent(&self, test: impl Fn(&Stack) -> bool) -> f64 {
        let passed = self.stacks.iter().filter(|(stack, _)| test(stack));
        100.0 * passed.fold(0.0, |all, it| all + f64::from(it.1)) / f64::from(self.samples.max(1))
    }
}
