//! Finds a kernel's name from its program's address, in the driver's own record of the function.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::model::{Bytes, KernelName, Pid, Text};
use crate::os::memory::{Backing, Mapping, Memory, PageMap, ProcessMemory};

/// In a function's record, the pointer to its name lies this far before the program's address.
pub const NAME_DISTANCE: u64 = 96;
const MAX_NAME: u64 = 8192;
const MAX_CACHED: usize = 1024;
/// The most places of one address that are looked at. Real ones are a few.
const MAX_HITS: usize = 256;
/// The limits of one search. Reading a page that is shared since a `fork` makes Linux copy it, so
/// those come last, and have a budget of their own.
const PRIVATE_BUDGET: Bytes = Bytes::gib(2);
const SHARED_BUDGET: Bytes = Bytes::mib(256);
const MAX_PER_MAPPING: Bytes = Bytes::gib(1);
const CHUNK: u64 = 1 << 18;
/// Pages that are not resident cost a little too, or a huge reservation would take minutes.
const UNREAD_COST: u64 = CHUNK / 64;
/// After this long a kernel is shown as unnamed, though the search goes on.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A program that keeps making new kernels gets one part in this many of a CPU for searches.
const DUTY_CYCLE: u32 = 50;
/// Searches of this total length are not held back.
const BURST: Duration = Duration::from_secs(5);

/// A name, and the address at which its record holds the program's address.
pub type Found = Option<(u64, Text)>;

/// One process's names, by program address. It searches for one at a time, on another thread.
pub struct Names {
    pid: Pid,
    cache: BTreeMap<u64, Found>,
    /// The process as the latest search saw it. Its heap may have grown since any earlier look.
    memory: Option<ProcessMemory>,
    search: Option<Search>,
    /// When the searches so far will be within `DUTY_CYCLE`.
    even_at: Instant,
}

struct Search {
    program: u64,
    began: Instant,
    thread: JoinHandle<(io::Result<(ProcessMemory, Found)>, Duration)>,
}

impl Names {
    pub fn new(pid: Pid) -> Self {
        Self { pid, cache: BTreeMap::new(), memory: None, search: None, even_at: Instant::now() }
    }

    /// None while the search goes on.
    pub fn of(&mut self, program: u64) -> Option<KernelName> {
        if let Some(search) = self.search.take_if(|it| it.thread.is_finished()) {
            if self.cache.len() == MAX_CACHED {
                self.cache.clear();
            }
            let (result, took) = search.thread.join().ok().unzip();
            self.even_at = self.even_at.max(search.began) + DUTY_CYCLE * took.unwrap_or_default();
            let (memory, found) = result.and_then(Result::ok).unzip();
            self.memory = memory.or(self.memory.take());
            self.cache.insert(search.program, found.flatten());
        }
        let current = |place| name_at(self.memory.as_ref()?, place, program);
        match self.cache.get(&program) {
            Some(None) => return Some(KernelName::Unknown),
            // Another module may have been loaded at the same address since.
            Some(Some((place, name))) if current(*place).as_ref() == Some(name) => {
                return Some(KernelName::Symbol(name.clone()));
            }
            _ => {}
        }
        let (pid, began) = (self.pid, Instant::now());
        if self.search.is_none() && self.even_at < began + DUTY_CYCLE * BURST {
            let thread = std::thread::Builder::new()
                .name("names".into())
                .spawn(move || (search(pid, program), began.elapsed()));
            self.search = thread.ok().map(|thread| Search { program, began, thread });
        }
        let is_pending = self.search.as_ref().is_some_and(|it| it.began.elapsed() < MAX_WAIT);
        (!is_pending).then_some(KernelName::Unknown)
    }
}

/// The name in the record that has `program` at `place`, if that is such a record.
pub fn name_at(memory: &dyn Memory, place: u64, program: u64) -> Option<Text> {
    let mut record = [0u64; NAME_DISTANCE as usize / 8 + 1];
    memory.read(place.checked_sub(NAME_DISTANCE)?, bytemuck::cast_slice_mut(&mut record)).ok()?;
    let [pointer, .., found] = record;
    let mapping = memory.mapping_at(pointer).filter(|_| found == program)?;
    let mut bytes = vec![0; MAX_NAME.min(mapping.addresses.end - pointer) as usize];
    memory.read(pointer, &mut bytes).ok()?;
    let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes();
    // This also keeps the process's other data from leaving the collector.
    let is_identifier = name.iter().all(|it| it.is_ascii_alphanumeric() || b"_$".contains(it));
    (is_identifier && !name.first()?.is_ascii_digit()).then(|| Text::from_bytes(name))
}

pub fn search(pid: Pid, program: u64) -> io::Result<(ProcessMemory, Found)> {
    let memory = ProcessMemory::open(pid)?;
    search_in(&memory, &PageMap::open(pid)?, program).map(|found| (memory, found))
}

fn search_in(memory: &ProcessMemory, pages: &PageMap, program: u64) -> io::Result<Found> {
    let is_searched = |it: &&Mapping| matches!(it.backing, Backing::Heap | Backing::Anonymous);
    let mut mappings: Vec<_> = memory.mappings().iter().filter(is_searched).collect();
    // The large anonymous mappings hold the program's data.
    mappings.sort_by_key(|it| (it.backing != Backing::Heap, it.size()));
    for (shared, Bytes(mut budget)) in [(false, PRIVATE_BUDGET), (true, SHARED_BUDGET)] {
        for mapping in &mappings {
            let allowed = budget.min(MAX_PER_MAPPING.0);
            let (places, spent) = places_of(program, memory, pages, mapping, shared, allowed)?;
            budget = budget.saturating_sub(spent);
            let named = |place| Some((place, name_at(memory, place, program)?));
            let found: Vec<_> = places.into_iter().filter_map(named).collect();
            match found.iter().map(|(_, name)| name).collect::<BTreeSet<_>>().len() {
                0 => {}
                1 => return Ok(found.into_iter().next()),
                // One is the freed record of an earlier function, and there is no telling which.
                _ => return Ok(None),
            }
        }
    }
    Ok(None)
}

/// Where a mapping's resident pages hold `program`, and how much of `budget` that took.
fn places_of(
    program: u64,
    memory: &ProcessMemory,
    pages: &PageMap,
    Mapping { addresses, .. }: &Mapping,
    shared: bool,
    budget: u64,
) -> io::Result<(Vec<u64>, u64)> {
    let (mut places, mut spent, mut buffer) = (Vec::new(), 0, vec![0u64; CHUNK as usize / 8]);
    for start in addresses.clone().step_by(CHUNK as usize) {
        if spent >= budget || places.len() >= MAX_HITS {
            break;
        }
        spent += UNREAD_COST;
        for run in pages.resident(start..addresses.end.min(start + CHUNK), shared)? {
            let words = &mut buffer[..(run.end - run.start) as usize / 8];
            spent += run.end - run.start;
            // Memory that has been unmapped since has no record.
            if memory.read(run.start, bytemuck::cast_slice_mut(words)).is_ok()
                && words.contains(&program)
            {
                let hits = (run.start..).step_by(8).zip(&*words).filter(|(_, it)| **it == program);
                places.extend(hits.map(|(place, _)| place).take(MAX_HITS));
            }
        }
    }
    Ok((places, spent))
}
