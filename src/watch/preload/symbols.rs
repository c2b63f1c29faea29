//! Finds the drivers' real functions.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::ptr::{self, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::sys::{self, Handle, RTLD_NEXT};

#[cfg(target_arch = "x86_64")]
const MIN_GLIBC: &CStr = c"GLIBC_2.2.5";
#[cfg(target_arch = "aarch64")]
const MIN_GLIBC: &CStr = c"GLIBC_2.17";

pub type Dlsym = unsafe extern "C" fn(Handle, *const c_char) -> Handle;

pub struct Hook {
    pub symbol: &'static CStr,
    /// The CUDA version from which `cuGetProcAddress` gives this variant.
    pub since: i32,
    pub wrapper: fn() -> Handle,
    pub real: AtomicPtr<core::ffi::c_void>,
}

impl Hook {
    /// Returns null if no loaded driver has the function.
    #[inline]
    pub fn real(&self) -> Handle {
        let cached = self.real.load(Relaxed);
        if cached.is_null() { self.look_up() } else { cached }
    }

    #[cold]
    fn look_up(&self) -> Handle {
        let found = find(self.symbol);
        self.real.store(found, Relaxed);
        found
    }
}

/// Returns the next `dlsym` after the library's. It allocates nothing, as allocators call `dlsym`.
pub fn next_dlsym() -> Dlsym {
    static NEXT: AtomicPtr<core::ffi::c_void> = AtomicPtr::new(null_mut());
    // SAFETY: whatever is called `dlsym` has its signature, and glibc has that version of it.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            let libc_dlsym = sys::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), MIN_GLIBC.as_ptr());
            let libc_dlsym = core::mem::transmute::<Handle, Dlsym>(libc_dlsym);
            NEXT.store(libc_dlsym(RTLD_NEXT, c"dlsym".as_ptr()), Relaxed);
        }
        core::mem::transmute::<Handle, Dlsym>(NEXT.load(Relaxed))
    }
}

/// Wheels bundle the OpenCL loader under names such as `libOpenCL-1a2b.so`.
fn is_driver(file: &[u8]) -> bool {
    let name = file.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"libcuda.so") || name.starts_with(b"libOpenCL")
}

/// A function elsewhere may be another tool's wrapper, which would get the hook back from `dlsym`.
pub fn is_in_driver(function: Handle) -> bool {
    let mut info = sys::DlInfo { file: ptr::null(), rest: [0; 3] };
    // SAFETY: `dladdr` accepts any address, and the file's name is used at once.
    unsafe { sys::dladdr(function, &raw mut info) != 0 && is_driver(sys::bytes(info.file)) }
}

/// Returns a driver's function or null, even if only a plug-in has loaded the driver.
pub fn find(symbol: &CStr) -> Handle {
    unsafe extern "C" fn add(object: *const sys::DlPhdrInfo, _: usize, files: Handle) -> c_int {
        // SAFETY: the loader passes a live object, and `find` its own vector.
        let (file, files) =
            unsafe { (sys::bytes((*object).file), &mut *files.cast::<Vec<Vec<u8>>>()) };
        files.extend(is_driver(file).then(|| [file, b"\0"].concat()));
        0
    }
    let mut files: Vec<Vec<u8>> = Vec::new();
    // SAFETY: the names are C strings. The drivers are never closed, so their functions stay valid.
    let found = unsafe {
        sys::dl_iterate_phdr(add, (&raw mut files).cast());
        let drivers =
            files.iter().map(|file| sys::dlopen(file.as_ptr().cast(), sys::RTLD_LAZY_NOLOAD));
        let drivers: Vec<Handle> = drivers.filter(|driver| !driver.is_null()).collect();
        let scopes = [RTLD_NEXT].into_iter().chain(drivers);
        scopes.map(|scope| next_dlsym()(scope, symbol.as_ptr())).find(|found| !found.is_null())
    };
    // This clears the error of a failed lookup, which the program must not see.
    sys::dlerror();
    found.unwrap_or_default()
}

/// Declares a table of a driver's functions that the library itself calls.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*);)* } optional { $($optional:ident($($other:ty),*);)* }) => {
        #[allow(non_snake_case, reason = "they are the driver's names")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> i32,)*
            $(pub $optional: Option<unsafe extern "C" fn($($other),*) -> i32>,)*
        }

        impl $table {
            /// The error is the name of a function that the driver lacks.
            pub fn find() -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: functions!(@find $name($($argument),*)).ok_or(stringify!($name))?,)*
                    $($optional: functions!(@find $optional($($other),*)),)*
                })
            }
        }
    };
    (@find $name:ident($($argument:ty),*)) => {
        // SAFETY: the table gives the function's signature, and null is None.
        unsafe {
            core::mem::transmute::<Handle, Option<unsafe extern "C" fn($($argument),*) -> i32>>(
                $crate::symbols::find($crate::symbols::c_name(concat!(stringify!($name), "\0"))),
            )
        }
    };
}
pub(crate) use functions;

pub const fn c_name(terminated: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(name) => name,
        Err(_) => c"",
    }
}
