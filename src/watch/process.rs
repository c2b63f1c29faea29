//! One watched process, as its ledger shows it. The program could have written anything there.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::KernelName;
use super::callers::Mapped;
use super::ledger::{self, Running, Sum};
use super::tally::{DeviceUsed, KernelTimes, Refusal, Tally};
use crate::model::{Api, Fault, GpuId, GpuTimeline, Hop, ProcessId, Text, Timestamp};

pub struct Process {
    pub id: ProcessId,
    ledger: Mapped,
    news_read: u64,
    /// The long launches, as last read.
    pub running: Vec<Running>,
    /// One entry for each context.
    held: Vec<Option<DeviceUsed>>,
    pub gpu_timeline: GpuTimeline,
}

pub enum News {
    Created(DeviceUsed),
    Hopped(Hop),
    NotCreated(Refusal),
    KernelFailed(Refusal),
    TrapFailed,
    UnknownDriver(Text),
}

fn text(padded: &[u8]) -> Text {
    Text::from_bytes(padded.split(|&byte| byte == 0).next().unwrap_or_default())
}

impl Process {
    pub fn new(id: ProcessId, ledger: Mapped) -> Self {
        let (running, held) = (Vec::new(), Vec::new());
        Self { id, ledger, news_read: 0, running, held, gpu_timeline: GpuTimeline::default() }
    }

    pub fn read_board(&mut self) {
        if let Some(board) = self.ledger.board.read() {
            self.running = board.running.into_iter().take(board.count as usize).collect();
        }
    }

    pub fn name(&self, kernel: u32) -> KernelName {
        let symbol = self.ledger.kernels.get(kernel as usize).and_then(|entry| {
            let length = ledger::MAX_NAME.min(entry.name_length.load(Relaxed) as usize);
            self.ledger.names.get(entry.name_start.load(Relaxed) as usize..)?.get(..length)
        });
        match (kernel, symbol) {
            (ledger::GRAPH, _) => KernelName::Graph,
            (ledger::FIRST_NAMED.., Some(symbol @ [_, ..])) => {
                let bytes: Vec<u8> = symbol.iter().map(|byte| byte.load(Relaxed)).collect();
                KernelName::Symbol(Text::from_bytes(&bytes))
            }
            _ => KernelName::Unknown,
        }
    }

    pub fn device(&self, index: u32) -> Option<DeviceUsed> {
        let device = self.ledger.devices.get(index as usize)?.read()?;
        Some(DeviceUsed {
            gpu: (device.uuid != [0; 16]).then(|| GpuId::from_bytes(device.uuid)),
            name: text(&device.name),
            api: if device.is_opencl == 0 { Api::Cuda } else { Api::OpenCl },
        })
    }

    pub fn ask_for_trap(&self, launch: &Running) -> bool {
        let request = &self.ledger.trap_request;
        request.compare_exchange(0, launch.context, Relaxed, Relaxed).is_ok()
    }

    fn kernels(&self) -> impl Iterator<Item = (u32, &ledger::Kernel)> {
        (0..).zip(self.ledger.kernels.iter().take(self.ledger.kernel_count.load(Acquire) as usize))
    }

    pub fn launches(&self) -> u64 {
        self.kernels().fold(0, |all, (_, kernel)| all.saturating_add(kernel.launches.load(Relaxed)))
    }

    /// What has happened since the last call, unless the ring has overwritten it.
    pub fn take_news(&mut self, now: Timestamp) -> Vec<News> {
        let count = self.ledger.news_count.load(Acquire);
        let oldest = count.saturating_sub(ledger::MAX_NEWS as u64);
        let unread = std::mem::replace(&mut self.news_read, count).max(oldest)..count;
        let entries = unread.filter_map(|number| {
            self.ledger.news[number as usize % ledger::MAX_NEWS]
                .read()
                .filter(|it| it.number == number)
        });
        entries.collect::<Vec<_>>().iter().flat_map(|entry| self.understand(entry, now)).collect()
    }

    fn understand(&mut self, entry: &ledger::News, now: Timestamp) -> Vec<News> {
        const MAX_HELD: usize = 4096;
        let device = self.device(entry.device);
        let refusal = || Refusal {
            pid: self.id.pid,
            device: device.clone(),
            kernel: Some(self.name(entry.kernel)).filter(|name| *name != KernelName::Unknown),
            fault: fault(entry),
            contexts: self.held.len() as u64,
        };
        let mut news = Vec::new();
        match entry.kind {
            ledger::News::NOT_CREATED => return vec![News::NotCreated(refusal())],
            ledger::News::KERNEL_FAILED => return vec![News::KernelFailed(refusal())],
            ledger::News::TRAP_FAILED => return vec![News::TrapFailed],
            ledger::News::UNKNOWN_DRIVER => return vec![News::UnknownDriver(text(&entry.call))],
            ledger::News::CREATED if self.held.len() < MAX_HELD => {
                news.extend(device.clone().map(News::Created));
                self.held.push(device);
            }
            ledger::News::DESTROYED => {
                self.held
                    .iter()
                    .position(|held| *held == device)
                    .map(|at| self.held.swap_remove(at));
            }
            _ => {}
        }
        let gpus: Vec<GpuId> = self.held.iter().filter_map(|it| it.as_ref()?.gpu.clone()).collect();
        news.extend(self.gpu_timeline.observe(&gpus, now).into_iter().map(News::Hopped));
        news
    }

    /// Adds its figures to the run's. Returns its launches, and the longest.
    pub fn close(self, tally: &mut Tally) -> (u64, Duration) {
        let sum = |sum: &Sum| {
            (sum.count.load(Relaxed), Duration::from_nanos(sum.nanoseconds.load(Relaxed)))
        };
        let mut longest = Duration::ZERO;
        for (index, kernel) in self.kernels().filter(|(_, it)| it.launches.load(Relaxed) > 0) {
            let mut times = KernelTimes {
                launches: kernel.launches.load(Relaxed),
                longest: Some(Duration::from_nanos(kernel.longest.load(Relaxed))),
                long: sum(&kernel.long),
                short: sum(&kernel.short),
            };
            times.longest = times.longest.filter(|_| times.timed() > 0);
            // These ended with the process.
            for cut_short in self.running.iter().filter(|it| it.launch.kernel == index) {
                let ran = Duration::from_nanos(cut_short.nanoseconds);
                times.add(KernelTimes {
                    longest: Some(ran),
                    long: (1, ran),
                    ..KernelTimes::default()
                });
            }
            longest = longest.max(times.longest.unwrap_or_default());
            tally.add(self.name(index), times);
        }
        let add = |total: &mut u64, more: &std::sync::atomic::AtomicU64| {
            *total = total.saturating_add(more.load(Relaxed));
        };
        add(&mut tally.untimed, &self.ledger.untimed);
        add(&mut tally.contexts_created, &self.ledger.contexts_created);
        add(&mut tally.contexts_destroyed, &self.ledger.contexts_destroyed);
        tally.processes += 1;
        (self.launches(), longest)
    }
}

fn fault(entry: &ledger::News) -> Fault {
    let (call, code) = (text(&entry.call), entry.code);
    let name = match text(&entry.error) {
        _ if call.starts_with("cl") => crate::runner::opencl_error_name(code).into(),
        name if name.is_empty() => "unknown".into(),
        name => name,
    };
    Fault::Driver { call, code, name }
}
