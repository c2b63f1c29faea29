//! The demo's records, for tests that need a whole node without a process.

use std::time::Duration;

use gpudog::feed::demo::Demo;
use gpudog::model::{Focus, Record, Settings, Timestamp};
use gpudog::runner::Observation;

pub const START: Timestamp = Timestamp(1_800_000_000_000);

/// The demo with all threads. A longer interval gives its initial history fewer samples.
pub fn sampled_every(interval: Duration) -> Demo {
    let display_watchdog = Duration::from_secs(7);
    let settings = Settings {
        interval,
        display_watchdog,
        pids: Vec::new(),
        focus: Focus::All,
        reads_process_memory: Some(true),
    };
    Demo::new(&settings, None, START)
}

/// Its inventory and latest sample, threads included.
pub fn observation() -> Observation {
    let (mut inventory, mut sample) = (None, None);
    for record in sampled_every(Duration::from_secs(1)).advance(START) {
        match record {
            Record::Inventory(it) => inventory = Some(it),
            Record::Sample(it) if it.processes[0].threads.is_some() => sample = Some(it),
            Record::Sample(_) | Record::Event(_) => {}
        }
    }
    Observation { inventory: inventory.unwrap(), sample: sample.unwrap() }
}
