//! One stream's launches, from the program's thread to the watcher.
//!
//! They pass through a ring, so that the watcher needs no lock that a launch holds: a launch blocks
//! when the driver's queue is full, which is just what a hung kernel brings about.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::Cuda;
use super::contexts::Context;
use super::driver::{Driver, INVALID_CONTEXT, NOT_READY, ask};
use super::events::{Binding, Events, Stopwatch};
use crate::Watch;
use crate::ledger::{self, Launch, News};
use crate::sync::{CachePadded, Guard, Lock};
use crate::sys::Handle;
use crate::watcher::{Fill, Look, Sighting};

/// Twice what the driver lets a stream queue.
const CAPACITY: u64 = 2048;
/// Timed events cost five times what plain ones do, so only so many launches get them.
const SAMPLE_EVERY: u64 = 4096;
/// The driver or the context has been shut down.
const GONE: [i32; 3] = [4, INVALID_CONTEXT, 709];
const CAPTURE_ERRORS: core::ops::RangeInclusive<i32> = 900..=908;

pub struct Lane {
    pub number: u64,
    ring: Box<[Slot]>,
    /// Launches made, and launches seen to have ended.
    head: CachePadded<AtomicU64>,
    tail: CachePadded<AtomicU64>,
    /// Held by the watcher while it uses this lane's events.
    pub watched: CachePadded<Lock<Option<Arc<Context>>>>,
    order: CachePadded<Lock<Producer>>,
}

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// The launching thread's until `head` has passed it, and again once `tail` has.
    entry: UnsafeCell<Entry>,
    was_long: AtomicBool,
    /// Stands for the end of a launch that has no event for it.
    has_returned: AtomicBool,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Entry {
    launch: Launch,
    /// Null where the launch before it on this stream is all that it waits for.
    start: Handle,
    end: Handle,
    launched_at: u64,
    is_doubtful: bool,
}

#[derive(Default)]
struct Producer {
    binding: Option<Binding>,
    events: Events,
}

/// The right to add to a lane.
pub struct Entered<'a> {
    lane: &'a Lane,
    producer: Guard<'a, Producer>,
}

impl Lane {
    pub fn new(number: u64) -> Option<Self> {
        let mut ring = Vec::new();
        ring.try_reserve_exact(CAPACITY as usize).ok()?;
        ring.resize_with(CAPACITY as usize, Slot::default);
        Some(Self {
            number,
            ring: ring.into(),
            head: CachePadded(AtomicU64::new(0)),
            tail: CachePadded(AtomicU64::new(0)),
            watched: CachePadded(Lock::new(None)),
            order: CachePadded(Lock::new(Producer::default())),
        })
    }

    #[inline]
    pub fn enter(&self) -> Entered<'_> {
        Entered { lane: self, producer: self.order.0.lock() }
    }

    pub fn try_enter(&self) -> Option<Entered<'_>> {
        Some(Entered { lane: self, producer: self.order.0.try_lock()? })
    }

    pub fn is_idle(&self) -> bool {
        self.head.0.load(SeqCst) == self.tail.0.load(Acquire)
    }

    #[inline]
    fn slot(&self, launch: u64) -> &Slot {
        &self.ring[(launch % CAPACITY) as usize]
    }

    fn entry(&self, launch: u64) -> Entry {
        // SAFETY: callers name a launch before `head`, whose slot has not been reclaimed.
        unsafe { *self.slot(launch).entry.get() }
    }

    #[inline]
    fn publish(&self, head: u64, entry: Entry) {
        let slot = self.slot(head);
        // SAFETY: the slot has been reclaimed, and the watcher reads it only once `head` has moved.
        unsafe { *slot.entry.get() = entry };
        slot.was_long.store(false, Relaxed);
        slot.has_returned.store(false, Relaxed);
        self.head.0.store(head + 1, Release);
    }

    pub fn look(&self, watch: &Watch, cuda: &Cuda, look: &mut Look) {
        let (driver, watched) = (&cuda.driver, self.watched.0.lock());
        let Some(context) = watched.as_ref().filter(|it| !it.is_closing.load(SeqCst)) else {
            return;
        };
        let (tail, head) = (self.tail.0.load(Relaxed), self.head.0.load(Acquire));
        if tail == head {
            return;
        }
        let id = |launch: u64| self.number << 48 | launch & ((1 << 48) - 1);
        let was_long = look.long.contains(&id(tail));
        self.slot(tail).was_long.fetch_or(was_long, Relaxed);
        // SAFETY: its events live as long as the context, which can't close while this is locked.
        let query = |event| unsafe { (driver.cuEventQuery)(event) };
        let has_passed = |event| match query(event) {
            INVALID_CONTEXT => driver.within(context.handle, || passed(query(event))),
            code => passed(code),
        };
        let running = self.first_unfinished(tail, head, has_passed).and_then(|first| {
            let entry = (first < head).then(|| self.entry(first));
            let start = entry.map(|entry| entry.start).filter(|start| !start.is_null());
            let can_run = start.map_or(Ok(true), has_passed)?;
            Ok((first, entry.filter(|_| can_run)))
        });
        let (finished, running) = running.unwrap_or_else(|code| {
            if !GONE.contains(&code) && !context.has_failed.swap(true, Relaxed) {
                // A fault fails every event, so it is not known which of several caused it.
                let is_known = was_long || head - tail == 1;
                let kernel =
                    if is_known { self.entry(tail).launch.kernel } else { ledger::UNNAMED };
                let error = driver.error("cuEventQuery", code);
                watch.writer.report(News::KERNEL_FAILED, context.device, kernel, Some(error));
            }
            (head, None)
        });
        let waiting = finished + u64::from(running.is_some());
        if waiting < head && context.streams.load(Relaxed) > cuda.connections {
            look.backlogs.push((context.id, self.entry(waiting).launched_at));
        }
        look.sightings.extend(running.map(|Entry { launch, launched_at, is_doubtful, .. }| {
            let blocks =
                launch.grid.iter().fold(1, |all: u64, &side| all.saturating_mul(side.into()));
            let blocks = if launch.kernel == ledger::GRAPH { u64::MAX } else { blocks };
            let fill = Fill { blocks: blocks.min(context.units.into()), units: context.units };
            Sighting {
                id: id(finished),
                context: context.id,
                launch,
                fill,
                is_doubtful,
                launched_at,
            }
        }));
        self.tail.0.store(finished, Release);
    }

    /// Works back from the newest, as a stream mostly keeps up, or else is at one long kernel.
    fn first_unfinished(
        &self,
        tail: u64,
        head: u64,
        has_passed: impl Fn(Handle) -> Result<bool, i32>,
    ) -> Result<u64, i32> {
        let (mut low, mut high) = (tail, head);
        let mut guesses = [head - 1, head.saturating_sub(3), tail].into_iter();
        while low < high {
            let guess = guesses.next().unwrap_or(low.midpoint(high)).clamp(low, high - 1);
            let end = self.entry(guess).end;
            if if end.is_null() {
                self.slot(guess).has_returned.load(Acquire)
            } else {
                has_passed(end)?
            } {
                low = guess + 1;
            } else {
                high = guess;
            }
        }
        Ok(low)
    }
}

fn passed(code: i32) -> Result<bool, i32> {
    match code {
        0 => Ok(true),
        _ if code == NOT_READY || CAPTURE_ERRORS.contains(&code) => Ok(false),
        error => Err(error),
    }
}

impl Entered<'_> {
    /// The lane must be idle. Events that suit the new context are kept.
    pub fn bind(&mut self, watch: &Watch, driver: &Driver, binding: Binding) {
        self.reclaim(watch, driver);
        let producer = &mut *self.producer;
        if producer.binding.as_ref().is_some_and(|old| !Arc::ptr_eq(&old.context, &binding.context))
        {
            let timed = producer.events.spare_stopwatches.drain(..).flatten();
            for event in producer.events.spare.drain(..).chain(timed) {
                // SAFETY: its context lives, or `abandon` would have dropped it.
                unsafe { (driver.cuEventDestroy_v2)(event) };
            }
        }
        *self.lane.watched.0.lock() = Some(Arc::clone(&binding.context));
        (producer.binding, producer.events.settled_at) = (Some(binding), None);
    }

    /// Its context has gone, and taken the events with it.
    pub fn abandon(&mut self) {
        let head = self.lane.head.0.load(Relaxed);
        *self.lane.watched.0.lock() = None;
        self.lane.tail.0.store(head, Release);
        *self.producer =
            Producer { binding: None, events: Events { reclaimed: head, ..Events::default() } };
    }

    /// Takes back the events of the launches that have ended, and reads their stopwatches. The
    /// watcher leaves that to this side, as it may wait for the driver.
    #[cold]
    pub fn reclaim(&mut self, watch: &Watch, driver: &Driver) {
        let (lane, producer) = (self.lane, &mut *self.producer);
        let tail = lane.tail.0.load(Acquire);
        for launch in core::mem::replace(&mut producer.events.reclaimed, tail)..tail {
            let Entry { start, end, .. } = lane.entry(launch);
            producer.events.spare.extend([start, end].into_iter().filter(|event| !event.is_null()));
        }
        while let Some(stopwatch) = producer.events.stopwatches.pop_front_if(|it| it.launch < tail)
        {
            let Stopwatch { launch, events: [start, end], is_valid, .. } = stopwatch;
            // SAFETY: both are this lane's, and have passed.
            let read = || ask(|time| unsafe { (driver.cuEventElapsedTime)(time, start, end) });
            if is_valid
                && !lane.slot(launch).was_long.load(Relaxed)
                && let Ok(milliseconds) = driver.beside_captures(read)
            {
                watch.writer.record_time(
                    lane.entry(launch).launch.kernel,
                    (milliseconds * 1e6) as u64,
                    false,
                );
            }
            producer.events.spare_stopwatches.push([start, end]);
        }
    }

    /// Returns the driver's result, and whether the watcher follows the launch. `earlier` is how
    /// often this kernel has been launched before. The usual way through is kept short: a launch
    /// finds all this out of the cache.
    #[inline]
    pub fn launch(
        &mut self,
        (watch, cuda): (&Watch, &Cuda),
        launch: Launch,
        earlier: u64,
        call: impl FnOnce() -> i32,
    ) -> (i32, bool) {
        let (lane, driver) = (self.lane, &cuda.driver);
        let head = lane.head.0.load(Relaxed);
        // The watcher may be starved of CPU time.
        if head - lane.tail.0.load(Relaxed) >= CAPACITY {
            watch.catch_up();
        }
        if lane.tail.0.load(Relaxed) != self.producer.events.reclaimed {
            self.reclaim(watch, driver);
        }
        let Producer { binding, events } = &mut *self.producer;
        let Some(binding) = binding.as_ref() else { return (call(), false) };
        let (context, settled_at) = (&*binding.context, events.settled_at.take());
        let other_work = cuda.other_work.load(SeqCst);
        let is_settled = settled_at == Some(other_work)
            && other_work as u32 == 0
            && context.latest_lane.is(lane);
        let start = match is_settled {
            _ if head - events.reclaimed >= CAPACITY => None,
            true => Some(Handle::default()),
            false => events.mark_start(driver, binding, lane),
        };
        let Some(start) = start else { return (call(), false) };
        let (launch, launched_at) =
            (Launch { device: context.device, ..launch }, events.turned_to_at);
        let mut entry =
            Entry { launch, start, end: Handle::default(), launched_at, is_doubtful: false };

        let is_sampled = earlier.is_multiple_of(SAMPLE_EVERY) || earlier.is_power_of_two();
        let stopwatch = is_sampled.then(|| events.start_stopwatch(driver, binding, head)).flatten();
        // There the call returns only once the kernel has ended.
        if cuda.launches_block {
            lane.publish(head, entry);
            watch.wake_watcher();
        }
        let result = call();
        let stopwatch = stopwatch.map(|it| it.stop(driver, binding, result == 0));
        if cuda.launches_block {
            events.stopwatches.extend(stopwatch);
            lane.slot(head).has_returned.store(true, Release);
            return (result, true);
        }
        let Some(end) = (result == 0).then(|| events.mark(driver, binding)).flatten() else {
            events.spare.extend((!start.is_null()).then_some(start));
            events.spare_stopwatches.extend(stopwatch.map(|it| it.events));
            return (result, false);
        };
        if let Some(stopwatch) = stopwatch {
            events.stopwatches.push_back(stopwatch);
        }
        (entry.end, entry.is_doubtful) =
            (end, binding.is_blocking && !context.latest_blocking_lane.is(lane));
        events.settled_at = Some(other_work);
        lane.publish(head, entry);
        (0, true)
    }
}
