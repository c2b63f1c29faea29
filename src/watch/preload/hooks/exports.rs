//! The table of the drivers' functions that the library exports, each with its hook.

use core::ffi::c_char;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;

use super::cuda_launches::{self as launches, LaunchConfig, Request};
use super::opencl_calls::{self as opencl, Enqueue};
use super::{cuda_contexts as contexts, cuda_functions as functions, proc_address};
use crate::cuda::driver::Stream;
use crate::symbols::{Hook, c_name};
use crate::sys::Handle;

/// `CUDA_ERROR_NOT_FOUND`, for a program that calls a driver which it has not loaded.
const NO_DRIVER: usize = 500;

/// Each entry lists the symbols of one signature, each with the CUDA version that added it, and a
/// body. The body gets a `Call`, through which it calls the driver, and learns whether the default
/// stream is the thread's own. Arguments that are only forwarded are whole registers.
macro_rules! hooks {
    ($($($symbol:ident $since:literal),+: $parameters:tt => $body:expr;)*) => {
        pub static HOOKS: &[&Hook] = &[$($(hooks!(@one $symbol $since $parameters $body),)+)*];
    };
    (@one $symbol:ident $since:literal ($($name:ident: $type:ty),*) $body:expr) => {{
        static HOOK: Hook = Hook {
            symbol: c_name(concat!(stringify!($symbol), "\0")),
            since: $since,
            wrapper: || $symbol as Handle,
            real: AtomicPtr::new(null_mut()),
        };

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($name: $type),*) -> usize {
            const PER_THREAD: bool =
                matches!(stringify!($symbol).as_bytes(), [.., b'_', b'p', b't', _, _]);
            type Real = unsafe extern "C" fn($($type),*) -> usize;
            // SAFETY: the driver's function of this name takes these arguments, which the program
            // has context valid for it.
            unsafe {
                let Some(real) = core::mem::transmute::<Handle, Option<Real>>(HOOK.real()) else {
                    return NO_DRIVER;
                };
                apply($body, Call { real, forward: || real($($name),*), per_thread: PER_THREAD })
            }
        }
        &HOOK
    }};
}

struct Call<Real, Forward> {
    real: Real,
    forward: Forward,
    per_thread: bool,
}

#[inline]
fn apply<Real, Forward>(
    body: impl FnOnce(Call<Real, Forward>) -> usize,
    call: Call<Real, Forward>,
) -> usize {
    body(call)
}

impl<Real, Forward: Fn() -> usize> Call<Real, Forward> {
    /// Forwards to a function that returns a status code, which sets only the register's low half.
    #[inline]
    fn status(&self) -> impl FnOnce() -> i32 {
        || ((self.forward)() as u32).cast_signed()
    }

    #[inline]
    fn stream(&self, handle: Handle) -> Stream {
        Stream::new(handle, self.per_thread)
    }
}

#[inline]
fn word(status: i32) -> Word {
    status.cast_unsigned() as usize
}

type Word = usize;

hooks! {
    cuGetProcAddress 11030: (name: *const c_char, found: *mut Handle, version: i32, flags: u64)
        => |call| word(proc_address::get(HOOKS, name, found, version, flags, call.status()));
    cuGetProcAddress_v2 12000:
        (name: *const c_char, found: *mut Handle, version: i32, flags: u64, status: Word)
        => |call| word(proc_address::get(HOOKS, name, found, version, flags, call.status()));

    cuLaunchKernel 4000, cuLaunchKernel_ptsz 4000:
        (function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
         stream: Handle, values: Word, extra: Word)
        => |call| {
            let request = Request::kernel(function, [gx, gy, gz], [bx, by, bz]);
            word(launches::launch(&request, call.stream(stream), call.status()))
        };
    cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000:
        (function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
         stream: Handle, values: Word)
        => |call| {
            let request = Request::kernel(function, [gx, gy, gz], [bx, by, bz]);
            word(launches::launch(&request, call.stream(stream), call.status()))
        };
    cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060:
        (config: *const LaunchConfig, function: Handle, values: Word, extra: Word)
        => |call| {
            let Some(config) = config.as_ref() else { return (call.forward)() };
            let request = Request::kernel(function, config.grid, config.block);
            word(launches::launch(&request, call.stream(config.stream), call.status()))
        };
    cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000: (graph: Word, stream: Handle)
        => |call| word(launches::launch(&Request::GRAPH, call.stream(stream), call.status()));

    // These can hold a stream back for any length of time.
    cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 3020,
    cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000,
    cuLaunchHostFunc_v2 13010, cuLaunchHostFunc_v2_ptsz 13010,
    cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 5000,
    cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000,
    cuStreamWaitValue32_v2 11070, cuStreamWaitValue32_v2_ptsz 11070,
    cuStreamWaitValue64 9000, cuStreamWaitValue64_ptsz 9000,
    cuStreamWaitValue64_v2 11070, cuStreamWaitValue64_v2_ptsz 11070,
    cuStreamBatchMemOp 8000, cuStreamBatchMemOp_ptsz 8000,
    cuStreamBatchMemOp_v2 11070, cuStreamBatchMemOp_v2_ptsz 11070:
        (stream: Handle, a: Word, b: Word, c: Word)
        => |call| word(launches::other_work(Some(call.stream(stream)), call.status()));
    cuWaitExternalSemaphoresAsync 10000, cuWaitExternalSemaphoresAsync_ptsz 10000:
        (a: Word, b: Word, c: Word, stream: Handle)
        => |call| word(launches::other_work(Some(call.stream(stream)), call.status()));

    // These queue work on some stream, and work on the default stream delays other streams too.
    // Each has at most nine arguments, all integers, and forwarding extra ones does no harm.
    cuCtxWaitEvent 12050, cuGreenCtxWaitEvent 12040,
    cuEventRecord 2000, cuEventRecord_ptsz 2000,
    cuEventRecordWithFlags 11010, cuEventRecordWithFlags_ptsz 11010,
    cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000,
    cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070,
    cuStreamWriteValue64 9000, cuStreamWriteValue64_ptsz 9000,
    cuStreamWriteValue64_v2 11070, cuStreamWriteValue64_v2_ptsz 11070,
    cuStreamAttachMemAsync 6000, cuStreamAttachMemAsync_ptsz 6000,
    cuSignalExternalSemaphoresAsync 10000, cuSignalExternalSemaphoresAsync_ptsz 10000,
    cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020,
    cuGraphUpload 11010, cuGraphUpload_ptsz 11010,
    cuGraphicsMapResources 3000, cuGraphicsMapResources_ptsz 3000,
    cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020,
    cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020,
    cuMemPrefetchAsync 8000, cuMemPrefetchAsync_ptsz 8000,
    cuMemPrefetchAsync_v2 12020, cuMemPrefetchAsync_v2_ptsz 12020,
    cuMemPrefetchBatchAsync 13000, cuMemPrefetchBatchAsync_ptsz 13000,
    cuMemDiscardAndPrefetchBatchAsync 13000, cuMemDiscardAndPrefetchBatchAsync_ptsz 13000,
    cuMemBatchDecompressAsync 12060, cuMemBatchDecompressAsync_ptsz 12060,
    cuMemcpy 4000, cuMemcpy_ptds 4000, cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 4000,
    cuMemcpyPeer 4000, cuMemcpyPeer_ptds 4000, cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 4000,
    cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 3020,
    cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 3020,
    cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 3020,
    cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 3020,
    cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 3020,
    cuMemcpyHtoAAsync_v2 3020, cuMemcpyHtoAAsync_v2_ptsz 3020,
    cuMemcpyAtoHAsync_v2 3020, cuMemcpyAtoHAsync_v2_ptsz 3020,
    cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 3020,
    cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 3020,
    cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 3020,
    cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 3020,
    cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 3020,
    cuMemcpy3DPeer 4000, cuMemcpy3DPeer_ptds 4000,
    cuMemcpy3DPeerAsync 4000, cuMemcpy3DPeerAsync_ptsz 4000,
    cuMemcpyBatchAsync 12080, cuMemcpyBatchAsync_ptsz 12080,
    cuMemcpyBatchAsync_v2 13000, cuMemcpyBatchAsync_v2_ptsz 13000,
    cuMemcpy3DBatchAsync 12080, cuMemcpy3DBatchAsync_ptsz 12080,
    cuMemcpy3DBatchAsync_v2 13000, cuMemcpy3DBatchAsync_v2_ptsz 13000,
    cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 3020, cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 3020,
    cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 3020, cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 3020,
    cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 3020, cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 3020,
    cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 3020,
    cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 3020,
    cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 3020,
    cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 3020,
    cuMemsetD2D32_v2 3020, cuMemsetD2D32_v2_ptds 3020,
    cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 3020:
        (a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word)
        => |call| word(launches::other_work(None, call.status()));

    cuInit 2000: (flags: Word) => |call| word(contexts::init(call.status()));
    cuCtxCreate_v2 3020: (context: *mut Handle, flags: Word, device: i32)
        => |call| word(contexts::create(context, device, call.status()));
    cuCtxCreate_v3 11040: (context: *mut Handle, a: Word, b: Word, flags: Word, device: i32)
        => |call| word(contexts::create(context, device, call.status()));
    cuCtxCreate_v4 12050: (context: *mut Handle, a: Word, flags: Word, device: i32)
        => |call| word(contexts::create(context, device, call.status()));
    cuDevicePrimaryCtxRetain 7000: (context: *mut Handle, device: i32)
        => |call| word(contexts::retain(context, device, call.status()));
    cuCtxDestroy 2000, cuCtxDestroy_v2 4000: (context: Handle)
        => |call| word(contexts::destroy(context, call.status()));
    cuGreenCtxDestroy 12040: (green: Handle)
        => |call| word(contexts::destroy_green(green, call.status()));
    cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000: (device: i32)
        => |call| word(contexts::release(device, call.status()));
    cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000: (device: i32)
        => |call| word(contexts::reset(device, call.status()));
    cuStreamCreate 2000, cuStreamCreateWithPriority 5050, cuGreenCtxStreamCreate 12050:
        (a: Word, b: Word, c: Word, d: Word) => |call| word(launches::create_stream(call.status()));
    cuStreamDestroy 2000, cuStreamDestroy_v2 4000: (stream: Handle)
        => |call| word(launches::destroy_stream(stream, call.status()));

    cuModuleGetFunction 2000, cuLibraryGetKernel 12000:
        (found: *mut Handle, module: Word, name: *const c_char)
        => |call| word(functions::get(found, name, call.status()));
    cuKernelGetFunction 12000: (found: *mut Handle, kernel: Handle)
        => |call| word(functions::from_kernel(found, kernel, call.status()));
    cuModuleUnload 2000, cuLibraryUnload 12000: (module: Word)
        => |call| word(functions::unload(call.status()));

    clEnqueueNDRangeKernel 0:
        (queue: Handle, kernel: Handle, dimensions: u32, offset: Word, global: *const usize,
         local: *const usize, waits: u32, wait_list: *const Handle, event: *mut Handle)
        => |call| {
            let sizes = [global, local].map(|sizes| opencl::sizes(sizes, dimensions));
            let enqueue = Enqueue { queue, kernel, sizes, waits, wait_list, event };
            word(enqueue.track(|event| {
                (call.real)(queue, kernel, dimensions, offset, global, local, waits, wait_list, event)
            }))
        };
    clEnqueueTask 0:
        (queue: Handle, kernel: Handle, waits: u32, wait_list: *const Handle, event: *mut Handle)
        => |call| {
            let enqueue = Enqueue { queue, kernel, sizes: [[1; 3]; 2], waits, wait_list, event };
            word(enqueue.track(|event| (call.real)(queue, kernel, waits, wait_list, event)))
        };
    clCreateContext 0:
        (properties: Word, count: u32, devices: *const Handle, notify: Word, data: Word,
         error: *mut i32)
        => |call| {
            let device = devices.as_ref().filter(|_| count > 0).copied();
            opencl::create("clCreateContext", device, error, |error| {
                (call.real)(properties, count, devices, notify, data, error)
            })
        };
    clCreateContextFromType 0:
        (properties: Word, kind: u64, notify: Word, data: Word, error: *mut i32)
        => |call| opencl::create("clCreateContextFromType", None, error, |error| {
            (call.real)(properties, kind, notify, data, error)
        });
    clRetainContext 0: (context: Handle) => |call| word(opencl::retain(context, call.status()));
    clReleaseContext 0: (context: Handle) => |call| word(opencl::release(context, call.status()));
}
