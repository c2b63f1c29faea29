//! A worker's main loop. It starts no threads, so that stress counts only the driver's.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Reply, Request};
use crate::model::{Bytes, Target};
use crate::os::child;
use crate::runner::RunError;
use crate::runner::backend::{self, Backend, cuda, opencl};
use crate::runner::watchdog::Watchdog;
use crate::runner::workload::{self, Prepared};
use crate::wire::lines;

/// OpenCL devices may refuse one buffer of over a quarter of their memory.
const MAX_ALLOCATION: u64 = Bytes::mib(256).0;

struct State {
    parent: File,
    prepared: Option<(Prepared, Option<Duration>)>,
    contexts: VecDeque<Box<dyn Backend>>,
}

pub fn serve() -> io::Result<()> {
    let parent = child::init()?;
    let mut state = State { parent, prepared: None, contexts: VecDeque::new() };
    while let Some(request) = lines::read(&mut io::stdin().lock())? {
        let reply = state.handle(request).unwrap_or_else(Reply::Error);
        child::flush_c_output();
        lines::write(&mut state.parent, &reply)?;
    }
    Ok(())
}

/// During a trial the parent sends nothing but `Abort`, so there is no need to read it yet.
fn has_request() -> bool {
    let no_wait = Timespec::default();
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&no_wait)) == Ok(1)
}

impl State {
    fn handle(&mut self, request: Request) -> Result<Reply, RunError> {
        match request {
            Request::ListCuda => return cuda::devices().map(Reply::Cuda),
            Request::ListOpenCl => return opencl::devices().map(Reply::OpenCl),
            Request::RunTrial => return self.run_trial(),
            Request::CreateContext(target, memory) => return self.create_context(&target, memory),
            Request::Prepare(spec, target) => {
                let deadline = spec.deadline().filter(|_| spec.kernel.honours_abort_flag());
                self.prepared = Some((workload::prepare(&spec, &target)?, deadline));
            }
            Request::DestroyOldestContext => drop(self.contexts.pop_front()),
            Request::Abort => {}
        }
        Ok(Reply::Done)
    }

    fn run_trial(&mut self) -> Result<Reply, RunError> {
        let (Prepared { backend, workload }, deadline) =
            self.prepared.as_mut().expect("the parent prepares a trial before it runs one");
        let mut watchdog = Watchdog {
            deadline: *deadline,
            is_aborted: &has_request,
            on_milestone: &mut |milestone| {
                lines::write(&mut self.parent, &Reply::Milestone(milestone)).ok();
            },
        };
        let trial = watchdog.trial(&mut **backend, &mut **workload)?;
        Ok(Reply::Trial(trial, workload.summary()))
    }

    fn create_context(&mut self, target: &Target, memory: Bytes) -> Result<Reply, RunError> {
        let started = Instant::now();
        let mut context = backend::open(target)?;
        let creation = started.elapsed();
        workload::smoke_test(&mut *context)?;
        for offset in (0..memory.0).step_by(MAX_ALLOCATION as usize) {
            context.allocate((memory.0 - offset).min(MAX_ALLOCATION) as usize)?;
        }
        self.contexts.push_back(context);
        Ok(Reply::Created(creation))
    }
}
