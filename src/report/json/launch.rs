//! The body of `gpudog launch --json`.

use serde::Serialize;

use super::{device, object, trials};
use crate::analysis::trials::Trials;
use crate::analysis::{History, LaunchRun};
use crate::model::milliseconds;

pub fn body(launch: &LaunchRun, history: &History) -> impl Serialize {
    object! {
        id: launch.kernel.id.to_string(),
        kernel: &launch.kernel.name,
        device: device(&launch.target),
        timeout_ms: milliseconds(launch.spec.timeout),
        #[serde(flatten)]
        series: trials::series(&Trials::of(launch, history), launch.status(), history),
        output: &launch.output,
    }
}
