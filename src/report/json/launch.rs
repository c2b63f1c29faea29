//! The body of `gpudog launch --json`.

use serde::Serialize;

use super::Device;
use super::trials::{Statistics, statistics};
use crate::analysis::trials::Trials;
use crate::analysis::{History, LaunchRun};
use crate::model::{Text, TrialStatus, milliseconds};

#[derive(Serialize)]
pub struct Body<'a> {
    id: String,
    kernel: &'a str,
    device: Device<'a>,
    timeout_ms: f64,
    status: TrialStatus,
    #[serde(flatten)]
    statistics: Statistics,
    output: &'a [Text],
}

pub fn body<'a>(launch: &'a LaunchRun, history: &History) -> Body<'a> {
    Body {
        id: launch.kernel.id.to_string(),
        kernel: &launch.kernel.name,
        device: (&launch.target).into(),
        timeout_ms: milliseconds(launch.spec.timeout),
        status: launch.status(),
        statistics: statistics(&Trials::of(launch, history), history),
        output: &launch.output,
    }
}
