//! Runs work on devices: kernels under a watchdog, and context stress.

mod backend;
pub mod device_lookup;
pub mod guard;
pub mod launch;
pub mod stress;
mod watchdog;
pub mod worker;
mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{EventKind, Fault, Inventory, OperationId, Pid, Sample, Text};
pub use backend::opencl::error_name as opencl_error_name;
pub use backend::ptx;

/// What a running operation needs from the collector.
pub trait CollectorHandle {
    /// Publishes an event. It never blocks, so a watchdog may call it.
    fn send_event(&self, event: EventKind);
    /// Records which processes hold this operation's contexts.
    fn set_holders(&self, operation: OperationId, processes: Vec<Pid>);
    /// Returns the node's state, at most `max_age` old.
    fn observe(&self, max_age: Duration) -> Arc<Observation>;
}

pub struct Observation {
    pub inventory: Inventory,
    pub sample: Sample,
}

pub struct Operation<'a> {
    pub id: OperationId,
    pub collector: &'a dyn CollectorHandle,
    pub abort: &'a AtomicBool,
}

impl Operation<'_> {
    fn is_aborted(&self) -> bool {
        self.abort.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RunError {
    /// The device failed, which counts as a trial's result.
    Fault(Fault),
    /// The request can never work. The first line says why, and the rest are a compiler's log.
    Unusable(Vec<Text>),
}

impl RunError {
    fn unusable(reason: impl Into<Text>) -> Self {
        Self::Unusable(vec![reason.into()])
    }

    fn with_log(reason: impl Into<Text>, log: &str) -> Self {
        const MAX_LINES: usize = 500;
        let log = Text::lines_of(log).into_iter().take(MAX_LINES);
        Self::Unusable(std::iter::once(reason.into()).chain(log).collect())
    }

    fn summary(&self) -> Text {
        match self {
            Self::Fault(fault) => fault.to_string().into(),
            Self::Unusable(lines) => lines.first().cloned().unwrap_or_default(),
        }
    }
}

impl From<Fault> for RunError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}
