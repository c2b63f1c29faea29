//! Follows CUDA's launches.
//!
//! An event after each launch tells when it has ended, and so when the next on its stream can run.
//! Only where something else may have come between does a launch get an event before it as well.
//! Querying an event never waits for the driver's locks, not even while `cuMemFree` or a module's
//! loading waits for a hung kernel.

pub mod contexts;
mod driver;
mod events;
mod lane;
mod lanes;
pub mod names;
mod trap;

use core::ffi::c_char;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::Watch;
use crate::ledger::{self, Launch};
use crate::symbols::{self, Substitute};
use crate::sys::{self, Handle};
use crate::watcher::Look;
use contexts::Contexts;
use driver::{Driver, ask};
use lanes::Lanes;
use names::Names;

pub struct Cuda {
    driver: Driver,
    contexts: Contexts,
    lanes: Lanes,
    names: Names,
    /// Changes whenever anything but a launch is put on any stream. Its low half counts the calls
    /// that are doing so now.
    other_work: AtomicU64,
    /// Set if the program can queue work that the library does not see.
    is_blind: AtomicBool,
    launches_block: bool,
    /// How many queues the GPU gives a context. Further streams share them.
    connections: u32,
}

/// The beginning of `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    shared_memory: u32,
    pub stream: Handle,
}

pub struct Request {
    /// None for a graph.
    function: Option<Handle>,
    grid: [u32; 3],
    block: [u32; 3],
}

impl Request {
    pub const GRAPH: Self = Self { function: None, grid: [0; 3], block: [0; 3] };

    #[inline]
    pub fn kernel(function: Handle, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { function: Some(function), grid, block }
    }
}

/// Never null, whose meaning depends on the variant of the call that it is passed to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stream(Handle);

impl Stream {
    const LEGACY: Self = Self(1 as Handle);
    const PER_THREAD: Self = Self(2 as Handle);

    #[inline]
    pub fn of(handle: Handle, per_thread: bool) -> Self {
        match (handle.is_null(), per_thread) {
            (false, _) => Self(handle),
            (true, false) => Self::LEGACY,
            (true, true) => Self::PER_THREAD,
        }
    }
}

fn setting(variable: &core::ffi::CStr) -> Option<u32> {
    // SAFETY: the value is read at once.
    str::from_utf8(unsafe { sys::bytes(sys::getenv(variable.as_ptr())) }).ok()?.trim().parse().ok()
}

#[inline]
fn active() -> Option<(&'static Watch, &'static Cuda)> {
    let watch = crate::watch()?;
    let open = || {
        let driver =
            Driver::find().inspect_err(|lacked| watch.writer.unknown_driver(lacked)).ok()?;
        Some(Cuda {
            driver,
            contexts: Contexts::new(),
            lanes: Lanes::new(),
            names: Names::new(),
            other_work: AtomicU64::new(0),
            is_blind: AtomicBool::new(false),
            launches_block: setting(c"CUDA_LAUNCH_BLOCKING") == Some(1),
            connections: setting(c"CUDA_DEVICE_MAX_CONNECTIONS").unwrap_or(8).min(32),
        })
    };
    Some((watch, watch.cuda.get_or_init(open).as_ref()?))
}

#[inline]
pub fn launch(request: &Request, stream: Stream, call: impl FnOnce() -> i32) -> i32 {
    let Some((watch, cuda)) = active() else { return call() };
    // SAFETY: the program is about to pass the same stream.
    let status = || ask(|status| unsafe { (cuda.driver.cuStreamIsCapturing)(stream.0, status) });
    // A captured launch does not run, and an event would become part of the graph. The legacy
    // stream can't be captured.
    if stream != Stream::LEGACY && status() != Ok(0) {
        return call();
    }
    let kernel = request.function.map_or(ledger::GRAPH, |it| cuda.names.kernel(watch, cuda, it));
    let lane =
        if cuda.is_blind.load(Relaxed) { None } else { cuda.lanes.enter(watch, cuda, stream) };
    // Before the launch, as an atomic operation after it would wait for its writes to the GPU.
    let earlier = watch.writer.count_launch(kernel);
    let launch = Launch { kernel, device: 0, grid: request.grid, block: request.block };
    let (result, is_followed) = match lane {
        Some(mut lane) => lane.launch((watch, cuda), launch, earlier, call),
        None => (call(), false),
    };
    match (result, is_followed) {
        (0, true) => watch.wake_watcher(),
        (0, false) => watch.writer.count_untimed(),
        _ => watch.writer.uncount_launch(kernel),
    }
    result
}

/// With its stream, it is also kept from coming between another thread's launch and its events.
#[inline(never)]
fn enclose_other_work(stream: Option<Stream>, call: &mut dyn FnMut() -> i32) -> i32 {
    let Some((_, cuda)) = active() else { return call() };
    let _lane = stream.and_then(|stream| cuda.lanes.enter_known(cuda, stream));
    cuda.other_work.fetch_add(1, SeqCst);
    let result = call();
    cuda.other_work.fetch_add((1 << 32) - 1, SeqCst);
    result
}

#[inline]
pub fn other_work(stream: Option<Stream>, call: impl FnOnce() -> i32) -> i32 {
    let mut call = Some(call);
    enclose_other_work(stream, &mut || call.take().map_or(0, |call| call()))
}

pub fn create_stream(call: impl FnOnce() -> i32) -> i32 {
    if let Some((watch, cuda)) = active()
        // SAFETY: it only writes the handle.
        && let Ok(current) = ask(|context| unsafe { (cuda.driver.cuCtxGetCurrent)(context) })
        && let Some(context) = (!current.is_null()).then(|| cuda.context(watch, current, false)).flatten()
    {
        context.streams.fetch_add(1, Relaxed);
    }
    call()
}

pub fn destroy_stream(stream: Handle, call: impl FnOnce() -> i32) -> i32 {
    if let Some((_, cuda)) = active() {
        cuda.lanes.forget(stream);
    }
    call()
}

/// # Safety
/// The arguments are those of `cuGetProcAddress`, which `call` makes.
pub unsafe fn get_proc_address(
    name: *const c_char,
    found: *mut Handle,
    version: i32,
    flags: u64,
    call: impl FnOnce() -> i32,
) -> i32 {
    const PER_THREAD_DEFAULT_STREAM: u64 = 2;
    let result = call();
    // SAFETY: the driver has accepted both pointers.
    let (name, Some(found)) = (unsafe { (sys::bytes(name), found.as_mut()) }) else {
        return result;
    };
    if result != 0 || found.is_null() {
        return result;
    }
    match symbols::substitute(name, version, flags == PER_THREAD_DEFAULT_STREAM, *found) {
        Substitute::Ours(ours) => *found = ours,
        Substitute::NotOfInterest => {}
        Substitute::Unknown => {
            if let Some((watch, _)) = active().filter(|(_, cuda)| !cuda.is_blind.swap(true, SeqCst))
            {
                watch.writer.unknown_driver(str::from_utf8(name).unwrap_or_default());
            }
        }
    }
    result
}

impl Cuda {
    pub fn look(&self, watch: &Watch, look: &mut Look) {
        let mut busy = self.lanes.all().filter(|lane| !lane.is_idle()).peekable();
        if busy.peek().is_some() {
            look.is_busy = true;
            self.driver.beside_captures(|| busy.for_each(|lane| lane.look(watch, self, look)));
        }
    }

    pub fn read_stopwatches(&self, watch: &Watch) {
        for mut lane in self.lanes.all().filter_map(lane::Lane::try_enter) {
            lane.reclaim(watch, &self.driver);
        }
    }
}
