//! The events that a lane records around its launches.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use super::Stream;
use super::contexts::Context;
use super::driver::Driver;
use super::lane::Lane;
use crate::sys::{self, Handle};

/// A slower call was loading or compiling, which its stopwatch may have counted.
const QUICK_CALL: u64 = 200_000;

pub struct Binding {
    pub stream: Stream,
    pub context: Arc<Context>,
    /// Whether it and the legacy default stream wait for each other.
    pub is_blocking: bool,
}

impl Binding {
    #[inline]
    fn record(&self, driver: &Driver, event: Handle) -> bool {
        // SAFETY: the event is of this stream's context, and the stream is not being captured.
        unsafe { (driver.cuEventRecord)(event, self.stream.0) == 0 }
    }
}

#[derive(Default)]
pub struct Events {
    /// The launches whose events have been taken back.
    pub reclaimed: u64,
    /// `Cuda::other_work` at the last launch, if that one was followed.
    pub settled_at: Option<u64>,
    /// When the context last turned to this stream from another.
    pub turned_to_at: u64,
    pub spare: Vec<Handle>,
    pub spare_stopwatches: Vec<[Handle; 2]>,
    pub stopwatches: VecDeque<Stopwatch>,
}

impl Events {
    #[inline]
    pub fn mark(&mut self, driver: &Driver, binding: &Binding) -> Option<Handle> {
        let event =
            self.spare.pop().or_else(|| driver.create_event(binding.context.handle, false))?;
        if binding.record(driver, event) {
            return Some(event);
        }
        self.spare.push(event);
        None
    }

    #[inline(never)]
    pub fn mark_start(
        &mut self,
        driver: &Driver,
        binding: &Binding,
        lane: &Lane,
    ) -> Option<Handle> {
        if binding.context.latest_lane.turn_to(lane) {
            self.turned_to_at = sys::nanoseconds();
        }
        if binding.is_blocking {
            binding.context.latest_blocking_lane.turn_to(lane);
        }
        self.mark(driver, binding)
    }

    #[cold]
    pub fn start_stopwatch(
        &mut self,
        driver: &Driver,
        binding: &Binding,
        launch: u64,
    ) -> Option<Stopwatch> {
        let create = || driver.create_event(binding.context.handle, true);
        let events = self.spare_stopwatches.pop().or_else(|| Some([create()?, create()?]))?;
        let is_valid = binding.record(driver, events[0]);
        Some(Stopwatch { launch, events, is_valid, began: sys::nanoseconds() })
    }
}

/// Two timed events, around one of the launches.
pub struct Stopwatch {
    pub launch: u64,
    pub events: [Handle; 2],
    pub is_valid: bool,
    began: u64,
}

impl Stopwatch {
    #[cold]
    pub fn stop(self, driver: &Driver, binding: &Binding, was_launched: bool) -> Self {
        let is_quick = was_launched && sys::nanoseconds() - self.began < QUICK_CALL;
        Self {
            is_valid: self.is_valid && is_quick && binding.record(driver, self.events[1]),
            ..self
        }
    }
}

/// The lane that was launched on last, among some.
#[derive(Default)]
pub struct Latest(AtomicU64);

impl Latest {
    #[inline]
    pub fn is(&self, lane: &Lane) -> bool {
        self.0.load(SeqCst) == lane.number
    }

    /// Returns whether that is a change.
    #[inline]
    fn turn_to(&self, lane: &Lane) -> bool {
        !self.is(lane) && self.0.swap(lane.number, SeqCst) != lane.number
    }
}
