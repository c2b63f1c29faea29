//! Sees CUDA's contexts made and destroyed, and keeps the watcher off the events of one that goes.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::driver::ask;
use super::events::Latest;
use super::lane::Lane;
use super::trap::Trap;
use super::{Cuda, active};
use crate::Watch;
use crate::ledger::{News, UNNAMED};
use crate::ledger_writer::NO_DEVICE;
use crate::sync::{Lock, Once};
use crate::sys::{self, Handle};
use crate::watcher::PAUSE_MICROSECONDS;

pub struct Context {
    pub handle: Handle,
    /// Unlike the handle, never used again.
    pub id: u64,
    ordinal: i32,
    /// Otherwise it lives and dies with its device's primary context.
    is_created: bool,
    /// In the ledger.
    pub device: u32,
    pub units: u32,
    /// How many it has had, with the default one.
    pub streams: AtomicU32,
    pub latest_lane: Latest,
    pub latest_blocking_lane: Latest,
    pub has_failed: AtomicBool,
    pub is_closing: AtomicBool,
    pub trap: Once<Option<Trap>>,
}

pub struct Contexts(pub Lock<Known>);

#[derive(Default)]
pub struct Known {
    pub live: Vec<Arc<Context>>,
    last_id: u64,
    /// How often each device's primary context has been seen retained, and not released.
    retains: BTreeMap<i32, u32>,
}

impl Contexts {
    pub fn new() -> Self {
        Self(Lock::new(Known::default()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Certain,
    Possible,
}

impl Cuda {
    /// One that is not known yet counts as made now: the runtime has private ways to make them.
    pub(super) fn context(
        &self,
        watch: &Watch,
        handle: Handle,
        is_created: bool,
    ) -> Option<Arc<Context>> {
        let driver = &self.driver;
        // SAFETY: it only writes the ordinal.
        let ordinal =
            driver.within(handle, || ask(|it| unsafe { (driver.cuCtxGetDevice)(it) })).ok()?;
        let mut known = self.contexts.0.lock();
        if let Some(context) = known.live.iter().find(|context| context.handle == handle) {
            return Some(Arc::clone(context));
        }
        let (device, units) = driver.describe(ordinal)?;
        known.last_id += 1;
        #[expect(clippy::arc_with_non_send_sync, reason = "handles work on any thread")]
        let context = Arc::new(Context {
            handle,
            id: known.last_id,
            ordinal,
            is_created,
            device: watch.writer.device_index(device),
            units,
            streams: AtomicU32::new(1),
            latest_lane: Latest::default(),
            latest_blocking_lane: Latest::default(),
            has_failed: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            trap: Once::new(),
        });
        watch.writer.context_created(context.device);
        known.live.push(Arc::clone(&context));
        Some(context)
    }

    fn is_primary_active(&self, ordinal: i32) -> bool {
        // SAFETY: it only writes the two numbers.
        ask(|active| unsafe { (self.driver.cuDevicePrimaryCtxGetState)(ordinal, &mut 0, active) })
            == Ok(1)
    }

    fn refused(&self, watch: &Watch, call: &'static str, ordinal: Option<i32>, code: i32) {
        let device = ordinal.and_then(|ordinal| self.driver.describe(ordinal));
        let device = device.map_or(NO_DEVICE, |(device, _)| watch.writer.device_index(device));
        watch.writer.report(
            News::NOT_CREATED,
            device,
            UNNAMED,
            Some(self.driver.error(call, code)),
        );
    }

    /// `call` returns its result, and whether the contexts have gone.
    fn close(
        &self,
        watch: &Watch,
        is_meant: impl Fn(&Context) -> bool,
        ending: Ending,
        call: impl FnOnce() -> (i32, bool),
    ) -> i32 {
        let meant: Vec<_> =
            self.contexts.0.lock().live.iter().filter(|it| is_meant(it)).cloned().collect();
        let lanes = || meant.iter().flat_map(|context| self.lanes.of(context));
        // The driver would wait for the kernels too, but out of the watcher's sight.
        watch.catch_up();
        while ending == Ending::Certain && lanes().any(|lane| !lane.is_idle()) {
            sys::usleep(PAUSE_MICROSECONDS);
        }
        for context in &meant {
            context.is_closing.store(true, SeqCst);
        }
        // Finding the lanes takes their locks, so after it no look is under way.
        lanes().filter_map(Lane::try_enter).for_each(|mut it| it.reclaim(watch, &self.driver));
        let (result, have_gone) = call();
        for context in &meant {
            if have_gone {
                self.lanes.abandon(context);
                self.contexts.0.lock().live.retain(|live| live.id != context.id);
                self.names.forget_handles();
                watch.writer.context_destroyed(context.device);
            }
            context.is_closing.store(have_gone, SeqCst);
        }
        result
    }
}

pub fn initialise(call: impl FnOnce() -> i32) -> i32 {
    let result = call();
    if let Some((watch, cuda)) = (result != 0).then(active).flatten() {
        cuda.refused(watch, "cuInit", None, result);
    }
    result
}

/// # Safety
/// `call` leaves a context in `made` if it succeeds.
unsafe fn make(
    name: &'static str,
    made: *mut Handle,
    ordinal: i32,
    call: impl FnOnce() -> i32,
) -> i32 {
    // First, because a context often fails for want of descriptors, and attaching needs two.
    let Some((watch, cuda)) = active() else { return call() };
    let result = call();
    if result == 0 {
        // SAFETY: the caller guarantees it.
        cuda.context(watch, unsafe { *made }, name == "cuCtxCreate");
    } else {
        cuda.refused(watch, name, Some(ordinal), result);
    }
    result
}

/// # Safety
/// As for `make`.
pub unsafe fn create(made: *mut Handle, ordinal: i32, call: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the caller guarantees it.
    unsafe { make("cuCtxCreate", made, ordinal, call) }
}

/// # Safety
/// As for `make`.
pub unsafe fn retain(made: *mut Handle, ordinal: i32, call: impl FnOnce() -> i32) -> i32 {
    let Some((_, cuda)) = active() else { return call() };
    let was_active = cuda.is_primary_active(ordinal);
    // SAFETY: the caller guarantees it.
    let result = unsafe { make("cuDevicePrimaryCtxRetain", made, ordinal, call) };
    let mut known = cuda.contexts.0.lock();
    let retains = known.retains.entry(ordinal).or_default();
    // If someone holds it unseen, no count would tell which release is the last.
    *retains += u32::from(result == 0 && (*retains > 0 || !was_active));
    result
}

fn gone_on_success(call: impl FnOnce() -> i32) -> impl FnOnce() -> (i32, bool) {
    || {
        let result = call();
        (result, result == 0)
    }
}

pub fn destroy(handle: Handle, call: impl FnOnce() -> i32) -> i32 {
    let Some((watch, cuda)) = active() else { return call() };
    cuda.close(watch, |context| context.handle == handle, Ending::Certain, gone_on_success(call))
}

pub fn destroy_green(green: Handle, call: impl FnOnce() -> i32) -> i32 {
    let convert = active().and_then(|(_, cuda)| cuda.driver.cuCtxFromGreenCtx);
    // SAFETY: the program is about to pass the same handle.
    match convert.map(|convert| ask(|context| unsafe { convert(context, green) })) {
        Some(Ok(context)) => destroy(context, call),
        _ => call(),
    }
}

fn is_primary(ordinal: i32) -> impl Fn(&Context) -> bool {
    move |context| context.ordinal == ordinal && !context.is_created
}

pub fn reset(ordinal: i32, call: impl FnOnce() -> i32) -> i32 {
    let Some((watch, cuda)) = active() else { return call() };
    cuda.close(watch, is_primary(ordinal), Ending::Certain, gone_on_success(call))
}

pub fn release(ordinal: i32, call: impl FnOnce() -> i32) -> i32 {
    let Some((watch, cuda)) = active() else { return call() };
    let held = cuda
        .contexts
        .0
        .lock()
        .retains
        .get_mut(&ordinal)
        .map_or(0, |retains| core::mem::replace(retains, retains.saturating_sub(1)));
    let ending = match held {
        0 => Ending::Possible,
        1 => Ending::Certain,
        _ => return call(),
    };
    cuda.close(watch, is_primary(ordinal), ending, || (call(), !cuda.is_primary_active(ordinal)))
}
