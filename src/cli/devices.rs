//! `gpudog devices`.

use super::{Common, Exit, output};
use crate::model::Focus;
use crate::report::{json, placement};

pub async fn run(common: &Common) -> anyhow::Result<Exit> {
    let mut session = common.open(Focus::None)?;
    session.find_devices();
    session
        .settle(|it| it.is_settled && it.inventory.cuda.is_some() && it.inventory.opencl.is_some())
        .await?;
    session.close().await;
    let snapshot = session.snapshot();
    output::print(&if common.json {
        json::document(&snapshot, json::placement::devices(&snapshot))
    } else {
        output::for_locale(&placement::devices(&snapshot))
    })?;
    Ok(Exit::Done)
}
