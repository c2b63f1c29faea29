//! `gpudog abort`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{Common, Exit, operation, output};
use crate::model::{Action, Focus, OperationId};
use crate::report::json;

/// Longer than a launch waits for a kernel or a worker that will not stop.
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Args)]
pub struct Options {
    /// As `gpudog launch` prints it and `gpudog snapshot` lists it
    kernel_id: OperationId,
}

#[derive(Serialize)]
struct Body {
    aborted: String,
}

/// Returns once the kernel has ended, so that a script can go on to use the device.
pub async fn run(options: &Options, common: &mut Common) -> anyhow::Result<Exit> {
    let id = options.kernel_id;
    common.config.interval = Duration::from_millis(50);
    let mut session = common.open(Focus::None)?;
    session.wait_for(|history| history.span.is_some()).await?;
    operation::execute(&mut session, Action::Abort(id), true).await?;
    let asked_at = session.now();
    // The first sample may have come before the peer's answer.
    let known_at = session.history.sampled_at();
    while session.history.sampled_at() == known_at
        || session.history.live_kernels().any(|kernel| kernel.id == id)
    {
        ensure!(
            session.now().since(asked_at) < TIMEOUT,
            "kernel {id} was told to stop, and has not. Its GPU may need a reset."
        );
        session.next().await?;
    }
    session.close().await;
    output::print_result(&if common.json {
        json::document(&session.snapshot(), Body { aborted: id.to_string() })
    } else {
        format!("Aborted {id}.\n")
    })?;
    Ok(Exit::Done)
}
