//! Stops a context's kernels, and not its process, by running a kernel that traps beside them.

use alloc::boxed::Box;
use core::ffi::CStr;
use core::ptr::null_mut;

use super::driver::{CuResult, Driver, STREAM_NON_BLOCKING, output};
use crate::sys::{self, Handle};

const PTX: &CStr =
    c".version 4.2\n.target sm_50\n.address_size 64\n.visible .entry gpudog_trap() { trap; }";
/// The driver clamps this to its highest priority.
const PRIORITY: i32 = -100;

#[derive(Clone, Copy)]
pub struct Trap {
    driver: &'static Driver,
    context: Handle,
    function: Handle,
    stream: Handle,
}

impl Trap {
    /// This must precede the context's first launch, as loading a module waits for running kernels.
    pub fn load(driver: &'static Driver, context: Handle) -> CuResult<Self> {
        let (name, flags) = (c"gpudog_trap".as_ptr(), STREAM_NON_BLOCKING);
        // SAFETY: each call gets what the one before it created.
        let load = || unsafe {
            let module = output(|it| (driver.cuModuleLoadData)(it, PTX.as_ptr()))?;
            let function = output(|it| (driver.cuModuleGetFunction)(it, module, name))?;
            let stream = output(|it| (driver.cuStreamCreateWithPriority)(it, flags, PRIORITY))?;
            Ok(Self { driver, context, function, stream })
        };
        driver.capture_safe(|| driver.in_context(context, load))
    }

    /// Launches from a new thread, because a launch waits while the program's `cuMemFree` does.
    pub fn spawn(self) -> bool {
        sys::spawn(c"gpudog-trap", launch, Box::into_raw(Box::new(self)).cast())
    }
}

extern "C" fn launch(trap: Handle) -> Handle {
    // SAFETY: `spawn` boxed the trap for this thread.
    let Trap { driver, context, function, stream } = *unsafe { Box::from_raw(trap.cast()) };
    // SAFETY: the kernel has no parameters, and its context still has a kernel running.
    let launch = || unsafe {
        Ok((driver.cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, stream, null_mut(), null_mut()))
    };
    driver.capture_safe(|| driver.in_context(context, launch)).ok();
    null_mut()
}
