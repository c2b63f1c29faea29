//! One GPU over time.

use std::time::Duration;

use super::{Process, Series, Signs, Tick};
use crate::model::{
    Absent, Bytes, ContextCount, GpuInfo, GpuSample, GpuState, Health, Reading, Timestamp,
};

/// What may be in use with no owner: the driver's bookkeeping, or, where its figure includes them,
/// its reserve and a display's frame buffers.
const UNOWNED_SLACK: Bytes = Bytes::mib(256);
const WIDE_UNOWNED_SLACK: Bytes = Bytes::gib(1);

#[derive(Clone)]
pub struct Gpu {
    pub info: GpuInfo,
    pub sample: GpuSample,
    /// The sum over its processes.
    pub contexts: Reading<ContextCount>,
    /// After how long a display's watchdog is assumed to end a kernel, if one applies.
    pub watchdog: Reading<Option<Duration>>,
    /// Memory that no living process accounts for, and since when.
    pub orphaned: Option<(Bytes, Timestamp)>,
    /// As last read, which is less often than the rest.
    pub health: Reading<Health>,
    pub signs: Signs,
    pub series: GpuSeries,
}

#[derive(Clone, Default)]
pub struct GpuSeries {
    pub utilisation: Series,
    pub memory_percent: Series,
    pub contexts: Series,
    pub temperature: Series,
    pub watts: Series,
}

impl Gpu {
    pub(super) fn after(
        before: Option<Self>,
        info: &GpuInfo,
        mut sample: GpuSample,
        processes: &[Process],
        display_watchdog: Duration,
        tick: Tick,
    ) -> Self {
        let presences = || {
            let all = processes.iter().flat_map(|process| &process.gpus);
            all.filter(|presence| presence.gpu == info.id)
        };
        let contexts: Reading<ContextCount> = match (sample.state, &sample.clients) {
            (GpuState::Lost, _) => Err(Absent::Lost),
            (GpuState::Unresponsive, _) => Err(Absent::Stale),
            (_, Err(reason)) => Err(*reason),
            (_, Ok(_)) => Ok(presences().map(|presence| presence.contexts).sum()),
        };
        let owned: Reading<Bytes> =
            contexts.and_then(|_| presences().map(|presence| presence.client.memory).sum());
        let orphaned_since = before.as_ref().and_then(|gpu| gpu.orphaned).map(|(_, since)| since);
        let orphaned =
            unowned(&sample, owned).map(|bytes| (bytes, orphaned_since.unwrap_or(tick.at)));

        // A GPU that is slow to answer repeats its last sample, which is a gap and not a plateau.
        let is_fresh = tick.at.since(sample.read_at) < tick.interval;
        let (mut series, signs, earlier_health) = before.map_or_else(
            || (GpuSeries::default(), Signs::default(), Err(Absent::Pending)),
            |it| (it.series, it.signs, it.health),
        );
        let health = match (sample.health.take(), sample.traffic) {
            (Some(health), _) => Ok(*health),
            (None, Ok(_) | Err(Absent::Pending)) => earlier_health,
            // The GPU answers nothing at all.
            (None, Err(reason)) => Err(reason),
        };
        let memory_share = sample.memory.map(|memory| memory.used.share_of(memory.total));
        for (series, value) in [
            (&mut series.utilisation, sample.utilisation_percent.map(f64::from)),
            (&mut series.memory_percent, memory_share.map(|share| 100.0 * share)),
            (&mut series.contexts, contexts.map(|contexts| contexts.count.into())),
            (&mut series.temperature, sample.temperature_celsius.map(f64::from)),
            (&mut series.watts, sample.power_milliwatts.map(|power| f64::from(power) / 1e3)),
        ] {
            series.record(tick, value.ok().filter(|_| is_fresh));
        }
        let watchdog = sample.display_active.map(|active| active.then_some(display_watchdog));
        Self { info: info.clone(), sample, contexts, watchdog, orphaned, health, signs, series }
    }

    pub fn label(&self) -> String {
        format!("GPU {}", self.info.index)
    }

    pub fn has_display(&self) -> bool {
        self.sample.display_active == Ok(true)
    }

    /// Whether it works, and nothing computes on it.
    pub fn is_idle(&self) -> bool {
        self.contexts.is_ok_and(|contexts| contexts.count == 0)
    }
}

fn unowned(sample: &GpuSample, owned: Reading<Bytes>) -> Option<Bytes> {
    // Each MIG instance keeps some for itself.
    let memory = sample.memory.ok().filter(|_| sample.instances.is_empty())?;
    let includes_more =
        memory.used + memory.free >= memory.total || sample.display_active == Ok(true);
    let slack = if includes_more { WIDE_UNOWNED_SLACK } else { UNOWNED_SLACK };
    Some(memory.used - owned.ok()?).filter(|&unowned| unowned > slack)
}
