//! The job that a process belongs to.

use super::Text;

/// The most useful comes first: a container in a Slurm job belongs to that job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKind {
    Slurm,
    Pod,
    Container,
    Unit,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub kind: JobKind,
    pub id: Text,
    /// A pod's name with its namespace, where that can be read.
    pub name: Option<Text>,
}
