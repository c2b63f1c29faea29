//! Wraps `cuGetProcAddress`, so that it returns hooks in place of the driver's functions.

use core::ffi::c_char;
use core::sync::atomic::Ordering::SeqCst;

use crate::state;
use crate::symbols::{Hook, is_in_driver};
use crate::sys::{self, Handle};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const MAX_KNOWN_VERSION: i32 = 13_000;

/// # Safety
/// The arguments after `hooks` are those of `cuGetProcAddress`, which `call` calls.
pub unsafe fn get(
    hooks: &[&Hook],
    name: *const c_char,
    found: *mut Handle,
    version: i32,
    flags: u64,
    call: impl FnOnce() -> i32,
) -> i32 {
    let result = call();
    // SAFETY: the driver has accepted both pointers.
    let (name, found) = unsafe { (sys::bytes(name), found.as_mut()) };
    let Some(found) = found.filter(|found| result == 0 && !found.is_null()) else { return result };
    let Some(hook) = variant(hooks, name, version, flags) else { return result };
    if (hook.real() == *found || version <= MAX_KNOWN_VERSION) && is_in_driver(hook.real()) {
        *found = (hook.wrapper)();
    } else if let Some(cuda) = state::cuda().filter(|it| !it.misses_calls.swap(true, SeqCst)) {
        // The variant is from a CUDA that is newer than this library, or is behind another wrapper.
        cuda.shared.writer.unknown_driver(str::from_utf8(name).unwrap_or_default());
    }
    result
}

/// Returns the hook for the variant of `name` that the driver picks for this version and flags.
fn variant<'a>(hooks: &[&'a Hook], name: &[u8], version: i32, flags: u64) -> Option<&'a Hook> {
    let variants = hooks.iter().filter_map(|&hook| {
        let suffix = hook.symbol.to_bytes().strip_prefix(name)?;
        let is_per_thread = suffix.ends_with(b"_ptsz") || suffix.ends_with(b"_ptds");
        matches!(suffix, [] | [b'_', ..]).then_some((hook, is_per_thread))
    });
    let per_thread = flags == PER_THREAD_DEFAULT_STREAM && variants.clone().any(|(_, kind)| kind);
    let matching = variants.filter(|&(hook, kind)| kind == per_thread && hook.since <= version);
    // A runtime may be newer than its driver, which then gives an earlier variant.
    let exists = |hook: &&Hook| hook.since <= MAX_KNOWN_VERSION || !hook.real().is_null();
    matching.map(|(hook, _)| hook).filter(exists).max_by_key(|hook| hook.since)
}
