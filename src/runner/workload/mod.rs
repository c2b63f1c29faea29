//! The kernels that a trial can run: built-in ones, and those from a user's file.

mod arguments;
mod load;
mod timed;
mod user;

use super::RunError;
use super::backend::{self, Backend};
use super::watchdog::Workload;
use crate::model::{BuiltIn, Kernel, LaunchSpec, Target};
pub use load::smoke_test;

/// A context with a kernel compiled and ready in it.
pub struct Prepared {
    pub backend: Box<dyn Backend>,
    pub workload: Box<dyn Workload>,
}

pub fn prepare(spec: &LaunchSpec, target: &Target) -> Result<Prepared, RunError> {
    let (which, duration) = match &spec.kernel {
        Kernel::BuiltIn { which, duration } => (*which, *duration),
        Kernel::User(kernel) => {
            // The file is read first, so that a wrong path creates no context.
            let text = user::read_source(&kernel.path)?;
            let mut backend = backend::open(target)?;
            let workload =
                Box::new(user::UserWorkload::new(&mut *backend, kernel, &text, spec.slice)?);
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
