//! The thread that polls the drivers each millisecond for the launches that are running.

use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::clocks::{Clocks, Snapshot};
use crate::ledger_writer::LedgerWriter;
use crate::sync::{CachePadded, Lock, Once, Semaphore};
use crate::sys::{self, Handle};

pub const POLL_MICROSECONDS: u32 = 1000;
/// After this many polls that find no launch, the thread sleeps until the next launch.
const MAX_IDLE_POLLS: u32 = 100;

pub struct Poller {
    writer: LedgerWriter,
    poll_drivers: fn(&mut Snapshot),
    between_polls: fn(),
    is_started: Once<bool>,
    is_asleep: AtomicBool,
    wakeup: Semaphore,
    clocks: CachePadded<Lock<Clocks>>,
}

impl Poller {
    pub fn new(writer: LedgerWriter, poll_drivers: fn(&mut Snapshot), between_polls: fn()) -> Self {
        Self {
            writer,
            poll_drivers,
            between_polls,
            is_started: Once::new(),
            is_asleep: AtomicBool::new(false),
            wakeup: Semaphore::new(),
            clocks: CachePadded::default(),
        }
    }

    /// Returns false if the process may have no more threads.
    pub fn start(&'static self) -> bool {
        let start = || sys::spawn(c"gpudog-watch", run, ptr::from_ref(self).cast_mut().cast());
        *self.is_started.get_or_init(start)
    }

    /// The launch must be visible to the poller before this is called.
    #[inline]
    pub fn wake(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.wakeup.post();
        }
    }

    /// Polls on the program's own thread, before the program exits or frees something.
    #[cold]
    pub fn poll_now(&self) {
        // A driver's callback can call this on the poller's thread, so it must not wait for ever.
        for _ in 0..100 {
            if let Some(mut clocks) = self.clocks.0.try_lock() {
                clocks.update(&self.writer, self.poll_drivers);
                return;
            }
            sys::usleep(100);
        }
    }
}

extern "C" fn run(poller: Handle) -> Handle {
    // SAFETY: `start` passed a static reference.
    let poller: &Poller = unsafe { &*poller.cast() };
    let mut idle_polls = 0;
    loop {
        let is_busy = poller.clocks.0.lock().update(&poller.writer, poller.poll_drivers);
        idle_polls = if is_busy { 0 } else { idle_polls + 1 };
        // The flag is set a whole poll before the sleep. A launch is then either seen by that poll
        // or posts the semaphore, and needs no fence.
        if idle_polls == MAX_IDLE_POLLS {
            poller.is_asleep.store(true, SeqCst);
        }
        if idle_polls > MAX_IDLE_POLLS {
            poller.wakeup.wait();
            idle_polls = 0;
        } else {
            sys::usleep(POLL_MICROSECONDS);
        }
        (poller.between_polls)();
    }
}
