//! Reads that may never return, done on other threads so that the rest go on.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A stuck thread can't be ended, so their number is what has to be bounded.
const MOST_THREADS: usize = 16;
const MOST_OUTSTANDING: usize = 4096;
/// With no answer for this long, the errand in hand is taken to be stuck.
const PATIENCE: Duration = Duration::from_millis(100);

type Errand<K, T> = (K, Box<dyn FnOnce() -> T + Send>);

/// At most one errand is out for each key.
pub struct Errands<K, T> {
    queue: Sender<Errand<K, T>>,
    shared: Arc<Shared<K, T>>,
    answers: Receiver<(K, T)>,
    outstanding: HashSet<K>,
    awaited: HashSet<K>,
    threads: usize,
}

struct Shared<K, T> {
    queue: Mutex<Receiver<Errand<K, T>>>,
    queued: AtomicUsize,
    answers: Sender<(K, T)>,
}

impl<K, T> Default for Errands<K, T> {
    fn default() -> Self {
        let (queue, queue_end) = channel();
        let (answer_end, answers) = channel();
        let shared = Shared { queue: Mutex::new(queue_end), queued: 0.into(), answers: answer_end };
        Self {
            queue,
            shared: Arc::new(shared),
            answers,
            outstanding: HashSet::new(),
            awaited: HashSet::new(),
            threads: 0,
        }
    }
}

impl<K: Copy + Eq + Hash + Send + 'static, T: Send + 'static> Errands<K, T> {
    pub fn start(&mut self, key: K, errand: impl FnOnce() -> T + Send + 'static) {
        if self.outstanding.len() >= MOST_OUTSTANDING || !self.outstanding.insert(key) {
            return;
        }
        if self.threads == 0 {
            self.add_thread();
        }
        self.awaited.insert(key);
        self.shared.queued.fetch_add(1, Ordering::Relaxed);
        self.queue.send((key, Box::new(errand))).expect("the queue's other end is in `shared`");
    }

    pub fn is_out(&self, key: K) -> bool {
        self.outstanding.contains(&key)
    }

    /// Waits for the errands started since the last call, except stuck ones, whose answers come
    /// with a later call.
    pub fn gather(&mut self) -> Vec<(K, T)> {
        let mut answers = Vec::new();
        loop {
            let patience = if self.awaited.is_empty() { Duration::ZERO } else { PATIENCE };
            if let Ok((key, answer)) = self.answers.recv_timeout(patience) {
                self.outstanding.remove(&key);
                self.awaited.remove(&key);
                answers.push((key, answer));
            } else if self.shared.queued.load(Ordering::Relaxed) == 0 || !self.add_thread() {
                self.awaited.clear();
                return answers;
            }
        }
    }

    fn add_thread(&mut self) -> bool {
        let shared = Arc::clone(&self.shared);
        let work = move || {
            let next = || shared.queue.lock().ok()?.recv().ok();
            while let Some((key, errand)) = next() {
                shared.queued.fetch_sub(1, Ordering::Relaxed);
                if shared.answers.send((key, errand())).is_err() {
                    return;
                }
            }
        };
        let added = self.threads < MOST_THREADS
            && std::thread::Builder::new().name("errand".into()).spawn(work).is_ok();
        self.threads += usize::from(added);
        added
    }
}
