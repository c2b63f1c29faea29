//! Frees the pages of a library's static variables that hold only zeros.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use rustix::mm::{Advice, madvise};

/// Loads the library `name`, calls `init`, and frees the pages of its `.bss` that are still zero.
///
/// # Safety
/// Loading the library must be sound, and `init` must leave no thread that writes to its variables.
pub unsafe fn trimmed_after<T, E>(name: &str, init: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    // If something else has loaded it, that may be using it.
    if pages_of(name).is_some() {
        return init();
    }
    // SAFETY: the caller vouches for it.
    let library = unsafe { libloading::Library::new(name) };
    let Some(pages) = library.as_ref().ok().and_then(|_| pages_of(name)) else { return init() };
    // A huge page would fill the gaps again, and one call is quicker than a fault for each page.
    for advice in [Advice::LinuxNoHugepage, Advice::LinuxPopulateWrite] {
        // SAFETY: neither changes any contents.
        unsafe { madvise(pages.start as *mut _, pages.len(), advice) }.ok();
    }
    let opened = init()?;
    // SAFETY: `library` keeps the pages mapped, and nothing else uses them until this returns.
    unsafe { free_zero_pages(pages) };
    Ok(opened)
}

unsafe fn free_zero_pages(pages: Range<usize>) {
    let size = rustix::param::page_size();
    let zeros = vec![0u8; size];
    // SAFETY: the caller vouches for the pages.
    let is_zero = |page| unsafe { std::slice::from_raw_parts(page as *const u8, size) } == zeros;
    let are_zero: Vec<_> = pages.clone().step_by(size).map(is_zero).collect();
    let mut start = pages.start;
    for run in are_zero.chunk_by(PartialEq::eq) {
        let length = run.len() * size;
        if run[0] {
            // SAFETY: they are anonymous, so they come back as zeros.
            unsafe { madvise(start as *mut _, length, Advice::LinuxDontNeed) }.ok();
        }
        start += length;
    }
}

/// The whole pages of a loaded library's `.bss`. The memory map can't tell, because Linux merges
/// them with any anonymous neighbour.
fn pages_of(name: &str) -> Option<Range<usize>> {
    type Search<'a> = (&'a str, Option<Range<usize>>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `out` is the `Search` below.
        let (info, (name, found)) = unsafe { (&*info, &mut *out.cast::<Search>()) };
        // SAFETY: the name ends with a NUL, and there are that many headers.
        let (path, headers) = unsafe {
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), headers)
        };
        let has_bss =
            |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_memsz > it.p_filesz;
        if path.to_bytes().ends_with(name.as_bytes())
            && let Some(segment) = headers.iter().find(has_bss)
        {
            let (start, size) = (info.dlpi_addr + segment.p_vaddr, rustix::param::page_size());
            let [start, end] = [segment.p_filesz, segment.p_memsz].map(|it| (start + it) as usize);
            *found = Some(start.next_multiple_of(size)..end / size * size);
        }
        found.is_some().into()
    }
    let mut search: Search = (name, None);
    // SAFETY: `visit` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
