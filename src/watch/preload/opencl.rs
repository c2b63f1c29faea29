//! Follows OpenCL's launches and contexts, through an event for each launch.
//!
//! On a CPU that event says when the kernel runs, and so leaves out compiling. NVIDIA's says only
//! "submitted" from the start, so on other devices a marker goes before each launch.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::Watch;
use crate::ledger::{self, Device, Launch, News};
use crate::ledger_writer::{DriverError, NO_DEVICE};
use crate::symbols::functions;
use crate::sync::Lock;
use crate::sys::{self, Handle};
use crate::watcher::{Fill, Look, Sighting};

/// Launches that have not ended. More are counted and not timed.
const MOST_PENDING: usize = 1 << 18;
/// How far into an out-of-order queue a running kernel is looked for.
const REORDER_WINDOW: usize = 64;
/// Keeps these launches' ids and contexts apart from CUDA's.
const OPENCL_BIT: u64 = 1 << 63;

const COMPLETE: i32 = 0;
const RUNNING: i32 = 1;
const SUBMITTED: i32 = 2;
const DEVICE_TYPE: u32 = 0x1000;
const DEVICE_VENDOR_ID: u32 = 0x1001;
const DEVICE_COMPUTE_UNITS: u32 = 0x1002;
const DEVICE_NAME: u32 = 0x102b;
const DEVICE_UUID: u32 = 0x106a;
const CONTEXT_DEVICES: u32 = 0x1081;
const QUEUE_CONTEXT: u32 = 0x1090;
const QUEUE_DEVICE: u32 = 0x1091;
const QUEUE_PROPERTIES: u32 = 0x1093;
const KERNEL_NAME: u32 = 0x1190;
const EVENT_STATUS: u32 = 0x11d3;
const PROFILING_START: u32 = 0x1282;
const PROFILING_END: u32 = 0x1283;
const TYPE_CPU: u64 = 2;
const OUT_OF_ORDER: u64 = 1;
const PROFILING_ENABLED: u64 = 2;
const NVIDIA: u32 = 0x10de;

type Query = unsafe extern "C" fn(Handle, u32, usize, Handle, *mut usize) -> i32;

functions!(Loader {
    clGetDeviceInfo(Handle, u32, usize, Handle, *mut usize);
    clGetContextInfo(Handle, u32, usize, Handle, *mut usize);
    clGetCommandQueueInfo(Handle, u32, usize, Handle, *mut usize);
    clGetKernelInfo(Handle, u32, usize, Handle, *mut usize);
    clGetEventInfo(Handle, u32, usize, Handle, *mut usize);
    clGetEventProfilingInfo(Handle, u32, usize, Handle, *mut usize);
    clEnqueueMarkerWithWaitList(Handle, u32, *const Handle, *mut Handle);
    clRetainEvent(Handle);
    clReleaseEvent(Handle);
} optional {});

/// # Safety
/// `object` is live and of the query's kind, and the property is a `T`.
unsafe fn property<T: Default>(query: Query, object: Handle, name: u32) -> Option<T> {
    let mut value = T::default();
    // SAFETY: the caller guarantees it.
    let code = unsafe { query(object, name, size_of::<T>(), (&raw mut value).cast(), null_mut()) };
    (code == 0).then_some(value)
}

/// # Safety
/// As for `property`.
unsafe fn bytes(query: Query, object: Handle, name: u32) -> Vec<u8> {
    let mut size = 0;
    // SAFETY: the caller guarantees it, and the buffer is as long as the first call asks for.
    unsafe {
        query(object, name, 0, null_mut(), &raw mut size);
        let mut value = alloc::vec![0; size];
        query(object, name, size, value.as_mut_ptr().cast(), null_mut());
        value
    }
}

pub struct OpenCl {
    loader: Loader,
    devices: Lock<BTreeMap<Handle, Described>>,
    /// With their devices in the ledger, and how many references the program holds.
    contexts: Lock<BTreeMap<Handle, (u32, u32)>>,
    /// The queues on which a thread is between a marker and its launch.
    marking: Lock<BTreeSet<Handle>>,
    /// Launches that the watcher has yet to take. No driver is called while this is locked.
    inbox: Lock<Vec<(Handle, Pending)>>,
    queues: Lock<BTreeMap<Handle, VecDeque<Pending>>>,
    pending: AtomicUsize,
    last_id: AtomicU64,
}

#[derive(Clone, Copy)]
struct Described {
    /// In the ledger.
    index: u32,
    is_cpu: bool,
    units: u32,
}

struct Pending {
    id: u64,
    context: Handle,
    launch: Launch,
    device: Described,
    queue_properties: u64,
    marker: Option<Handle>,
    event: Handle,
}

fn active() -> Option<(&'static Watch, &'static OpenCl)> {
    let watch = crate::watch()?;
    let open = || {
        Some(OpenCl {
            loader: Loader::find()
                .inspect_err(|lacked| watch.writer.unknown_driver(lacked))
                .ok()?,
            devices: Lock::new(BTreeMap::new()),
            contexts: Lock::new(BTreeMap::new()),
            marking: Lock::new(BTreeSet::new()),
            inbox: Lock::new(Vec::new()),
            queues: Lock::new(BTreeMap::new()),
            pending: AtomicUsize::new(0),
            last_id: AtomicU64::new(0),
        })
    };
    Some((watch, watch.opencl.get_or_init(open).as_ref()?))
}

/// # Safety
/// `sizes` is null, or has an entry for each dimension.
pub unsafe fn sizes(sizes: *const usize, dimensions: u32) -> [u32; 3] {
    if sizes.is_null() || !(1..=3).contains(&dimensions) {
        return [0; 3];
    }
    // SAFETY: the caller guarantees it.
    let given = unsafe { core::slice::from_raw_parts(sizes, dimensions as usize) };
    core::array::from_fn(|axis| {
        given.get(axis).map_or(1, |&size| size.try_into().unwrap_or(u32::MAX))
    })
}

pub struct Enqueue {
    pub queue: Handle,
    pub kernel: Handle,
    /// Global and local.
    pub sizes: [[u32; 3]; 2],
    pub waits: u32,
    pub wait_list: *const Handle,
    pub event: *mut Handle,
}

impl Enqueue {
    /// # Safety
    /// The fields are the program's arguments, which `call` passes on with another `event`.
    pub unsafe fn watch(&self, call: impl FnOnce(*mut Handle) -> usize) -> i32 {
        let call = |event| (call(event) as u32).cast_signed();
        let Some((watch, opencl)) = active() else { return call(self.event) };
        let loader = &opencl.loader;
        // SAFETY: the caller guarantees it. The loader refuses null objects.
        unsafe {
            let query = loader.clGetCommandQueueInfo;
            let device =
                property(query, self.queue, QUEUE_DEVICE).map(|it| opencl.device(watch, it));
            let has_room = opencl.pending.load(Relaxed) < MOST_PENDING && watch.start_watcher();
            let kernel = || {
                let name = bytes(loader.clGetKernelInfo, self.kernel, KERNEL_NAME);
                watch.writer.kernel_index(name.split(|&byte| byte == 0).next().unwrap_or_default())
            };
            let Some(device) = device.filter(|_| has_room) else {
                let result = call(self.event);
                if result == 0 {
                    watch.writer.count_launch(kernel());
                    watch.writer.count_untimed();
                }
                return result;
            };

            let (mut marker, mut event) = (null_mut(), null_mut());
            if !device.is_cpu {
                while !opencl.marking.lock().insert(self.queue) {
                    sys::usleep(20);
                }
                (loader.clEnqueueMarkerWithWaitList)(
                    self.queue,
                    self.waits,
                    self.wait_list,
                    &raw mut marker,
                );
            }
            let (result, marker) = (call(&raw mut event), (!marker.is_null()).then_some(marker));
            if result == 0 {
                if let Some(theirs) = self.event.as_mut() {
                    (loader.clRetainEvent)(event);
                    *theirs = event;
                }
                let [grid, block] = self.sizes;
                let pending = Pending {
                    id: OPENCL_BIT | opencl.last_id.fetch_add(1, Relaxed),
                    context: property(query, self.queue, QUEUE_CONTEXT).unwrap_or_default(),
                    launch: Launch { kernel: kernel(), device: device.index, grid, block },
                    device,
                    queue_properties: property(query, self.queue, QUEUE_PROPERTIES).unwrap_or(0),
                    marker,
                    event,
                };
                watch.writer.count_launch(pending.launch.kernel);
                opencl.pending.fetch_add(1, Relaxed);
                opencl.inbox.lock().push((self.queue, pending));
                watch.wake_watcher();
            } else if let Some(marker) = marker {
                (loader.clReleaseEvent)(marker);
            }
            if !device.is_cpu {
                opencl.marking.lock().remove(&self.queue);
            }
            result
        }
    }
}

impl OpenCl {
    /// # Safety
    /// `device` is live.
    unsafe fn device(&self, watch: &Watch, device: Handle) -> Described {
        const MOST_REMEMBERED: usize = 1024;
        if let Some(&known) = self.devices.lock().get(&device) {
            return known;
        }
        let query = self.loader.clGetDeviceInfo;
        // SAFETY: the caller guarantees it.
        let described = unsafe {
            let is_nvidias = property(query, device, DEVICE_VENDOR_ID) == Some(NVIDIA);
            let uuid = is_nvidias.then(|| property(query, device, DEVICE_UUID)).flatten();
            let name = crate::ledger_writer::zero_padded(&bytes(query, device, DEVICE_NAME));
            Described {
                index: watch.writer.device_index(Device {
                    is_opencl: 1,
                    uuid: uuid.unwrap_or_default(),
                    name,
                }),
                is_cpu: property(query, device, DEVICE_TYPE)
                    .is_some_and(|it: u64| it & TYPE_CPU != 0),
                units: property(query, device, DEVICE_COMPUTE_UNITS).unwrap_or(1),
            }
        };
        let mut devices = self.devices.lock();
        // Sub-devices can be made without end.
        if devices.len() == MOST_REMEMBERED {
            devices.clear();
        }
        *devices.entry(device).or_insert(described)
    }

    fn status(&self, event: Handle) -> i32 {
        // SAFETY: the library holds a reference to each event that it asks about.
        unsafe { property(self.loader.clGetEventInfo, event, EVENT_STATUS) }.unwrap_or(COMPLETE)
    }

    pub fn look(&self, watch: &Watch, look: &mut Look) {
        let mut queues = self.queues.lock();
        let arrived = core::mem::take(&mut *self.inbox.lock());
        for (queue, pending) in arrived {
            queues.entry(queue).or_default().push_back(pending);
        }
        queues.retain(|_, launches| {
            self.look_at_queue(watch, launches, look);
            !launches.is_empty()
        });
        look.is_busy |= !queues.is_empty();
    }

    fn look_at_queue(&self, watch: &Watch, launches: &mut VecDeque<Pending>, look: &mut Look) {
        let (mut index, mut has_failed) = (0, false);
        while let Some(pending) = launches.get(index).filter(|_| index < REORDER_WINDOW) {
            let status = self.status(pending.event);
            if status <= COMPLETE {
                // Those behind a failed one fail with it.
                if status < COMPLETE && !core::mem::replace(&mut has_failed, true) {
                    let error =
                        DriverError { call: "clEnqueueNDRangeKernel", code: status, name: b"" };
                    let Launch { device, kernel, .. } = pending.launch;
                    watch.writer.report(News::KERNEL_FAILED, device, kernel, Some(error));
                }
                self.retire(watch, pending, look.long.contains(&pending.id));
                launches.remove(index);
                continue;
            }
            let is_running = match pending.marker {
                Some(marker) => status <= SUBMITTED && self.status(marker) == COMPLETE,
                None => status == RUNNING,
            };
            look.sightings.extend(is_running.then(|| pending.sighting()));
            // NVIDIA's runs an out-of-order queue's kernels one after another too.
            if pending.queue_properties & OUT_OF_ORDER == 0
                || (is_running && !pending.device.is_cpu)
            {
                break;
            }
            index += 1;
        }
    }

    fn retire(&self, watch: &Watch, pending: &Pending, was_long: bool) {
        let Loader { clGetEventProfilingInfo: query, clReleaseEvent: release, .. } = self.loader;
        // SAFETY: the library holds one reference to each event, and gives it up here.
        unsafe {
            if pending.queue_properties & PROFILING_ENABLED != 0
                && !was_long
                && let Some(start) = property::<u64>(query, pending.event, PROFILING_START)
                && let Some(end) = property::<u64>(query, pending.event, PROFILING_END)
            {
                watch.writer.record_time(pending.launch.kernel, end.saturating_sub(start), false);
            }
            pending.marker.map(|marker| release(marker));
            release(pending.event);
        }
        self.pending.fetch_sub(1, Relaxed);
    }
}

impl Pending {
    fn sighting(&self) -> Sighting {
        let Self { id, launch, device: Described { units, .. }, .. } = *self;
        // Where the runtime chooses the groups, it may spread them over the whole device.
        let along = |axis: usize| u64::from(launch.grid[axis].div_ceil(launch.block[axis].max(1)));
        let groups = (0..3).map(along).fold(1, u64::saturating_mul);
        Sighting {
            id,
            context: OPENCL_BIT | self.context as u64,
            launch,
            fill: Fill { blocks: groups.min(units.into()), units },
            is_doubtful: false,
            launched_at: id,
        }
    }
}

/// # Safety
/// `call` makes a context, on `device` if that is given. `error` is null or writable.
pub unsafe fn create(
    name: &'static str,
    device: Option<Handle>,
    error: *mut i32,
    call: impl FnOnce(*mut i32) -> usize,
) -> usize {
    const INVALID_DEVICE: i32 = -33;
    let Some((watch, opencl)) = active() else { return call(error) };
    let mut code = 0;
    let context = call(&raw mut code) as Handle;
    // SAFETY: the caller guarantees it, and the runtime has not refused the device.
    unsafe {
        if let Some(theirs) = error.as_mut() {
            *theirs = code;
        }
        let device = device.filter(|_| code != INVALID_DEVICE).or_else(|| {
            let list = (code == 0)
                .then(|| bytes(opencl.loader.clGetContextInfo, context, CONTEXT_DEVICES))?;
            Some(usize::from_ne_bytes(*list.first_chunk()?) as Handle)
        });
        let device = device.map_or(NO_DEVICE, |device| opencl.device(watch, device).index);
        // By the code, as PoCL returns a dummy context with its error.
        if code != 0 {
            let error = DriverError { call: name, code, name: b"" };
            watch.writer.report(News::NOT_CREATED, device, ledger::UNNAMED, Some(error));
        } else {
            opencl.contexts.lock().insert(context, (device, 1));
            watch.writer.context_created(device);
        }
    }
    context as usize
}

pub fn retain(context: Handle, call: impl FnOnce() -> i32) -> i32 {
    if let Some((_, opencl)) = active() {
        opencl.contexts.lock().entry(context).and_modify(|(_, references)| *references += 1);
    }
    call()
}

pub fn release(context: Handle, call: impl FnOnce() -> i32) -> i32 {
    let Some((watch, opencl)) = active() else { return call() };
    let gone = {
        let mut contexts = opencl.contexts.lock();
        contexts.entry(context).and_modify(|(_, references)| *references -= 1);
        let is_last = matches!(contexts.get(&context), Some((_, 0)));
        is_last.then(|| contexts.remove(&context)).flatten()
    };
    if let Some((device, _)) = gone {
        // Or the library's events would keep the context alive after this call.
        watch.catch_up();
        watch.writer.context_destroyed(device);
    }
    call()
}
