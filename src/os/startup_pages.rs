//! Unmaps the pages of the binary that only its start needed.

#![allow(unsafe_code)]

use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use rustix::mm::{Advice, madvise};

use super::memory::{Memory, ProcessMemory};
use crate::model::Pid;

const STARTUP: Duration = Duration::from_secs(2);

/// It is called at each sample, and acts once. Linux maps each page's neighbours too, so parsing
/// the command line and opening the driver leave most of the binary resident.
pub fn release_when_settled() {
    static FIRST_CALL: LazyLock<Instant> = LazyLock::new(Instant::now);
    static RELEASED: Once = Once::new();
    if FIRST_CALL.elapsed() >= STARTUP {
        RELEASED.call_once(release);
    }
}

fn release() {
    let Ok(memory) = ProcessMemory::open(Pid::own()) else { return };
    let (code, constants) = (release as *const () as u64, "constant".as_ptr() as u64);
    for mapping in [code, constants].into_iter().filter_map(|it| memory.mapping_at(it)) {
        let (start, length) = (mapping.addresses.start as *mut _, mapping.size() as usize);
        // SAFETY: nothing writes to these two mappings, so their pages come back from the file.
        unsafe { madvise(start, length, Advice::LinuxDontNeed) }.ok();
    }
}
