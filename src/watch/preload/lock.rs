//! Locks, as there is no standard library here.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

/// Unlike libc's it is released by a plain store, which matters at every launch. The price is that
/// a thread that has to wait polls.
pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the lock, and drivers' handles work on any thread.
unsafe impl<T> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.is_held.swap(true, Ordering::Acquire) {
            wait_for(&self.is_held);
        }
        Guard(self)
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (!self.is_held.swap(true, Ordering::Acquire)).then(|| Guard(self))
    }
}

#[cold]
fn wait_for(is_held: &AtomicBool) {
    // A few launches' time. A longer wait is for the GPU.
    const SPINS: u32 = 1000;
    let mut tries = 0u32;
    while is_held.load(Ordering::Relaxed) || is_held.swap(true, Ordering::Acquire) {
        tries = tries.saturating_add(1);
        match tries.checked_sub(SPINS) {
            None => core::hint::spin_loop(),
            Some(naps) => _ = sys::usleep(naps.min(1000)),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Ordering::Release);
    }
}

/// A value that the first caller makes.
pub struct Once<T> {
    is_made: AtomicBool,
    making: Lock<()>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the value is written once, before `is_made`, and only read after.
unsafe impl<T> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self {
            is_made: AtomicBool::new(false),
            making: Lock::new(()),
            value: UnsafeCell::new(None),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: nothing writes it once it is made.
        self.is_made.load(Ordering::Acquire).then(|| unsafe { &*self.value.get() })?.as_ref()
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let _making = self.making.lock();
        self.get().unwrap_or_else(|| {
            // SAFETY: nobody reads it before `is_made`, and the lock keeps other writers out.
            let made = unsafe { &mut *self.value.get() }.insert(make());
            self.is_made.store(true, Ordering::Release);
            made
        })
    }
}

/// Wakes one thread. A ring with nobody waiting is kept for the next.
pub struct Bell(UnsafeCell<[u64; 4]>);

impl Bell {
    pub fn new() -> Self {
        let mut semaphore = [0; 4];
        // SAFETY: that is as large as `sem_t`, which may move until it is first used.
        unsafe { sys::sem_init(&raw mut semaphore, 0, 0) };
        Self(UnsafeCell::new(semaphore))
    }

    pub fn ring(&self) {
        // SAFETY: it was set up by `new`.
        unsafe { sys::sem_post(self.0.get()) };
    }

    pub fn wait(&self) {
        // SAFETY: it was set up by `new`.
        unsafe { sys::sem_wait(self.0.get()) };
    }
}

/// On cache lines of its own, so that the watcher's writes cost a launch nothing.
#[repr(align(128))]
pub struct Apart<T>(pub T);
