//! Stops a context's kernels, and not its process, by running one that traps beside them.

use alloc::boxed::Box;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;

use super::contexts::Context;
use super::driver::{Driver, STREAM_NON_BLOCKING, ask};
use super::{Cuda, active};
use crate::ledger::{News, UNNAMED};
use crate::sys::{self, Handle};
use crate::{Watch, connection};

const PTX: &CStr =
    c".version 4.2\n.target sm_50\n.address_size 64\n.visible .entry gpudog_trap() { trap; }";
/// The driver takes it as its highest.
const PRIORITY: i32 = -100;

#[derive(Clone, Copy)]
pub struct Trap {
    context: Handle,
    function: Handle,
    stream: Handle,
}

impl Context {
    /// Before its first launch, because loading a module waits for running kernels.
    pub fn arm_trap(&self, driver: &Driver) {
        // SAFETY: each call gets what the one before it made.
        let load = || unsafe {
            let module = ask(|it| (driver.cuModuleLoadData)(it, PTX.as_ptr()))?;
            Ok(Trap {
                context: self.handle,
                function: ask(|it| {
                    (driver.cuModuleGetFunction)(it, module, c"gpudog_trap".as_ptr())
                })?,
                stream: ask(|it| {
                    (driver.cuStreamCreateWithPriority)(it, STREAM_NON_BLOCKING, PRIORITY)
                })?,
            })
        };
        if connection::settings().is_some_and(|settings| settings.may_trap) {
            self.trap
                .get_or_init(|| driver.beside_captures(|| driver.within(self.handle, load)).ok());
        }
    }
}

impl Cuda {
    pub fn trap_if_asked(&self, watch: &Watch) {
        let request = &watch.writer.ledger.trap_request;
        let Some(known) =
            (request.load(Relaxed) != 0).then(|| self.contexts.0.try_lock()).flatten()
        else {
            return;
        };
        let wanted = request.swap(0, Relaxed);
        let Some(context) = known.live.iter().find(|context| context.id == wanted) else { return };
        // The error that follows is gpudog's doing, and no news.
        context.has_failed.store(true, Relaxed);
        // On a thread of its own: a launch waits while the program's `cuMemFree` does.
        let trap = context.trap.get().copied().flatten().map(Box::new);
        if !trap.is_some_and(|trap| sys::spawn(c"gpudog-trap", spring, Box::into_raw(trap).cast()))
        {
            watch.writer.report(News::TRAP_FAILED, context.device, UNNAMED, None);
        }
    }
}

extern "C" fn spring(trap: Handle) -> Handle {
    // SAFETY: `trap_if_asked` boxed it for this thread.
    let Trap { context, function, stream } = *unsafe { Box::from_raw(trap.cast()) };
    if let Some((_, Cuda { driver, .. })) = active() {
        // SAFETY: the kernel has no parameters, and its context still has a kernel running.
        let launch = || unsafe {
            Ok((driver.cuLaunchKernel)(
                function,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                null_mut(),
                null_mut(),
            ))
        };
        driver.beside_captures(|| driver.within(context, launch)).ok();
    }
    null_mut()
}
