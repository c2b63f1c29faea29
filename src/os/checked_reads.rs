//! Holds py-spy's reads of another process to the checks of `Memory::read`.
//!
//! py-spy follows pointers without a look at the map, and turns to `/proc/PID/mem` if it is refused.
//! It can't be given another reader, so this binary has a `process_vm_readv` of its own.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::rc::Rc;

use super::memory::{Memory, ProcessMemory};

thread_local! {
    static READABLE: RefCell<Option<Rc<ProcessMemory>>> = const { RefCell::new(None) };
}

/// From now on this thread's reads go to this process, and only within its map.
pub fn allow(memory: Rc<ProcessMemory>) {
    READABLE.set(Some(memory));
}

/// Every failure is EFAULT, after which py-spy tries no other way.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    _pid: libc::pid_t,
    local: *const libc::iovec,
    local_count: libc::c_ulong,
    remote: *const libc::iovec,
    remote_count: libc::c_ulong,
    _flags: libc::c_ulong,
) -> isize {
    let read = READABLE.with_borrow(|memory| {
        let memory = memory.as_ref().filter(|_| local_count == 1 && remote_count == 1)?;
        // SAFETY: the caller passes one entry of each, and the local one is a buffer of its own.
        let (mut address, mut rest) = unsafe {
            let buffer = std::slice::from_raw_parts_mut((*local).iov_base.cast(), (*local).iov_len);
            ((*remote).iov_base as u64, buffer)
        };
        let length = rest.len();
        // A binary's variables lie across two mappings.
        while !rest.is_empty() {
            let room = memory.mapping_at(address)?.addresses.end - address;
            let part = rest.split_off_mut(..rest.len().min(room as usize))?;
            memory.read(address, part).ok()?;
            address += room;
        }
        Some(length.cast_signed())
    });
    read.unwrap_or_else(|| {
        // SAFETY: this is the thread's own errno.
        unsafe { *libc::__errno_location() = libc::EFAULT };
        -1
    })
}
