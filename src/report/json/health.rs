//! A GPU's slow readings and its MIG instances, in a snapshot.

use serde::Serialize;

use super::{Unavailable, object};
use crate::model::{self, Pid, Reading, Text};

#[derive(Serialize)]
pub(super) struct Health {
    ecc_corrected: Option<u64>,
    ecc_uncorrected: Option<u64>,
    remap_pending: Option<bool>,
    remap_failed: Option<bool>,
    pcie_generation: Option<u32>,
    pcie_lanes: Option<u32>,
    pcie_best_generation: Option<u32>,
    pcie_best_lanes: Option<u32>,
    nvlinks_up: Option<u32>,
    nvlinks: Option<u32>,
    fan_percent: Option<Vec<u32>>,
    encoder_percent: Option<u32>,
    decoder_percent: Option<u32>,
    unavailable: Unavailable,
}

pub(super) fn health(health: &Reading<model::Health>) -> Reading<Health> {
    let health = health.as_ref().map_err(|reason| *reason)?;
    Ok(object!(Health {} readings {
        ecc_corrected: health.ecc.map(|it| it.corrected),
        ecc_uncorrected: health.ecc.map(|it| it.uncorrected),
        remap_pending: health.repairs.map(|it| it.is_pending),
        remap_failed: health.repairs.map(|it| it.has_failed),
        pcie_generation: health.pcie.map(|it| it.current.generation),
        pcie_lanes: health.pcie.map(|it| it.current.lanes),
        pcie_best_generation: health.pcie.map(|it| it.best.generation),
        pcie_best_lanes: health.pcie.map(|it| it.best.lanes),
        nvlinks_up: health.nvlinks.map(|(up, _)| up),
        nvlinks: health.nvlinks.map(|(_, all)| all),
        fan_percent: health.fan_percent.clone(),
        encoder_percent: health.encoder_percent,
        decoder_percent: health.decoder_percent,
    }))
}

#[derive(Serialize)]
pub(super) struct Instance {
    index: u32,
    uuid: Option<Text>,
    profile: Option<Text>,
    memory_used_bytes: Option<u64>,
    memory_total_bytes: Option<u64>,
    pids: Option<Vec<Pid>>,
    unavailable: Unavailable,
}

pub(super) fn instance(instance: &model::MigInstance) -> Instance {
    object!(Instance { index: instance.index } readings {
        uuid: instance.uuid.clone(),
        profile: instance.profile.clone(),
        memory_used_bytes: instance.memory.map(|it| it.used.0),
        memory_total_bytes: instance.memory.map(|it| it.total.0),
        pids: instance.pids.clone(),
    })
}
