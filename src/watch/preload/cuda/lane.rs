//! One stream's launches, from the program's thread to the watcher.
//!
//! They pass through a ring, so that the watcher needs no lock that a launch holds: a launch blocks
//! when the driver's queue is full, which is just what a hung kernel brings about.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::contexts::Context;
use super::driver::{Driver, INVALID_CONTEXT, NOT_READY, ask};
use super::{Cuda, Request, Stream};
use crate::Watch;
use crate::ledger::{self, Launch, News};
use crate::lock::{Guard, Lock};
use crate::sys::{self, Handle};
use crate::watcher::{Fill, Look, Sighting};

/// Twice what the driver lets a stream queue.
const CAPACITY: u64 = 2048;
/// Timed events cost five times what plain ones do, so only so many launches get them.
const SAMPLE_EVERY: u64 = 1024;
/// A slower call was loading or compiling, which its stopwatch may have counted.
const QUICK_CALL: u64 = 200_000;
/// The driver or the context has been shut down.
const GONE: [i32; 3] = [4, INVALID_CONTEXT, 709];
const CAPTURE_ERRORS: core::ops::RangeInclusive<i32> = 900..=908;

pub struct Lane {
    pub number: u64,
    ring: Box<[Slot]>,
    /// Launches made, and launches seen to have ended.
    head: Apart<AtomicU64>,
    tail: Apart<AtomicU64>,
    /// Held by the watcher while it uses this lane's events.
    pub watched: Lock<Option<Arc<Context>>>,
    order: Apart<Lock<Producer>>,
}

/// On cache lines of its own, as two threads write to a lane.
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// The launching thread's until `head` has passed it, and again once `tail` has.
    entry: UnsafeCell<Entry>,
    was_long: AtomicBool,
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

struct Stopwatch {
    launch: u64,
    events: [Handle; 2],
    is_valid: bool,
}

#[derive(Default)]
struct Producer {
    binding: Option<Binding>,
    reclaimed: u64,
    spare_events: Vec<Handle>,
    spare_stopwatches: Vec<[Handle; 2]>,
    stopwatches: VecDeque<Stopwatch>,
    /// `Cuda::other_work` at the last launch, if that one was followed.
    settled_at: Option<u64>,
    /// When the context last turned to this stream from another.
    turned_to_at: u64,
}

pub struct Binding {
    pub stream: Stream,
    pub context: Arc<Context>,
    /// Whether it and the legacy default stream wait for each other.
    pub is_blocking: bool,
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
            head: Apart(AtomicU64::new(0)),
            tail: Apart(AtomicU64::new(0)),
            watched: Lock::new(None),
            order: Apart(Lock::new(Producer::default())),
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

    pub fn look(&self, watch: &Watch, driver: &Driver, look: &mut Look) {
        let watched = self.watched.lock();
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
        let (finished, running) = running.unwrap_or_else(|error| {
            if !GONE.contains(&error) && !context.has_failed.swap(true, Relaxed) {
                // A fault fails every event, so it is not known which of several caused it.
                let is_known = was_long || head - tail == 1;
                let kernel =
                    if is_known { self.entry(tail).launch.kernel } else { ledger::UNNAMED };
                let failure = driver.failure("cuEventQuery", error);
                watch.books.tell(News::KERNEL_FAILED, context.device, kernel, Some(failure));
            }
            (head, None)
        });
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

    /// Tries both ends first, as a stream is mostly either idle or at one long kernel.
    fn first_unfinished(
        &self,
        tail: u64,
        head: u64,
        has_passed: impl Fn(Handle) -> Result<bool, i32>,
    ) -> Result<u64, i32> {
        let (mut low, mut high, mut guesses) = (tail, head, [head - 1, tail].into_iter());
        while low < high {
            let guess = guesses.next().unwrap_or(low.midpoint(high));
            if has_passed(self.entry(guess).end)? {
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
            let timed = producer.spare_stopwatches.drain(..).flatten();
            for event in producer.spare_events.drain(..).chain(timed) {
                // SAFETY: its context lives, or `abandon` would have dropped it.
                unsafe { (driver.cuEventDestroy_v2)(event) };
            }
        }
        *self.lane.watched.lock() = Some(Arc::clone(&binding.context));
        (producer.binding, producer.settled_at) = (Some(binding), None);
    }

    /// Its context has gone, and taken the events with it.
    pub fn abandon(&mut self) {
        let head = self.lane.head.0.load(Relaxed);
        *self.lane.watched.lock() = None;
        self.lane.tail.0.store(head, Release);
        *self.producer = Producer { reclaimed: head, ..Producer::default() };
    }

    /// Takes back the events of the launches that have ended, and reads their stopwatches. The
    /// watcher leaves that to this side, as it may wait for the driver.
    #[cold]
    pub fn reclaim(&mut self, watch: &Watch, driver: &Driver) {
        let (lane, producer) = (self.lane, &mut *self.producer);
        let tail = lane.tail.0.load(Acquire);
        for launch in core::mem::replace(&mut producer.reclaimed, tail)..tail {
            let Entry { start, end, .. } = lane.entry(launch);
            producer.spare_events.push(end);
            producer.spare_events.extend((!start.is_null()).then_some(start));
        }
        while let Some(stopwatch) = producer.stopwatches.pop_front_if(|it| it.launch < tail) {
            let Stopwatch { launch, events: [start, end], is_valid } = stopwatch;
            // SAFETY: both are this lane's, and have passed.
            let read = || ask(|time| unsafe { (driver.cuEventElapsedTime)(time, start, end) });
            if is_valid
                && !lane.slot(launch).was_long.load(Relaxed)
                && let Ok(milliseconds) = driver.beside_captures(read)
            {
                watch.books.time(
                    lane.entry(launch).launch.kernel,
                    (milliseconds * 1e6) as u64,
                    false,
                );
            }
            producer.spare_stopwatches.push([start, end]);
        }
    }

    /// Returns the driver's result, and whether the watcher will follow the launch.
    #[inline]
    pub fn launch(
        &mut self,
        watch: &Watch,
        cuda: &Cuda,
        request: &Request,
        kernel: u32,
        call: impl FnOnce() -> i32,
    ) -> (i32, bool) {
        let (lane, driver) = (self.lane, &cuda.driver);
        if lane.tail.0.load(Relaxed) != self.producer.reclaimed {
            self.reclaim(watch, driver);
        }
        let (producer, head) = (&mut *self.producer, lane.head.0.load(Relaxed));
        let settled_at = producer.settled_at.take();
        let Some(Binding { stream, context, is_blocking }) =
            producer.binding.as_ref().filter(|_| head - producer.reclaimed < CAPACITY)
        else {
            return (call(), false);
        };
        // SAFETY: the event is of this stream's context, and the stream is not being captured.
        let record = |event| unsafe { (driver.cuEventRecord)(event, stream.0) } == 0;
        let mut mark = || {
            let event = producer.spare_events.pop();
            let event = event.or_else(|| driver.create_event(context.handle, false))?;
            record(event).then_some(event).or_else(|| {
                producer.spare_events.push(event);
                None
            })
        };

        if context.latest_lane.turn_to(lane) {
            producer.turned_to_at = sys::nanoseconds();
        }
        let follows_another = *is_blocking && context.latest_blocking_lane.turn_to(lane);
        let other_work = cuda.other_work.load(SeqCst);
        let is_settled =
            settled_at == Some(other_work) && other_work as u32 == 0 && !follows_another;
        let Some(start) = (if is_settled { Some(Handle::default()) } else { mark() }) else {
            return (call(), false);
        };

        let earlier = watch.books.launches(kernel);
        let is_sampled =
            earlier < 2 || earlier.is_multiple_of(earlier.next_power_of_two().min(SAMPLE_EVERY));
        let stopwatch = is_sampled.then(|| {
            let create = || driver.create_event(context.handle, true);
            let events =
                producer.spare_stopwatches.pop().or_else(|| Some([create()?, create()?]))?;
            Some((events, record(events[0]), sys::nanoseconds()))
        });
        let result = call();
        let stopwatch = stopwatch.flatten().map(|(events, has_started, began)| {
            let is_quick = result == 0 && sys::nanoseconds() - began < QUICK_CALL;
            Stopwatch {
                launch: head,
                events,
                is_valid: has_started && is_quick && record(events[1]),
            }
        });
        let Some(end) = (result == 0).then(mark).flatten() else {
            producer.spare_events.extend((!start.is_null()).then_some(start));
            producer.spare_stopwatches.extend(stopwatch.map(|it| it.events));
            return (result, false);
        };

        let entry = Entry {
            launch: Launch {
                kernel,
                device: context.device,
                grid: request.grid,
                block: request.block,
            },
            start,
            end,
            launched_at: producer.turned_to_at,
            is_doubtful: *is_blocking && !context.latest_blocking_lane.is(lane),
        };
        // SAFETY: the slot has been reclaimed, and the watcher reads it only once `head` has moved.
        unsafe { *lane.slot(head).entry.get() = entry };
        lane.slot(head).was_long.store(false, Relaxed);
        producer.stopwatches.extend(stopwatch);
        producer.settled_at = Some(other_work);
        lane.head.0.store(head + 1, Release);
        (0, true)
    }
}

/// The lane that was launched on last, among some.
#[derive(Default)]
pub struct Latest(AtomicU64);

impl Latest {
    #[inline]
    fn is(&self, lane: &Lane) -> bool {
        self.0.load(SeqCst) == lane.number
    }

    /// Returns whether that is a change.
    #[inline]
    fn turn_to(&self, lane: &Lane) -> bool {
        !self.is(lane) && self.0.swap(lane.number, SeqCst) != lane.number
    }
}
