//! What a trial runs: the launches that make it up, and the check of its result.

mod arguments;
mod load;
mod timed;
mod user;

use std::time::Duration;

use super::RunError;
use super::backend::{self, Backend, Launch};
use crate::model::{BuiltIn, Fault, Kernel, LaunchSpec, Target, Text, Throughput};
pub use load::prove;

pub trait Workload {
    /// Puts the buffers as a trial starts with them.
    fn reset(&mut self, backend: &mut dyn Backend) -> Result<(), RunError>;

    /// The next slice of the work, given how long the one before took.
    fn next_launch(&mut self, previous: Option<Duration>) -> Option<Launch>;

    /// Verifies the result of a trial that ran to its end.
    fn check(&mut self, _: &mut dyn Backend, _: Duration) -> Result<Option<Throughput>, Fault> {
        Ok(None)
    }

    /// Lines that show what the last checked trial left in its buffers.
    fn summary(&self) -> Vec<Text> {
        Vec::new()
    }
}

/// A context with a kernel compiled and ready in it.
pub struct Prepared {
    pub backend: Box<dyn Backend>,
    pub workload: Box<dyn Workload>,
}

pub fn prepare(spec: &LaunchSpec, target: &Target) -> Result<Prepared, RunError> {
    let (which, duration) = match &spec.kernel {
        Kernel::BuiltIn { which, duration } => (*which, *duration),
        Kernel::User(kernel) => {
            // Before a context is made, so that a wrong path costs nothing.
            let text = user::read_source(&kernel.path)?;
            let mut backend = backend::open(target)?;
            let workload = Box::new(user::User::new(&mut *backend, kernel, &text, spec.slice)?);
            return Ok(Prepared { backend, workload });
        }
    };
    let mut backend = backend::open(target)?;
    backend.load_built_ins()?;
    let workload: Box<dyn Workload> = match which {
        BuiltIn::Compute | BuiltIn::Memory => {
            Box::new(load::Load::new(&mut *backend, which, duration, spec.slice)?)
        }
        _ => Box::new(timed::Timed::new(backend.hardware(), which, duration, spec.slice)),
    };
    Ok(Prepared { backend, workload })
}
