//! The collector: the child process that reads the machine and acts on it.
//!
//! It reads `Settings` and then `Request`s on standard input, and writes records. A thread that is
//! stuck in a driver can't be ended, but this whole process can be abandoned.

mod commands;
mod jobs;
mod listings;
mod outbox;
mod sampler;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::codec::{self, Greeting};
use super::{Settings, peers};
use crate::model::{Happening, JobId, Pid, Request};
use crate::runner::{Observation, Station, offspring};
use crate::sources::clock;
use jobs::Jobs;
use listings::Listings;
use outbox::Outbox;
use sampler::Sampler;

/// The hidden subcommand.
pub const ROLE: &str = "collector";

struct Collector {
    outbox: Outbox,
    sampler: Sampler,
    jobs: Jobs,
    listings: Listings,
}

pub fn serve() -> io::Result<()> {
    let mut output = offspring::settle_in()?;
    let Some(settings) = codec::read::<Settings>(&mut io::stdin().lock())? else { return Ok(()) };
    let (outbox, unsent) = Outbox::new();
    let collector = Collector {
        outbox,
        sampler: Sampler::new(&settings),
        jobs: Jobs::default(),
        listings: Listings::default(),
    };
    let collector: &'static Collector = Box::leak(Box::new(collector));

    collector.spawn("sampler", move || collector.sampler.run(collector))?;
    collector.spawn("requests", move || {
        while let Ok(Some(request)) = codec::read(&mut io::stdin().lock()) {
            match request {
                Request::Command(command) => commands::dispatch(collector, *command),
                Request::Show(focus) => collector.sampler.set_focus(focus),
                Request::FindDevices => collector.listings.find_all(collector),
            }
        }
        leave(0);
    })?;
    codec::write(&mut output, &Greeting::CURRENT)?;
    collector.outbox.deliver(&unsent, &mut output).ok();
    leave(0)
}

/// Workers die with this process, and the driver ends its kernels.
fn leave(status: i32) -> ! {
    peers::withdraw();
    offspring::exit_at_once(status)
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
                self.announce(Happening::Notice(format!("The collector failed: {text}").into()));
                std::thread::sleep(Duration::from_millis(100));
                leave(101);
            }
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
    }
}

impl Station for Collector {
    fn announce(&self, what: Happening) {
        let at = clock::now();
        if let Happening::Launch(id, news) = &what {
            self.jobs.follow(*id, news, at);
        }
        self.outbox.post_event(at, what);
    }

    fn claim(&self, job: JobId, processes: Vec<Pid>) {
        self.jobs.claim(job, processes);
    }

    fn observe(&self, max_age: Duration) -> Arc<Observation> {
        self.sampler.observe(self, max_age)
    }
}
