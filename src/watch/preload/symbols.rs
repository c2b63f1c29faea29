//! Finds the drivers' real functions, and hands out ours in their place.
//!
//! A program reaches a driver in three ways: by linking, through `dlsym`, and through
//! `cuGetProcAddress`. All three lead to the functions in `exports`.

use alloc::vec::Vec;
use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int};
use core::ptr::{self, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::exports::HOOKS;
use crate::sys::{self, Handle, RTLD_DEFAULT, RTLD_NEXT};

#[cfg(target_arch = "x86_64")]
const FIRST_GLIBC: &CStr = c"GLIBC_2.2.5";
#[cfg(target_arch = "aarch64")]
const FIRST_GLIBC: &CStr = c"GLIBC_2.17";

type Dlsym = unsafe extern "C" fn(Handle, *const c_char) -> Handle;

pub struct Hook {
    pub symbol: &'static CStr,
    /// The CUDA version from which `cuGetProcAddress` gives this variant.
    pub since: i32,
    pub ours: fn() -> Handle,
    pub real: AtomicPtr<core::ffi::c_void>,
}

impl Hook {
    /// Null if no driver that is loaded has it.
    #[inline]
    pub fn real(&self) -> Handle {
        let known = self.real.load(Relaxed);
        if known.is_null() { self.look_up() } else { known }
    }

    #[cold]
    fn look_up(&self) -> Handle {
        let found = find(self.symbol);
        self.real.store(found, Relaxed);
        found
    }
}

/// The `dlsym` that the program would have had. It allocates nothing, as allocators call it.
fn next_dlsym() -> Dlsym {
    static NEXT: AtomicPtr<core::ffi::c_void> = AtomicPtr::new(null_mut());
    // SAFETY: whatever is called `dlsym` has its signature, and glibc has that version of it.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            let libcs = sys::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), FIRST_GLIBC.as_ptr());
            let libcs = core::mem::transmute::<Handle, Dlsym>(libcs);
            NEXT.store(libcs(RTLD_NEXT, c"dlsym".as_ptr()), Relaxed);
        }
        core::mem::transmute::<Handle, Dlsym>(NEXT.load(Relaxed))
    }
}

/// Wheels bundle the OpenCL loader under names such as `libOpenCL-1a2b.so`.
fn is_driver(file: &[u8]) -> bool {
    let name = file.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"libcuda.so") || name.starts_with(b"libOpenCL")
}

/// Otherwise it may be another's wrapper, which would ask `dlsym` for the real one and get ours.
fn is_in_driver(function: Handle) -> bool {
    let mut owner = sys::DlInfo { file: ptr::null(), rest: [0; 3] };
    // SAFETY: any address may be asked about, and the file's name is used at once.
    unsafe { sys::dladdr(function, &raw mut owner) != 0 && is_driver(sys::bytes(owner.file)) }
}

/// A driver's function, even if the driver was loaded for one plug-in alone. Null if there is none.
pub fn find(symbol: &CStr) -> Handle {
    unsafe extern "C" fn note(object: *const sys::DlPhdrInfo, _: usize, files: Handle) -> c_int {
        // SAFETY: the loader passes a live object, and `find` its own vector.
        let (file, files) =
            unsafe { (sys::bytes((*object).file), &mut *files.cast::<Vec<Vec<u8>>>()) };
        files.extend(is_driver(file).then(|| [file, b"\0"].concat()));
        0
    }
    let mut files: Vec<Vec<u8>> = Vec::new();
    // SAFETY: the names are C strings. The drivers are never closed, so their functions stay valid.
    let found = unsafe {
        sys::dl_iterate_phdr(note, (&raw mut files).cast());
        let drivers =
            files.iter().map(|file| sys::dlopen(file.as_ptr().cast(), sys::RTLD_LAZY_NOLOAD));
        let drivers: Vec<Handle> = drivers.filter(|driver| !driver.is_null()).collect();
        let places = [RTLD_NEXT].into_iter().chain(drivers);
        places.map(|place| next_dlsym()(place, symbol.as_ptr())).find(|found| !found.is_null())
    };
    // Our misses are not the program's errors.
    sys::dlerror();
    found.unwrap_or_default()
}

/// Either the answer, or the function that is to give it.
#[repr(C)]
struct Choice {
    answer: Handle,
    pass_to: Option<Dlsym>,
}

unsafe extern "C" fn choose(object: Handle, name: *const c_char) -> Choice {
    let pass_on = Choice { answer: null_mut(), pass_to: Some(next_dlsym()) };
    // SAFETY: the program passes a C string.
    let wanted @ [b'c', b'u' | b'l', ..] = (unsafe { sys::bytes(name) }) else { return pass_on };
    let Some(hook) = HOOKS.iter().find(|hook| hook.symbol.to_bytes() == wanted) else {
        return pass_on;
    };
    if object == RTLD_NEXT {
        return pass_on;
    }
    // SAFETY: these are the program's own arguments.
    let answer = unsafe {
        let found = next_dlsym()(object, name);
        let is_ours = object == RTLD_DEFAULT || found == (hook.ours)();
        if is_ours && hook.real().is_null() {
            // Our export must not make a driver seem to be there. This fails, and says why.
            next_dlsym()(RTLD_NEXT, name)
        } else if is_in_driver(found) && is_in_driver(hook.real()) {
            (hook.ours)()
        } else {
            found
        }
    };
    Choice { answer, pass_to: None }
}

/// Other names go on by a jump, because `dlsym` looks at its return address to tell what
/// `RTLD_NEXT` and `RTLD_DEFAULT` mean.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(object: Handle, name: *const c_char) -> Handle {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "endbr64", "push rdi", "push rsi", "sub rsp, 8", "call {choose}", "add rsp, 8", "pop rsi",
        "pop rdi", "test rdx, rdx", "jz 2f", "jmp rdx", "2:", "ret",
        choose = sym choose,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, -32]!", "stp x0, x1, [sp, 16]", "bl {choose}", "mov x16, x1",
        "cbz x16, 2f", "ldp x0, x1, [sp, 16]", "ldp x29, x30, [sp], 32", "br x16", "2:",
        "ldp x29, x30, [sp], 32", "ret",
        choose = sym choose,
    );
}

pub enum Substitute {
    Ours(Handle),
    NotOfInterest,
    /// A variant from a CUDA that is newer than this library, or one behind another wrapper.
    Unknown,
}

/// What `cuGetProcAddress` should give for `name`, where the driver gave `real`.
pub fn substitute(name: &[u8], version: i32, per_thread: bool, real: Handle) -> Substitute {
    const NEWEST_KNOWN: i32 = 13_000;
    let variants = || {
        HOOKS.iter().filter_map(|hook| {
            let suffix = hook.symbol.to_bytes().strip_prefix(name)?;
            let is_per_thread = suffix.ends_with(b"_ptsz") || suffix.ends_with(b"_ptds");
            matches!(suffix, [] | [b'_', ..]).then_some((hook, is_per_thread))
        })
    };
    let per_thread = per_thread && variants().any(|(_, is_per_thread)| is_per_thread);
    let fitting = variants().filter(|&(hook, kind)| kind == per_thread && hook.since <= version);
    match fitting.map(|(hook, _)| hook).max_by_key(|hook| hook.since) {
        None => Substitute::NotOfInterest,
        Some(hook)
            if (hook.real() == real || version <= NEWEST_KNOWN) && is_in_driver(hook.real()) =>
        {
            Substitute::Ours((hook.ours)())
        }
        Some(_) => Substitute::Unknown,
    }
}

/// Declares a table of a driver's functions that the library calls by itself.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*);)* } optional { $($maybe:ident($($other:ty),*);)* }) => {
        #[allow(non_snake_case, reason = "they are the driver's names")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> i32,)*
            $(pub $maybe: Option<unsafe extern "C" fn($($other),*) -> i32>,)*
        }

        impl $table {
            /// The error is the name of one that the driver lacks.
            pub fn find() -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: functions!(@find $name($($argument),*)).ok_or(stringify!($name))?,)*
                    $($maybe: functions!(@find $maybe($($other),*)),)*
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
