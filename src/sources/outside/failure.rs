//! Why a process's work can't be seen.

use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Denied,
    Unreadable,
    Mappings,
    Records,
    Commands,
    Descriptor,
    DoneWord,
    IdleGpu,
}

impl Failure {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Denied => "gpudog may not read the process's memory",
            Self::Unreadable => "the driver's memory went away while it was read",
            Self::Mappings => "a context's commands are not mapped where they are expected",
            Self::Records => "the driver's progress records have an unknown form",
            Self::Commands => "the command that the GPU began last was not found",
            Self::Descriptor => "a launch descriptor has an unknown layout",
            Self::DoneWord => "it is unknown where the driver notes the end of a launch",
            Self::IdleGpu => "a launch has not ended, yet its GPU is idle, as after a fault",
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // A seccomp filter may refuse the call as unknown.
            io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => Self::Denied,
            _ => Self::Unreadable,
        }
    }
}
