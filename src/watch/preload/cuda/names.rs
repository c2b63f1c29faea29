//! Maps a function's handle to its kernel's index in the ledger.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::driver::output;
use super::shared::Shared;
use crate::sync::Lock;
use crate::sys::{self, Handle};

const CACHE_BITS: u32 = 14;
const WAYS: usize = 4;
const MAX_SAVED_NAMES: usize = 1 << 16;

pub struct Names {
    /// An entry is a handle above a 16-bit index. Asking the driver would add a third to a launch.
    cache: Box<[AtomicU64]>,
    /// Before CUDA 12.3 the driver can't name a function, so names are saved at each lookup.
    pub saved: Lock<BTreeMap<Handle, Vec<u8>>>,
}

impl Names {
    pub fn new() -> Self {
        let cache = (0..(1 << CACHE_BITS) + WAYS).map(|_| AtomicU64::new(0)).collect();
        Self { cache, saved: Lock::default() }
    }

    #[inline]
    pub fn kernel_index(&self, shared: &Shared, function: Handle) -> u32 {
        let tag = (function as u64) << 16;
        let first = (function as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS);
        let ways = &self.cache[first as usize..][..WAYS];
        let cached = ways.iter().map(|way| way.load(Relaxed)).find(|entry| entry & !0xffff == tag);
        if let Some(entry) = cached {
            return (entry & 0xffff) as u32;
        }
        let kernel = self.look_up(shared, function);
        let free = ways.iter().find(|way| way.load(Relaxed) == 0);
        free.unwrap_or(&ways[0]).store(tag | u64::from(kernel), Relaxed);
        kernel
    }

    /// This also loads the kernel, as its launch would, so that no timer includes the loading.
    #[cold]
    fn look_up(&self, Shared { driver, writer, .. }: &Shared, function: Handle) -> u32 {
        // SAFETY: the handle is a `CUfunction` or a `CUkernel`, and each call refuses the other.
        let name = unsafe {
            let name_from = |call: Option<unsafe extern "C" fn(_, _) -> _>| {
                call.and_then(|call| output(|it| call(it, function)).ok()).map(|it| sys::bytes(it))
            };
            let function_name = name_from(driver.cuFuncGetName).inspect(|_| {
                driver.cuFuncLoad.map(|load| load(function));
            });
            function_name.or_else(|| {
                name_from(driver.cuKernelGetName).inspect(|_| {
                    driver.cuKernelGetFunction.map(|load| output(|loaded| load(loaded, function)));
                })
            })
        };
        let saved = self.saved.lock();
        writer.kernel_index(name.or(saved.get(&function).map(Vec::as_slice)).unwrap_or_default())
    }

    pub fn save(&self, function: Handle, name: Vec<u8>) {
        let mut saved = self.saved.lock();
        if saved.len() < MAX_SAVED_NAMES || saved.contains_key(&function) {
            saved.insert(function, name);
        }
    }

    /// The driver reuses handles once their module is unloaded.
    pub fn clear_cache(&self) {
        self.cache.iter().for_each(|entry| entry.store(0, Relaxed));
    }
}
