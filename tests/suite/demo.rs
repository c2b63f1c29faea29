//! The demo's records, for tests that need a whole node without a process.

use std::time::Duration;

use gpudog::feed::Settings;
use gpudog::feed::demo::Demo;
use gpudog::model::{Focus, Record, Timestamp};
use gpudog::runner::Observation;

/// Its inventory and latest sample, threads included.
pub fn observation() -> Observation {
    let (interval, now) = (Duration::from_secs(1), Timestamp(1_800_000_000_000));
    let settings =
        Settings { interval, display_watchdog: interval, pids: Vec::new(), threads: Focus::All };
    let (mut inventory, mut sample) = (None, None);
    for record in Demo::new(&settings, None, now).advance(now) {
        match record {
            Record::Inventory(it) => inventory = Some(it),
            Record::Sample(it) if it.processes[0].threads.is_some() => sample = Some(it),
            Record::Sample(_) | Record::Event(_) => {}
        }
    }
    Observation { inventory: inventory.unwrap(), sample: sample.unwrap() }
}
