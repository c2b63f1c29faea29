//! A value, or the reason for its absence.

pub type Reading<T> = Result<T, Absent>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    Unsupported,
    NoPermission,
    Lost,
    /// The source has stopped answering.
    Stale,
    /// Not read yet, or a rate that needs a second sample.
    Pending,
    OutsideNamespace,
    /// The source answered with an error of no known meaning.
    Failed,
    /// Left out of a recording, as command lines are unless they are asked for.
    NotRecorded,
}

impl Absent {
    /// What a table cell shows in place of the value.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unsupported => "n/a",
            Self::NoPermission => "denied",
            Self::Lost => "lost",
            Self::Stale => "stale",
            Self::Pending => "…",
            Self::OutsideNamespace | Self::NotRecorded => "?",
            Self::Failed => "error",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unsupported => "not supported here",
            Self::NoPermission => "no permission",
            Self::Lost => "the GPU is lost",
            Self::Stale => "its source has stopped answering",
            Self::Pending => "not read yet",
            Self::OutsideNamespace => "outside this pid namespace",
            Self::Failed => "the query failed",
            Self::NotRecorded => "not recorded",
        }
    }
}
