//! Finds a stream's lane, or gives it one.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::contexts::Context;
use super::driver::{STREAM_NON_BLOCKING, ask};
use super::events::Binding;
use super::lane::{Entered, Lane};
use super::{Cuda, Stream};
use crate::Watch;
use crate::sync::{Lock, Once};
use crate::sys::{self, Handle};

/// Streams with work outstanding at one time. An idle stream gives up its lane to another.
const MOST_LANES: usize = 512;

/// A stream's handle, and for a default stream what it is the default of.
type Key = [usize; 2];
const FREE: Key = [0; 2];

pub struct Lanes {
    keys: Box<[[AtomicUsize; 2]]>,
    places: Box<[Once<Box<Lane>>]>,
    count: AtomicUsize,
    assigning: Lock<()>,
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            keys: (0..MOST_LANES).map(|_| FREE.map(AtomicUsize::new)).collect(),
            places: (0..MOST_LANES).map(|_| Once::new()).collect(),
            count: AtomicUsize::new(0),
            assigning: Lock::new(()),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Lane> {
        self.places[..self.count.load(Acquire)].iter().filter_map(|lane| Some(&**lane.get()?))
    }

    /// Those that have this context's events.
    pub fn of(&self, context: &Context) -> Vec<&Lane> {
        let is_its =
            |lane: &&Lane| lane.watched.0.lock().as_ref().is_some_and(|it| it.id == context.id);
        self.all().filter(is_its).collect()
    }

    #[inline]
    fn key(&self, index: usize) -> Key {
        self.keys[index].each_ref().map(|word| word.load(Relaxed))
    }

    fn set_key(&self, index: usize, key: Key) {
        self.keys[index].iter().zip(key).for_each(|(word, value)| word.store(value, Relaxed));
    }

    #[inline]
    fn position(&self, key: Key) -> Option<usize> {
        (0..self.count.load(Acquire)).find(|&index| self.key(index) == key)
    }

    #[inline]
    fn enter_by(&self, key: Key) -> Option<Entered<'_>> {
        let index = self.position(key)?;
        let entered = self.places[index].get()?.enter();
        (self.key(index) == key).then_some(entered)
    }

    pub fn enter_known(&self, cuda: &Cuda, stream: Stream) -> Option<Entered<'_>> {
        self.enter_by(key_of(cuda, stream)?)
    }

    #[inline]
    pub fn enter(&self, watch: &'static Watch, cuda: &Cuda, stream: Stream) -> Option<Entered<'_>> {
        let key = key_of(cuda, stream)?;
        self.enter_by(key).or_else(|| {
            self.assign(watch, cuda, stream, key)?;
            self.enter_by(key)
        })
    }

    #[cold]
    fn assign(&self, watch: &'static Watch, cuda: &Cuda, stream: Stream, key: Key) -> Option<()> {
        let driver = &cuda.driver;
        // SAFETY: the program is about to launch on this stream.
        let (context, flags) = unsafe {
            let context = ask(|context| (driver.cuStreamGetCtx)(stream.0, context)).ok()?;
            (context, ask(|flags| (driver.cuStreamGetFlags)(stream.0, flags)).unwrap_or(0))
        };
        let context = cuda.context(watch, context, false).filter(|_| watch.start_watcher())?;
        context.streams.fetch_add((stream == Stream::PER_THREAD).into(), Relaxed);
        context.arm_trap(driver);
        let binding = Binding { stream, context, is_blocking: flags & STREAM_NON_BLOCKING == 0 };

        let _assigning = self.assigning.lock();
        if self.position(key).is_none() {
            let (index, mut entered) = self
                .idle(|key| key == FREE)
                .or_else(|| self.add())
                .or_else(|| self.idle(|_| true))?;
            entered.bind(watch, driver, binding);
            self.set_key(index, key);
        }
        Some(())
    }

    fn idle(&self, is_wanted: fn(Key) -> bool) -> Option<(usize, Entered<'_>)> {
        let mut wanted = self.all().enumerate().filter(|&(index, _)| is_wanted(self.key(index)));
        wanted.find_map(|(index, lane)| Some((index, lane.try_enter().filter(|_| lane.is_idle())?)))
    }

    fn add(&self) -> Option<(usize, Entered<'_>)> {
        let index = self.count.load(Relaxed);
        let (place, lane) = (self.places.get(index)?, Lane::new(index as u64 + 1)?);
        let entered = place.get_or_init(|| Box::new(lane)).enter();
        self.count.store(index + 1, Release);
        Some((index, entered))
    }

    /// The handle may be used again, for another stream. What was launched is still followed.
    pub fn forget(&self, stream: Handle) {
        let _assigning = self.assigning.lock();
        if let Some(index) = self.position([stream as usize, 0]) {
            self.set_key(index, FREE);
        }
    }

    pub fn abandon(&self, context: &Context) {
        let _assigning = self.assigning.lock();
        for lane in self.of(context) {
            let mut entered = lane.enter();
            self.set_key(lane.number as usize - 1, FREE);
            entered.abandon();
        }
    }
}

#[inline]
fn key_of(cuda: &Cuda, stream: Stream) -> Option<Key> {
    let owner = match stream {
        Stream::LEGACY => 1,
        Stream::PER_THREAD => own_stream(cuda),
        Stream(handle) => return Some([handle as usize, 0]),
    };
    // SAFETY: it only writes the handle.
    let context = ask(|context| unsafe { (cuda.driver.cuCtxGetCurrent)(context) }).ok()?;
    Some([context as usize, owner])
}

/// By its id where the driver gives one, as a new thread can get the handle of one that has ended.
#[cold]
fn own_stream(cuda: &Cuda) -> usize {
    // SAFETY: it only writes the id.
    let id =
        cuda.driver.cuStreamGetId.map(|call| ask(|id| unsafe { call(Stream::PER_THREAD.0, id) }));
    id.and_then(Result::ok).map_or_else(|| sys::pthread_self(), |id| id.wrapping_add(2))
}
