//! SM, tensor and DRAM activity, from NVML's GPM counters, on Hopper and later.
//!
//! GPM does not use the counters that profilers lock, and gpudog never switches its streaming on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::errors::reading;
use crate::model::{Absent, GpuActivity, Reading};

/// NVML gives nothing for two samples that are closer than 100 ms.
const MIN_GAP: Duration = Duration::from_millis(150);
const METRICS: [Metric; 8] = [
    Metric::SmUtil,
    Metric::SmOccupancy,
    Metric::AnyTensorUtil,
    Metric::DramBwUtil,
    Metric::PcieTxPerSec,
    Metric::PcieRxPerSec,
    Metric::NvlinkTotalTxPerSec,
    Metric::NvlinkTotalRxPerSec,
];

struct Earlier {
    sample: GpmSample<'static>,
    at: Instant,
    activity: Reading<GpuActivity>,
}

#[derive(Default)]
pub(super) struct Counters {
    is_supported: Option<bool>,
    /// By the id of a MIG GPU instance, or under None for the whole GPU.
    earlier: BTreeMap<Option<u32>, Earlier>,
}

impl Counters {
    pub fn read(
        &mut self,
        device: &Device<'static>,
        instance: Option<u32>,
    ) -> Reading<GpuActivity> {
        if !*self.is_supported.get_or_insert_with(|| reading(device.gpm_support()) == Ok(true)) {
            return Err(Absent::Unsupported);
        }
        if let Some(recent) = self.earlier.get(&instance).filter(|it| it.at.elapsed() < MIN_GAP) {
            return recent.activity;
        }
        let earlier = self.earlier.remove(&instance);
        let sample =
            reading(instance.map_or_else(|| device.gpm_sample(), |id| device.gpm_mig_sample(id)))?;
        let activity = earlier.ok_or(Absent::Pending).and_then(|it| between(&it.sample, &sample));
        self.earlier.insert(instance, Earlier { sample, at: Instant::now(), activity });
        activity
    }
}

fn between(earlier: &GpmSample<'static>, later: &GpmSample<'static>) -> Reading<GpuActivity> {
    let results = reading(gpm_metrics_get(later.nvml(), earlier, later, &METRICS))?;
    let is_sane = |value: &f64| (0.0..f64::INFINITY).contains(value);
    let mut values =
        results.into_iter().map(|it| Some(it?.value).filter(is_sane).ok_or(Absent::Failed));
    let [sm, occupancy, tensor, dram, rates @ ..] =
        METRICS.map(|_| values.next().unwrap_or(Err(Absent::Failed)));
    let percent = |value: Reading<f64>| value.map(|it| it.min(100.0).round() as u32);
    let [pcie_sent, pcie_received, sent, received] =
        rates.map(|mib| mib.map(|it| (it * 1_048_576.0) as u64));
    Ok(GpuActivity {
        sm_percent: percent(sm)?,
        occupancy_percent: percent(occupancy)?,
        tensor_percent: percent(tensor)?,
        dram_percent: percent(dram)?,
        pcie_bytes_per_second: pcie_sent.and_then(|it| Ok([it, pcie_received?])),
        nvlink_bytes_per_second: sent.and_then(|it| Ok([it, received?])),
    })
}
