//! A worker as its parent sees it.

use std::io::{self, BufReader, Read};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use super::{Order, ROLE, Reply};
use crate::model::{Fault, GpuId, Pid, Text};
use crate::os::child;
use crate::runner::RunError;
use crate::wire::lines;
use crate::words::{ending, joined};

/// How often a wait for a reply looks up to see whether it should go on.
const GLANCE: Duration = Duration::from_millis(2);
const LAST_WORDS: Duration = Duration::from_secs(2);
const MAX_OUTPUT: u64 = 16 << 10;

pub enum Heard {
    Reply(Reply),
    Nothing,
    Died(Fault),
}

/// Dropping it kills the process.
pub struct Worker {
    /// None only while dropping.
    child: Option<Child>,
    replies: Receiver<Reply>,
    output: Receiver<Vec<u8>>,
}

impl Worker {
    pub fn unstarted(error: &io::Error) -> Fault {
        Fault::Crash(format!("could not be started: {error}").into())
    }

    /// It must stay on the calling thread, whose end kills it.
    pub fn start(visible: Option<&[GpuId]>) -> io::Result<Self> {
        let mut command = child::command(ROLE);
        if let Some(gpus) = visible {
            command.env("CUDA_VISIBLE_DEVICES", joined(gpus, ","));
        }
        Self::of(command)
    }

    /// With CUDA's devices as a program finds them that is given no variable.
    pub fn start_unrestricted() -> io::Result<Self> {
        let mut command = child::command(ROLE);
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        Self::of(command)
    }

    fn of(mut command: std::process::Command) -> io::Result<Self> {
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
        let ((reply_end, replies), (output_end, output)) = (channel(), channel());
        let worker = Self { child: Some(child), replies, output };

        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(stdout);
            while let Ok(Some(reply)) = lines::read(&mut lines) {
                reply_end.send(reply).ok();
            }
        })?;
        thread::Builder::new().spawn(move || {
            let (mut stderr, mut kept) = (stderr.take(MAX_OUTPUT), Vec::new());
            stderr.read_to_end(&mut kept).ok();
            output_end.send(kept).ok();
            io::copy(&mut stderr.into_inner(), &mut io::sink()).ok();
        })?;
        Ok(worker)
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("it is taken only by `drop`")
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.as_ref().map_or(0, Child::id))
    }

    /// A worker that has died is noticed by `listen`.
    pub fn tell(&mut self, order: &Order) {
        if let Some(input) = &mut self.child().stdin {
            lines::write(input, order).ok();
        }
    }

    /// Waits for a moment, or until `deadline` if that is sooner.
    pub fn listen(&mut self, deadline: Option<Instant>) -> Heard {
        let left = deadline.map_or(GLANCE, |at| at.saturating_duration_since(Instant::now()));
        match self.replies.recv_timeout(left.min(GLANCE)) {
            Ok(reply) => Heard::Reply(reply),
            Err(RecvTimeoutError::Timeout) => Heard::Nothing,
            Err(RecvTimeoutError::Disconnected) => Heard::Died(self.cause_of_death()),
        }
    }

    /// Gives an order and waits for its reply. None if the caller gave up first.
    pub fn ask(
        &mut self,
        order: &Order,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Option<Reply>, RunError> {
        self.tell(order);
        while !give_up() {
            match self.listen(None) {
                Heard::Reply(Reply::Error(error)) => return Err(error),
                Heard::Reply(reply) => return Ok(Some(reply)),
                Heard::Died(fault) => return Err(fault.into()),
                Heard::Nothing => {}
            }
        }
        Ok(None)
    }

    /// Lets it end by itself, as a program does.
    pub fn dismiss(&mut self) {
        self.child().stdin = None;
    }

    pub fn kill(&mut self) {
        self.child().kill().ok();
    }

    /// None if it is still there at the deadline.
    pub fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.child().try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// The first of what it printed. It comes once the worker has ended.
    pub fn printed(&self) -> Vec<Text> {
        let bytes = self.output.recv_timeout(Duration::from_millis(100)).unwrap_or_default();
        Text::lines_of(&String::from_utf8_lossy(&bytes))
    }

    fn cause_of_death(&mut self) -> Fault {
        let status = self.wait_until(Instant::now() + LAST_WORDS);
        let how = status.map_or("stopped answering".to_owned(), ending);
        let printed = self.printed();
        let said = printed.iter().rfind(|line| !line.is_empty() && !line.starts_with("note: "));
        Fault::Crash(said.map_or(how.clone(), |line| format!("{how}, saying: {line}")).into())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        // The driver may not let it die, so nothing that matters waits for that.
        if let Some(mut child) = self.child.take()
            && matches!(child.try_wait(), Ok(None))
        {
            thread::Builder::new().spawn(move || child.wait()).ok();
        }
    }
}
