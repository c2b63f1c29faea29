//! The library that `gpudog run` preloads. build.rs compiles it, as a crate of its own.
//!
//! It lives in other people's processes, so it needs only libc, holds no descriptor, prints nothing
//! and decides nothing: it keeps a ledger, which gpudog reads. Whatever fails here, the program's
//! own call goes through unchanged.
#![no_std]
#![warn(clippy::pedantic, clippy::undocumented_unsafe_blocks)]
// As in Cargo.toml.
#![allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, clippy::similar_names)]

extern crate alloc;

mod connection;
mod cuda;
mod exports;
#[path = "../ledger.rs"]
mod ledger;
mod ledger_writer;
mod opencl;
mod symbols;
mod sync;
mod sys;
mod watcher;

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use ledger_writer::LedgerWriter;
use sync::Once;
use watcher::Watcher;

/// All that is known of this process. It is made at the first call to a driver, and never freed.
struct Watch {
    writer: LedgerWriter,
    watcher: Watcher,
    cuda: Once<Option<cuda::Cuda>>,
    opencl: Once<Option<opencl::OpenCl>>,
}

/// Behind a pointer, so that a forked child can leave it behind, whatever locks were held.
static WATCH: AtomicPtr<Once<Option<Watch>>> = AtomicPtr::new(ptr::null_mut());

/// None where no gpudog listens.
#[inline]
fn watch() -> Option<&'static Watch> {
    existing().or_else(begin)
}

#[inline]
fn existing() -> Option<&'static Watch> {
    // SAFETY: it is null, or was leaked by `begin`.
    unsafe { WATCH.load(Ordering::Acquire).as_ref() }?.get()?.as_ref()
}

#[cold]
fn begin() -> Option<&'static Watch> {
    if WATCH.load(Ordering::Acquire).is_null() {
        let fresh = Box::into_raw(Box::new(Once::new()));
        WATCH.compare_exchange(ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire).ok();
    }
    // SAFETY: it has just been set, to a leaked box.
    let once = unsafe { &*WATCH.load(Ordering::Acquire) };
    let open = || {
        let writer = LedgerWriter::new(connection::open_ledger()?);
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        unsafe {
            sys::__register_atfork(None, None, Some(after_fork), ptr::null_mut());
            sys::__cxa_atexit(at_exit, ptr::null_mut(), ptr::null_mut());
        }
        Some(Watch { writer, watcher: Watcher::new(), cuda: Once::new(), opencl: Once::new() })
    };
    once.get_or_init(open).as_ref()
}

extern "C" fn after_fork() {
    WATCH.store(ptr::null_mut(), Ordering::Release);
}

/// The watcher goes on after this, because a driver's own exit handler waits for a hung kernel.
extern "C" fn at_exit(_: sys::Handle) {
    if let Some(watch) = existing() {
        watch.catch_up();
        watch.cuda.get().into_iter().flatten().for_each(|cuda| cuda.read_stopwatches(watch));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it has no requirements.
    unsafe { sys::abort() }
}
