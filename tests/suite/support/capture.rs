//! A copy of the driver's host memory in a process, which the decoder reads as it would the process.

use std::collections::BTreeMap;
use std::io;

use gpudog::model::Pid;
use gpudog::os::memory::{Backing, Mapping, Memory, ProcessMemory};

pub const PAGE: usize = 4096;

#[derive(Clone)]
pub struct Capture {
    mappings: Vec<Mapping>,
    /// Only those that are not all zeros, by address.
    pub pages: BTreeMap<u64, Vec<u8>>,
}

impl Capture {
    pub fn of(pid: u32) -> Self {
        let memory = ProcessMemory::open(Pid(pid)).unwrap();
        let shared = memory.mappings().iter().filter(|it| it.backing == Backing::NvidiaHost);
        let pages =
            shared.flat_map(|it| it.addresses.clone().step_by(PAGE)).filter_map(|address| {
                let mut page = vec![0; PAGE];
                memory.read(address, &mut page).ok()?;
                (page != [0; PAGE]).then_some((address, page))
            });
        let mappings = memory.mappings().to_vec();
        Self { pages: pages.collect(), mappings }
    }
}

impl Memory for Capture {
    fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    fn read_unchecked(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = address + buffer.len() as u64;
        buffer.fill(0);
        for (&start, page) in self.pages.range(address.saturating_sub(PAGE as u64 - 1)..end) {
            let (from, to) = (start.max(address), end.min(start + PAGE as u64));
            buffer[(from - address) as usize..(to - address) as usize]
                .copy_from_slice(&page[(from - start) as usize..(to - start) as usize]);
        }
        Ok(())
    }
}
