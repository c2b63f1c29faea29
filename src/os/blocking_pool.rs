//! Reads that may never return, done on other threads so that the rest go on.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A stuck thread can't be ended, so their number is what has to be bounded.
const MAX_THREADS: usize = 16;
/// More than a node has processes.
const MAX_OUTSTANDING: usize = 1 << 17;
/// With no answer for this long, the errand in hand is taken to be stuck.
const TIMEOUT: Duration = Duration::from_millis(100);

type Errand<K, T> = (K, Box<dyn FnOnce() -> T + Send>);

/// At most one errand is out for each key. They are done in batches, at the cost of one waking of
/// each side however many there are.
pub struct BlockingPool<K, T> {
    shared: Arc<Shared<K, T>>,
    unsent: Vec<Errand<K, T>>,
    outstanding: HashSet<K>,
    threads: usize,
}

struct Shared<K, T> {
    desk: Mutex<Desk<K, T>>,
    has_work: Condvar,
    is_done: Condvar,
}

struct Desk<K, T> {
    queue: VecDeque<Errand<K, T>>,
    answers: Vec<(K, T)>,
    /// The latest batch's number, and how many of its errands are being done.
    batch: u64,
    in_hand: usize,
    is_closed: bool,
}

impl<K, T> Shared<K, T> {
    fn desk(&self) -> MutexGuard<'_, Desk<K, T>> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut desk = self.desk();
        while !desk.is_closed {
            let Some((key, errand)) = desk.queue.pop_front() else {
                desk = self.has_work.wait(desk).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let batch = desk.batch;
            desk.in_hand += 1;
            drop(desk);
            let answer = errand();
            desk = self.desk();
            desk.answers.push((key, answer));
            desk.in_hand -= usize::from(batch == desk.batch);
            if desk.in_hand == 0 && desk.queue.is_empty() {
                self.is_done.notify_one();
            }
        }
    }
}

impl<K, T> Default for BlockingPool<K, T> {
    fn default() -> Self {
        let desk = Desk {
            queue: VecDeque::new(),
            answers: Vec::new(),
            batch: 0,
            in_hand: 0,
            is_closed: false,
        };
        let shared =
            Shared { desk: Mutex::new(desk), has_work: Condvar::new(), is_done: Condvar::new() };
        Self {
            shared: Arc::new(shared),
            unsent: Vec::new(),
            outstanding: HashSet::new(),
            threads: 0,
        }
    }
}

impl<K, T> Drop for BlockingPool<K, T> {
    fn drop(&mut self) {
        self.shared.desk().is_closed = true;
        self.shared.has_work.notify_all();
    }
}

impl<K: Copy + Eq + Hash + Send + 'static, T: Send + 'static> BlockingPool<K, T> {
    /// It begins at the next `gather`.
    pub fn start(&mut self, key: K, errand: impl FnOnce() -> T + Send + 'static) {
        if self.outstanding.len() < MAX_OUTSTANDING && self.outstanding.insert(key) {
            self.unsent.push((key, Box::new(errand)));
        }
    }

    pub fn is_out(&self, key: K) -> bool {
        self.outstanding.contains(&key)
    }

    /// Waits for the errands started since the last call, except stuck ones, whose answers come
    /// with a later call.
    pub fn gather(&mut self) -> Vec<(K, T)> {
        self.gather_patiently(TIMEOUT)
    }

    /// The longer patience is spent only once, however many are stuck.
    pub fn gather_patiently(&mut self, mut patience: Duration) -> Vec<(K, T)> {
        let shared = Arc::clone(&self.shared);
        let mut desk = shared.desk();
        if !self.unsent.is_empty() {
            desk.queue.extend(self.unsent.drain(..));
            (desk.batch, desk.in_hand) = (desk.batch + 1, 0);
            shared.has_work.notify_all();
            let mut goes_on = self.threads > 0 || self.add_thread();
            while goes_on {
                let (answered, is_busy) = (desk.answers.len(), |it: &mut Desk<K, T>| {
                    it.in_hand > 0 || !it.queue.is_empty()
                });
                let waited = shared.is_done.wait_timeout_while(desk, patience, is_busy);
                desk = waited.unwrap_or_else(PoisonError::into_inner).0;
                if desk.answers.len() == answered {
                    patience = TIMEOUT;
                }
                goes_on = is_busy(&mut desk)
                    && (desk.answers.len() > answered
                        || (!desk.queue.is_empty() && self.add_thread()));
            }
        }
        let answers = std::mem::take(&mut desk.answers);
        for (key, _) in &answers {
            self.outstanding.remove(key);
        }
        answers
    }

    fn add_thread(&mut self) -> bool {
        let shared = Arc::clone(&self.shared);
        let added = self.threads < MAX_THREADS
            && std::thread::Builder::new()
                .name("errand".into())
                .spawn(move || shared.work())
                .is_ok();
        self.threads += usize::from(added);
        added
    }
}
