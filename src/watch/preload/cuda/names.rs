//! From a function's handle to its entry in the ledger.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::c_char;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::driver::ask;
use super::{Cuda, active};
use crate::Watch;
use crate::ledger::LONGEST_NAME;
use crate::sync::Lock;
use crate::sys::{self, Handle};

const CACHE_BITS: u32 = 14;
const WAYS: usize = 4;
const MOST_LEARNT: usize = 1 << 16;

pub struct Names {
    /// A handle above an entry's 16 bits. Asking the driver would add a third to a launch.
    cache: Box<[AtomicU64]>,
    /// Before CUDA 12.3 the driver can't name a function, so names are kept as they are looked up.
    learnt: Lock<BTreeMap<Handle, Vec<u8>>>,
}

impl Names {
    pub fn new() -> Self {
        let cache = (0..(1 << CACHE_BITS) + WAYS).map(|_| AtomicU64::new(0)).collect();
        Self { cache, learnt: Lock::new(BTreeMap::new()) }
    }

    #[inline]
    pub fn kernel(&self, watch: &Watch, cuda: &Cuda, function: Handle) -> u32 {
        let tag = (function as u64) << 16;
        let first = (function as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS);
        let ways = &self.cache[first as usize..][..WAYS];
        let cached = ways.iter().map(|way| way.load(Relaxed)).find(|entry| entry & !0xffff == tag);
        cached.map_or_else(
            || {
                let kernel = self.look_up(watch, cuda, function);
                let free = ways.iter().find(|way| way.load(Relaxed) == 0);
                free.unwrap_or(&ways[0]).store(tag | u64::from(kernel), Relaxed);
                kernel
            },
            |entry| (entry & 0xffff) as u32,
        )
    }

    /// It also has the kernel loaded now, as its launch would, so that no stopwatch counts that.
    #[cold]
    fn look_up(&self, watch: &Watch, cuda: &Cuda, function: Handle) -> u32 {
        let driver = &cuda.driver;
        // SAFETY: the handle is of one of the two kinds, and each call refuses the other's.
        let name = unsafe {
            let name_by = |call: Option<
                unsafe extern "C" fn(*mut *const c_char, Handle) -> i32,
            >| {
                call.and_then(|call| ask(|name| call(name, function)).ok()).map(|it| sys::bytes(it))
            };
            let of_function = name_by(driver.cuFuncGetName).inspect(|_| {
                driver.cuFuncLoad.map(|load| load(function));
            });
            of_function.or_else(|| {
                name_by(driver.cuKernelGetName).inspect(|_| {
                    driver.cuKernelGetFunction.map(|load| ask(|loaded| load(loaded, function)));
                })
            })
        };
        let learnt = self.learnt.lock();
        watch
            .writer
            .kernel_index(name.or(learnt.get(&function).map(Vec::as_slice)).unwrap_or_default())
    }

    /// Handles are used again once their module has gone.
    pub fn forget_handles(&self) {
        self.cache.iter().for_each(|entry| entry.store(0, Relaxed));
    }
}

/// # Safety
/// `call` leaves a function in `found` if it succeeds.
unsafe fn keep(
    found: *mut Handle,
    call: impl FnOnce() -> i32,
    name: impl FnOnce(&Names) -> Vec<u8>,
) -> i32 {
    let result = call();
    if let Some((_, cuda)) =
        active().filter(|(_, cuda)| result == 0 && cuda.driver.cuFuncGetName.is_none())
    {
        // SAFETY: the caller guarantees it.
        let (function, name) = (unsafe { *found }, name(&cuda.names));
        let mut learnt = cuda.names.learnt.lock();
        if learnt.len() < MOST_LEARNT || learnt.contains_key(&function) {
            learnt.insert(function, name);
        }
    }
    result
}

/// # Safety
/// As for `keep`, and `name` is a C string.
pub unsafe fn learn(found: *mut Handle, name: *const c_char, call: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the caller guarantees it.
    unsafe { keep(found, call, |_| sys::bytes(name).iter().copied().take(LONGEST_NAME).collect()) }
}

/// # Safety
/// As for `keep`.
pub unsafe fn inherit(found: *mut Handle, kernel: Handle, call: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the caller guarantees it.
    unsafe {
        keep(found, call, |names| names.learnt.lock().get(&kernel).cloned().unwrap_or_default())
    }
}

pub fn unload(call: impl FnOnce() -> i32) -> i32 {
    let result = call();
    if let Some((_, cuda)) = active() {
        cuda.names.forget_handles();
    }
    result
}
