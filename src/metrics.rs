//! The tables of what can be shown of a GPU, a process and a thread. Columns and sorting come from
//! these, on the screen and in reports.

use std::cmp::Ordering;
use std::fmt;

use crate::history::{Gpu, Process, Thread};
use crate::model::{Absent, Bytes, ContextCount, GpuMemory, MpsRole, Reading, joined, nominal};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    Count(u64),
    Percent(f64),
    Bytes(Bytes),
    Memory(GpuMemory),
    Celsius(u32),
    Watts(f64),
    Megahertz(u32),
    Contexts(ContextCount),
}

impl Value {
    fn text(text: impl fmt::Display) -> Self {
        Self::Text(format!("{text}"))
    }

    pub fn number(&self) -> Option<f64> {
        Some(match *self {
            Self::Text(_) => return None,
            Self::Count(count) => count as f64,
            Self::Percent(number) | Self::Watts(number) => number,
            Self::Bytes(bytes) | Self::Memory(GpuMemory { used: bytes, .. }) => bytes.0 as f64,
            Self::Celsius(number) | Self::Megahertz(number) => number.into(),
            Self::Contexts(contexts) => contexts.count.into(),
        })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(ours), Self::Text(theirs)) => ours.cmp(theirs),
            _ => self.number().partial_cmp(&other.number()).unwrap_or(Ordering::Equal),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{}%", percent.round_ties_even() as u64),
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Memory(memory) => f.write_str(&memory.used.out_of(memory.total)),
            Self::Celsius(degrees) => write!(f, "{degrees}°C"),
            Self::Watts(watts) => write!(f, "{} W", watts.round_ties_even() as u64),
            Self::Megahertz(rate) => write!(f, "{rate} MHz"),
            Self::Contexts(contexts) => write!(f, "{contexts}"),
        }
    }
}

/// A reading as a table's cell shows it.
pub fn cell(reading: Reading<impl fmt::Display>) -> String {
    reading.map_or_else(|reason| reason.word().to_owned(), |value| value.to_string())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Aligned right, and at least this wide so that the table stays still.
    Number(u16),
    /// Aligned left, and at most this wide on the screen.
    Words(u16),
    /// Takes what the others leave.
    Rest,
}

pub struct Metric<T> {
    pub heading: &'static str,
    pub shape: Shape,
    /// On a narrow screen the highest goes first.
    pub rank: u8,
    pub read: fn(&T) -> Reading<Value>,
}

pub const fn metric<T>(
    heading: &'static str,
    shape: Shape,
    rank: u8,
    read: fn(&T) -> Reading<Value>,
) -> Metric<T> {
    Metric { heading, shape, rank, read }
}

pub fn position<T>(metrics: &[Metric<T>], heading: &str) -> usize {
    metrics.iter().position(|metric| metric.heading == heading).expect("it is in the table")
}

use Shape::{Number, Rest, Words};

pub const UNWATCHED: &str = "unwatched";

pub const GPU: &[Metric<Gpu>] = &[
    metric("GPU", Number(3), 0, |gpu| Ok(Value::Count(gpu.info.index.into()))),
    metric("name", Words(24), 2, |gpu| gpu.info.short_name().map(Value::text)),
    metric("util", Number(4), 0, |gpu| Ok(Value::Percent(gpu.sample.utilisation_percent?.into()))),
    metric("memory", Number(11), 0, |gpu| gpu.sample.memory.map(Value::Memory)),
    metric("ctx", Number(3), 0, |gpu| gpu.contexts.map(Value::Contexts)),
    metric("temp", Number(4), 3, |gpu| gpu.sample.temperature_celsius.map(Value::Celsius)),
    metric("power", Number(5), 5, |gpu| {
        Ok(Value::Watts(f64::from(gpu.sample.power_milliwatts?) / 1e3))
    }),
    metric("clock", Number(8), 7, |gpu| gpu.sample.sm_clock_mhz.map(Value::Megahertz)),
    metric("throttle", Words(20), 6, |gpu| gpu.sample.throttle.map(Value::text)),
    metric("mode", Words(10), 8, |gpu| Ok(Value::text(gpu.sample.compute_mode?.stable_name()))),
    metric("watchdog", Words(16), 4, |gpu| {
        Ok(Value::Text(gpu.watchdog?.map_or("none".to_owned(), nominal)))
    }),
    metric("PCI", Words(16), 9, |gpu| gpu.info.pci_address.clone().map(Value::text)),
];

pub const PROCESS: &[Metric<Process>] = &[
    metric("PID", Number(5), 0, |process| Ok(Value::Count(process.pid().0.into()))),
    metric("user", Words(12), 3, |process| Ok(Value::text(&process.sample.status()?.user))),
    metric("job", Words(22), 4, |process| {
        Ok(process.owner()?.map_or(Value::text("-"), Value::text))
    }),
    metric("GPU", Words(15), 1, |process| {
        let indexes = joined(process.gpus.iter().map(|presence| presence.index), ",");
        Ok(Value::Text(if indexes.is_empty() { "-".to_owned() } else { indexes }))
    }),
    metric("ctx", Number(3), 0, |process| process.contexts.map(Value::Contexts)),
    metric("room", Number(4), 7, |process| Ok(Value::Count(process.headroom()?.contexts))),
    metric("memory", Number(8), 1, |process| process.gpu_memory().map(Value::Bytes)),
    metric("util", Number(4), 5, |process| Ok(Value::Percent(process.gpu_percent()?.into()))),
    metric("CPU", Number(4), 4, |process| process.cpu_percent().map(Value::Percent)),
    metric("host mem", Number(8), 6, |process| Ok(Value::Bytes(process.sample.status()?.resident))),
    metric("threads", Number(7), 8, |process| {
        Ok(Value::Count(process.sample.status()?.thread_count.into()))
    }),
    metric("runs on", Words(16), 2, |process| {
        let (cpus, is_pinned) = process.runs_on()?;
        Ok(Value::Text(format!("{cpus}{}", if is_pinned { " (!)" } else { "" })))
    }),
    metric("kernel", Words(20), 7, |process| {
        let otherwise =
            if process.watch.is_some() || process.sample.ours { "-" } else { UNWATCHED };
        Ok(Value::text(process.kernel.as_deref().unwrap_or(otherwise)))
    }),
    metric("command", Rest, 0, |process| {
        let role = match process.mps_role() {
            Some(MpsRole::Server) => "MPS server: ",
            Some(MpsRole::Client) => "MPS client: ",
            None => "",
        };
        Ok(Value::Text(format!("{role}{}", command(process))))
    }),
];

pub const THREAD: &[Metric<Thread>] = &[
    metric("PID", Number(5), 1, |thread| Ok(Value::Count(thread.pid.0.into()))),
    metric("process", Words(15), 2, |thread| Ok(Value::text(&thread.process_name))),
    metric("TID", Number(5), 0, |thread| Ok(Value::Count(thread.sample.tid.0.into()))),
    metric("thread", Words(15), 0, |thread| Ok(Value::text(&thread.sample.name))),
    metric("state", Words(8), 1, |thread| Ok(Value::text(thread.sample.state.stable_name()))),
    metric("CPU", Number(4), 0, |thread| thread.cpu_percent().map(Value::Percent)),
    metric("waits", Number(5), 0, |thread| thread.wait_percent().map(Value::Percent)),
    metric("wants", Number(5), 4, |thread| {
        thread.cpu_percent().map(|_| Value::Percent(thread.demand()))
    }),
    metric("last on", Number(7), 3, |thread| Ok(Value::Count(thread.sample.last_cpu.into()))),
    metric("allowed CPUs", Rest, 0, |thread| Ok(Value::text(&thread.sample.allowed_cpus))),
];

/// Its command line, or failing that its name, or failing that the reason.
pub fn command(process: &Process) -> String {
    let line = process.sample.inspection().and_then(|inspection| inspection.command.clone());
    match (line, process.sample.status()) {
        (Ok(line), _) if !line.is_empty() => line.to_string(),
        (_, Ok(status)) => format!("[{}]", status.name),
        (_, Err(Absent::NoPermission)) => "(hidden from this user)".to_owned(),
        (_, Err(reason)) => format!("({})", reason.explanation()),
    }
}
