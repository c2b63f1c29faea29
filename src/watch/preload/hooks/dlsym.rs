//! Wraps `dlsym`, so that a program that looks up a driver's function gets its hook.

use core::arch::naked_asm;
use core::ffi::c_char;
use core::ptr::null_mut;

use super::exports::HOOKS;
use crate::symbols::{Dlsym, is_in_driver, next_dlsym};
use crate::sys::{self, Handle, RTLD_DEFAULT, RTLD_NEXT};

/// Holds either the symbol's address, or the `dlsym` to forward the call to.
#[repr(C)]
struct Resolution {
    address: Handle,
    forward_to: Option<Dlsym>,
}

unsafe extern "C" fn resolve(object: Handle, name: *const c_char) -> Resolution {
    let forward = Resolution { address: null_mut(), forward_to: Some(next_dlsym()) };
    // SAFETY: the program passes a C string.
    let wanted @ [b'c', b'u' | b'l', ..] = (unsafe { sys::bytes(name) }) else { return forward };
    let Some(hook) = HOOKS.iter().find(|hook| hook.symbol.to_bytes() == wanted) else {
        return forward;
    };
    if object == RTLD_NEXT {
        return forward;
    }
    // SAFETY: these are the program's own arguments.
    let address = unsafe {
        let found = next_dlsym()(object, name);
        let is_wrapper = object == RTLD_DEFAULT || found == (hook.wrapper)();
        if is_wrapper && hook.real().is_null() {
            // The export must not make a driver seem loaded. This call fails and sets `dlerror`.
            next_dlsym()(RTLD_NEXT, name)
        } else if is_in_driver(found) && is_in_driver(hook.real()) {
            (hook.wrapper)()
        } else {
            found
        }
    };
    Resolution { address, forward_to: None }
}

/// Other names are forwarded by a jump, because `dlsym` uses its return address to tell what
/// `RTLD_NEXT` and `RTLD_DEFAULT` mean.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(object: Handle, name: *const c_char) -> Handle {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "endbr64", "push rdi", "push rsi", "sub rsp, 8", "call {resolve}", "add rsp, 8", "pop rsi",
        "pop rdi", "test rdx, rdx", "jz 2f", "jmp rdx", "2:", "ret",
        resolve = sym resolve,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, -32]!", "stp x0, x1, [sp, 16]", "bl {resolve}", "mov x16, x1",
        "cbz x16, 2f", "ldp x0, x1, [sp, 16]", "ldp x29, x30, [sp], 32", "br x16", "2:",
        "ldp x29, x30, [sp], 32", "ret",
        resolve = sym resolve,
    );
}
