//! The thread that looks each millisecond at what is running, and keeps each launch's clock.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::Watch;
use crate::ledger::{self, Board, LONG_NANOSECONDS, Launch, Running};
use crate::sync::{CachePadded, Lock, Once, Semaphore};
use crate::sys::{self, Handle};

pub const PAUSE_MICROSECONDS: u32 = 1000;
/// A longer gap between two looks is the process being suspended, which is no kernel's fault.
const LONGEST_GAP: u64 = 50_000_000;
const LOOKS_BEFORE_SLEEP: u32 = 100;

pub struct Watcher {
    is_started: Once<bool>,
    is_asleep: AtomicBool,
    bell: Semaphore,
    clocks: CachePadded<Lock<Clocks>>,
}

/// A launch that nothing on its own stream or queue holds back.
pub struct Sighting {
    pub id: u64,
    pub context: u64,
    pub launch: Launch,
    /// Whether it has a block for every compute unit, and so may leave others no room.
    pub fill: Fill,
    /// Something may have got ahead of it unseen, so it counts as running only when it is alone.
    pub is_doubtful: bool,
    /// Only settings those that are sighted together: on CUDA it is when its context last turned to its
    /// stream, and on OpenCL a serial number.
    pub launched_at: u64,
}

#[derive(Clone, Copy)]
pub struct Fill {
    pub blocks: u64,
    pub units: u32,
}

/// What one look finds.
#[derive(Default)]
pub struct Look {
    pub sightings: Vec<Sighting>,
    /// Where streams share the GPU's queues: a context, and when a launch was made that has not
    /// begun. Any later one of that context may be queued behind it, and no event would tell.
    pub backlogs: Vec<(u64, u64)>,
    /// Whether any launch has yet to end.
    pub is_busy: bool,
    /// The launches that had run long at the last look. Their time is recorded here.
    pub long: Vec<u64>,
}

impl Look {
    fn may_be_queued(&self, seen: &Sighting) -> bool {
        self.backlogs.iter().any(|&(context, at)| context == seen.context && at < seen.launched_at)
    }
}

struct Clock {
    seen: Sighting,
    /// None while it waits for room.
    elapsed: Option<u64>,
    since_sighted: u64,
}

#[derive(Default)]
struct Clocks {
    /// In the order in which they could first run.
    ticking: Vec<Clock>,
    look: Look,
    looked_at: u64,
    on_board: usize,
}

impl Watcher {
    pub fn new() -> Self {
        Self {
            is_started: Once::new(),
            is_asleep: AtomicBool::new(false),
            bell: Semaphore::new(),
            clocks: CachePadded(Lock::new(Clocks::default())),
        }
    }
}

impl Watch {
    /// False where the process may have no more threads.
    pub fn start_watcher(&'static self) -> bool {
        let start = || sys::spawn(c"gpudog-watch", run, ptr::from_ref(self).cast_mut().cast());
        *self.watcher.is_started.get_or_init(start)
    }

    /// After a launch has been put where the watcher looks.
    #[inline]
    pub fn wake_watcher(&self) {
        if self.watcher.is_asleep.load(SeqCst) && self.watcher.is_asleep.swap(false, SeqCst) {
            self.watcher.bell.post();
        }
    }

    /// Takes a look from the program's own thread, before it ends or frees something.
    #[cold]
    pub fn catch_up(&self) {
        // The watcher itself can come here, through a driver's callback, so this must give up.
        for _ in 0..100 {
            if let Some(mut clocks) = self.watcher.clocks.0.try_lock() {
                clocks.tick(self);
                return;
            }
            sys::usleep(100);
        }
    }
}

extern "C" fn run(watch: Handle) -> Handle {
    // SAFETY: `start_watcher` passed a static one.
    let watch: &'static Watch = unsafe { &*watch.cast() };
    let (watcher, mut idle_looks) = (&watch.watcher, 0);
    loop {
        idle_looks = if watcher.clocks.0.lock().tick(watch) { 0 } else { idle_looks + 1 };
        // Said a whole look before it is so. A launch is then either seen by that look or rings
        // the bell, and needs no fence.
        if idle_looks == LOOKS_BEFORE_SLEEP {
            watcher.is_asleep.store(true, SeqCst);
        }
        if idle_looks > LOOKS_BEFORE_SLEEP {
            watcher.bell.wait();
            idle_looks = 0;
        } else {
            sys::usleep(PAUSE_MICROSECONDS);
        }
        watch.cuda.get().into_iter().flatten().for_each(|cuda| cuda.trap_if_asked(watch));
    }
}

impl Clocks {
    /// Returns whether any launch has yet to end.
    fn tick(&mut self, watch: &Watch) -> bool {
        let now = sys::nanoseconds();
        let passed = (now - core::mem::replace(&mut self.looked_at, now)).min(LONGEST_GAP);
        let look = &mut self.look;
        look.is_busy = false;
        look.long.clear();
        look.backlogs.clear();
        for clock in &mut self.ticking {
            clock.since_sighted += passed;
            clock.elapsed = clock.elapsed.map(|elapsed| elapsed + passed);
            look.long.extend(clock.long().map(|_| clock.seen.id));
        }
        watch.cuda.get().into_iter().flatten().for_each(|cuda| cuda.look(watch, look));
        watch.opencl.get().into_iter().flatten().for_each(|opencl| opencl.look(watch, look));

        self.ticking.retain(|clock| {
            let again = look.sightings.iter().position(|seen| seen.id == clock.seen.id);
            // One that ends before the backlog does was not behind it.
            let overtook =
                clock.since_sighted >= LONG_NANOSECONDS && look.may_be_queued(&clock.seen);
            if let (None, Some(elapsed)) =
                (again, clock.long().or(overtook.then_some(clock.since_sighted)))
            {
                watch.writer.record_time(clock.seen.launch.kernel, elapsed, true);
            }
            again.map(|index| look.sightings.swap_remove(index)).is_some()
        });
        look.sightings.sort_unstable_by_key(|seen| seen.launched_at);
        self.ticking.extend(look.sightings.drain(..).map(|seen| Clock {
            seen,
            elapsed: None,
            since_sighted: 0,
        }));
        self.start_those_with_room();
        self.publish(watch);
        self.look.is_busy
    }

    /// A kernel can't run while those before it, on other streams, fill the device.
    fn start_those_with_room(&mut self) {
        for index in 0..self.ticking.len() {
            let Clock { seen, elapsed: None, .. } = &self.ticking[index] else { continue };
            let in_its_way = self.ticking.iter().enumerate().filter(|&(position, other)| {
                let is_ahead = position < index && !other.seen.is_doubtful;
                other.seen.context == seen.context && (is_ahead || other.elapsed.is_some())
            });
            let taken: u64 = in_its_way.map(|(_, other)| other.seen.fill.blocks).sum();
            let is_behind_any = || {
                let mut others = self.ticking.iter().filter(|other| other.seen.id != seen.id);
                others.any(|other| other.seen.context == seen.context && !other.seen.is_doubtful)
            };
            let may_wait = self.look.may_be_queued(seen) || (seen.is_doubtful && is_behind_any());
            if taken < seen.fill.units.max(1).into() && !may_wait {
                self.ticking[index].elapsed = Some(0);
            }
        }
    }

    fn publish(&mut self, watch: &Watch) {
        let mut long = self.ticking.iter().filter_map(|clock| {
            let Sighting { id, context, launch, .. } = clock.seen;
            Some(Running { id, context, nanoseconds: clock.long()?, launch })
        });
        if self.on_board > 0 || long.clone().next().is_some() {
            self.on_board = long.clone().count().min(ledger::MOST_RUNNING);
            let running = core::array::from_fn(|_| long.next().unwrap_or_default());
            watch.writer.ledger.board.write(Board { count: self.on_board as u64, running });
        }
    }
}

impl Clock {
    fn long(&self) -> Option<u64> {
        self.elapsed.filter(|&elapsed| elapsed >= LONG_NANOSECONDS)
    }
}
