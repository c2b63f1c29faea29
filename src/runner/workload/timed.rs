//! The built-in kernels that leave no result: `spin`, `runaway` and `fault`.

use std::time::Duration;

use crate::model::BuiltIn;
use crate::runner::RunError;
use crate::runner::backend::{Backend, Hardware, Launch, Value};
use crate::runner::watchdog::Workload;

/// This address is in the first page, which neither a GPU nor a process ever maps.
const ILLEGAL_ADDRESS: u64 = 8;

pub struct Timed {
    which: BuiltIn,
    has_clock: bool,
    duration: Duration,
    slice: Duration,
    left: Duration,
}

impl Timed {
    pub fn new(on: Hardware, which: BuiltIn, duration: Duration, slice: Option<Duration>) -> Self {
        let slice = slice.unwrap_or(duration);
        Self { which, has_clock: on.has_clock, duration, slice, left: duration }
    }
}

impl Workload for Timed {
    fn reset(&mut self, _: &mut dyn Backend) -> Result<(), RunError> {
        self.left = self.duration;
        Ok(())
    }

    fn next_launch(&mut self, _: Option<Duration>) -> Option<Launch> {
        let length = Some(self.slice.min(self.left)).filter(|length| !length.is_zero())?;
        self.left -= length;
        let name = self.which.name();
        if self.which == BuiltIn::Fault {
            return Some(Launch::new(name, 1, 1, vec![Value::of(ILLEGAL_ADDRESS)]));
        }
        let values = vec![Value::Flags, Value::of(length.as_nanos() as u64)];
        let time_up = (!self.has_clock).then_some(length);
        Some(Launch { time_up, ..Launch::new(name, 1, 1, values) })
    }
}
