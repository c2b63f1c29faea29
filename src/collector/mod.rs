//! The collector: the child process that reads the machine and acts on it.
//!
//! It reads an `Opening` and then `Request`s on standard input, and writes records. A thread that is
//! stuck in a driver can't be ended, but this whole process can be abandoned.

mod commands;
mod device_lists;
mod operations;
mod sampler;
mod send_queue;

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::model::{EventKind, OperationId, Outcome, Pid, Record, Request};
use crate::os::{Root, child, clock};
use crate::peers;
use crate::runner::{CollectorHandle, Observation};
use crate::sources::Node;
use crate::wire::link::{self, Greeting, Opening};
use crate::wire::{delta, lines};
use device_lists::DeviceLists;
use operations::Operations;
use sampler::Sampler;
use send_queue::SendQueue;

/// The first argument of its process.
pub const ROLE: &str = "collector";
pub const TOO_OLD: &str =
    "Nothing was done: the gpudog on that node is too old for it. Upgrade it there.";
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// sshd may take hours to notice that a link has gone, and workers must not outlive it.
const MAX_SILENCE: Duration = Duration::from_secs(12);

struct Collector {
    send_queue: SendQueue,
    sampler: Sampler,
    operations: Operations,
    device_lists: DeviceLists,
}

pub fn serve() -> io::Result<()> {
    let mut output = child::init()?;
    // First, so that a front end of another version can say so.
    lines::write(&mut output, &Greeting::CURRENT)?;
    // The driver takes longest, so it does not wait for the settings.
    let node = Node::open(Root::configured());
    let Some(Opening { settings, is_remote, revision }) = lines::read(&mut io::stdin().lock())?
    else {
        return Ok(());
    };
    let (send_queue, unsent) = SendQueue::new();
    let collector = Collector {
        send_queue,
        sampler: Sampler::new(node, &settings),
        operations: Operations::default(),
        device_lists: DeviceLists::default(),
    };
    let collector: &'static Collector = Box::leak(Box::new(collector));

    collector.spawn("sampler", move || collector.sampler.run(collector))?;
    let (pulse, pulses) = mpsc::channel();
    if is_remote {
        collector.spawn("link", move || {
            while pulses.recv_timeout(MAX_SILENCE).is_ok() {}
            leave(0);
        })?;
    } else {
        drop(pulses);
    }
    collector.spawn("requests", move || {
        while let Ok(Some(line)) = lines::read(&mut io::stdin().lock()) {
            pulse.send(()).ok();
            match link::understand(&line) {
                Ok(Request::Command(command)) => commands::dispatch(collector, *command),
                Ok(Request::Show(focus)) => collector.sampler.set_focus(focus),
                Ok(Request::FindDevices) => collector.device_lists.find_all(collector),
                Ok(Request::Heartbeat) | Err(None) => {}
                Err(Some(id)) => {
                    collector.announce(EventKind::Outcome(id, Outcome::refused(TOO_OLD)));
                }
            }
        }
        leave(0);
    })?;
    let mut encoder = is_remote.then(delta::Encoder::default);
    let write = |record: Record| match (link::downgrade(record, revision), &mut encoder) {
        (Some(record), Some(encoder)) => output.write_all(&encoder.encode(&record)?),
        (Some(record), None) => lines::write(&mut output, &record),
        (None, _) => Ok(()),
    };
    collector.send_queue.deliver(&unsent, write).ok();
    leave(0)
}

/// Workers die with this process, and the driver ends its kernels.
fn leave(status: i32) -> ! {
    peers::withdraw();
    child::exit_now(status)
}

/// A panic ends the process, so no thread lives to see a poisoned lock's contents for long.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Collector {
    /// A thread that panicked would leave a job unwatched, so it takes the process with it.
    fn spawn(&'static self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let guarded = move || {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                self.announce(EventKind::Notice(format!("The collector failed: {text}").into()));
                std::thread::sleep(Duration::from_millis(100));
                leave(101);
            }
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
    }
}

impl CollectorHandle for Collector {
    fn announce(&self, kind: EventKind) {
        let at = clock::now();
        if let EventKind::Launch(id, news) = &kind {
            self.operations.follow(*id, news, at);
        }
        self.send_queue.post_event(at, kind);
    }

    fn claim(&self, operation: OperationId, processes: Vec<Pid>) {
        self.operations.claim(operation, processes);
    }

    fn observe(&self, max_age: Duration) -> Arc<Observation> {
        self.sampler.observe(self, max_age)
    }
}
