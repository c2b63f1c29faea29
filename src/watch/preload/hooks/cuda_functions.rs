//! Hooks for the calls that look up and unload CUDA's functions. They keep the names current.

use alloc::vec::Vec;
use core::ffi::c_char;

use crate::cuda::Cuda;
use crate::ledger::MAX_NAME;
use crate::state;
use crate::sys::{self, Handle};

/// # Safety
/// `call` writes a function to `found` if it succeeds.
unsafe fn save(
    found: *mut Handle,
    call: impl FnOnce() -> i32,
    name: impl FnOnce(&Cuda) -> Vec<u8>,
) -> i32 {
    let result = call();
    let needs_name = |cuda: &&Cuda| result == 0 && cuda.shared.driver.cuFuncGetName.is_none();
    if let Some(cuda) = state::cuda().filter(needs_name) {
        // SAFETY: the caller guarantees it.
        cuda.names.save(unsafe { *found }, name(cuda));
    }
    result
}

/// # Safety
/// As for `save`, and `name` is a C string.
pub unsafe fn get(found: *mut Handle, name: *const c_char, call: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the caller guarantees it.
    unsafe { save(found, call, |_| sys::bytes(name).iter().copied().take(MAX_NAME).collect()) }
}

/// # Safety
/// As for `save`.
pub unsafe fn from_kernel(found: *mut Handle, kernel: Handle, call: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the caller guarantees it.
    unsafe {
        save(found, call, |cuda| cuda.names.saved.lock().get(&kernel).cloned().unwrap_or_default())
    }
}

pub fn unload(call: impl FnOnce() -> i32) -> i32 {
    let result = call();
    state::cuda().inspect(|cuda| cuda.names.clear_cache());
    result
}
