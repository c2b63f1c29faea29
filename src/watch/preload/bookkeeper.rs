//! Writes the ledger: names, devices, counts, times and news.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::ledger::{self, Device, Kernel, Ledger, News};
use crate::lock::Lock;

pub const NO_DEVICE: u32 = u32::MAX;

pub struct Bookkeeper {
    pub ledger: &'static Ledger,
    written: Lock<Written>,
}

#[derive(Default)]
struct Written {
    kernels: BTreeMap<Vec<u8>, u32>,
    name_bytes: u32,
    devices: Vec<Device>,
}

/// A driver's refusal.
pub struct Failure<'a> {
    pub call: &'a str,
    pub code: i32,
    pub name: &'a [u8],
}

pub fn padded<const SIZE: usize>(text: &[u8]) -> [u8; SIZE] {
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

impl Bookkeeper {
    pub fn new(ledger: &'static Ledger) -> Self {
        ledger.kernel_count.store(ledger::FIRST_NAMED.into(), Release);
        Self { ledger, written: Lock::new(Written::default()) }
    }

    pub fn kernel_named(&self, name: &[u8]) -> u32 {
        let name = &name[..name.len().min(ledger::LONGEST_NAME)];
        let mut written = self.written.lock();
        if let Some(&known) = written.kernels.get(name) {
            return known;
        }
        let (index, start) =
            (written.kernels.len() + ledger::FIRST_NAMED as usize, written.name_bytes);
        let room = self.ledger.names.get(start as usize..start as usize + name.len());
        let (Some(kernel), Some(room @ [_, ..])) = (self.ledger.kernels.get(index), room) else {
            return ledger::UNNAMED;
        };
        room.iter().zip(name).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        kernel.name_start.store(start, Relaxed);
        kernel.name_length.store(name.len() as u32, Relaxed);
        self.ledger.kernel_count.store(index as u64 + 1, Release);
        written.name_bytes += name.len() as u32;
        written.kernels.insert(name.into(), index as u32);
        index as u32
    }

    pub fn device(&self, device: Device) -> u32 {
        let devices = &mut self.written.lock().devices;
        let index = devices.iter().position(|known| *known == device).unwrap_or(devices.len());
        if let Some(entry) = self.ledger.devices.get(index).filter(|_| index == devices.len()) {
            entry.write(device);
            devices.push(device);
        }
        index as u32
    }

    #[inline]
    fn kernel(&self, index: u32) -> &Kernel {
        &self.ledger.kernels[index as usize % ledger::MOST_KERNELS]
    }

    /// Returns how many there were before.
    #[inline]
    pub fn count(&self, kernel: u32) -> u64 {
        self.kernel(kernel).launches.fetch_add(1, Relaxed)
    }

    #[cold]
    pub fn uncount(&self, kernel: u32) {
        self.kernel(kernel).launches.fetch_sub(1, Relaxed);
    }

    #[cold]
    pub fn note_untimed(&self) {
        self.ledger.untimed.fetch_add(1, Relaxed);
    }

    /// `is_long` says whether the watcher saw it run long, or it is a sample of the rest.
    pub fn time(&self, kernel: u32, nanoseconds: u64, is_long: bool) {
        let kernel = self.kernel(kernel);
        let sum = if is_long { &kernel.long } else { &kernel.short };
        sum.nanoseconds.fetch_add(nanoseconds, Relaxed);
        sum.count.fetch_add(1, Relaxed);
        kernel.longest.fetch_max(nanoseconds, Relaxed);
    }

    pub fn created(&self, device: u32) {
        self.ledger.contexts_created.fetch_add(1, Relaxed);
        self.tell(News::CREATED, device, ledger::UNNAMED, None);
    }

    pub fn destroyed(&self, device: u32) {
        self.ledger.contexts_destroyed.fetch_add(1, Relaxed);
        self.tell(News::DESTROYED, device, ledger::UNNAMED, None);
    }

    pub fn unknown_driver(&self, call: &str) {
        let failure = Failure { call, code: 0, name: b"" };
        self.tell(News::UNKNOWN_DRIVER, NO_DEVICE, ledger::UNNAMED, Some(failure));
    }

    pub fn tell(&self, kind: u32, device: u32, kernel: u32, failure: Option<Failure>) {
        let Failure { call, code, name } =
            failure.unwrap_or(Failure { call: "", code: 0, name: b"" });
        let _one_writer = self.written.lock();
        let number = self.ledger.news_count.load(Relaxed);
        let (call, error) = (padded(call.as_bytes()), padded(name));
        let news = News { number, kind, device, kernel, code, call, error };
        self.ledger.news[number as usize % ledger::MOST_NEWS].write(news);
        self.ledger.news_count.store(number + 1, Release);
    }
}
