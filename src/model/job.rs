//! The job that a process belongs to.

use super::Text;

/// The most telling first: a container in a Slurm job is that job's.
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
    /// A pod's, with its namespace, where that can be learnt.
    pub name: Option<Text>,
}
