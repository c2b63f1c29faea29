//! The parent's handle to a worker process.

use std::io::{self, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use super::{ROLE, Reply, Request};
use crate::model::{Fault, GpuId, Pid, Text};
use crate::os::child;
use crate::runner::RunError;
use crate::wire::lines;
use crate::words::{ending, joined};

/// How often a wait for a reply checks whether it should give up.
const POLL: Duration = Duration::from_millis(2);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_OUTPUT: u64 = 16 << 10;

/// Dropping it kills the process.
pub struct Worker {
    /// None only while dropping.
    child: Option<Child>,
    replies: Receiver<Reply>,
    output: Receiver<Vec<u8>>,
}

impl Worker {
    pub fn spawn_fault(error: &io::Error) -> Fault {
        Fault::Crash(format!("could not be started: {error}").into())
    }

    /// The worker must stay on the calling thread, because it is killed when that thread ends.
    pub fn start(visible: Option<&[GpuId]>) -> io::Result<Self> {
        let mut command = child::command(ROLE);
        if let Some(gpus) = visible {
            command.env("CUDA_VISIBLE_DEVICES", joined(gpus, ","));
        }
        Self::spawn(command)
    }

    /// Starts a worker that sees CUDA's default devices, in the default order.
    pub fn start_unrestricted() -> io::Result<Self> {
        let mut command = child::command(ROLE);
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        Self::spawn(command)
    }

    fn spawn(mut command: Command) -> io::Result<Self> {
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
        let ((reply_sender, replies), (output_sender, output)) = (channel(), channel());
        let worker = Self { child: Some(child), replies, output };

        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(stdout);
            while let Ok(Some(reply)) = lines::read(&mut lines) {
                reply_sender.send(reply).ok();
            }
        })?;
        thread::Builder::new().spawn(move || {
            let (mut stderr, mut kept) = (stderr.take(MAX_OUTPUT), Vec::new());
            stderr.read_to_end(&mut kept).ok();
            output_sender.send(kept).ok();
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

    /// Errors are ignored, because `receive` notices a dead worker.
    pub fn send(&mut self, request: &Request) {
        if let Some(input) = &mut self.child().stdin {
            lines::write(input, request).ok();
        }
    }

    /// Waits briefly for a reply, and not past `deadline`. The error says how the worker died.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Reply>, Fault> {
        let left = deadline.map_or(POLL, |at| at.saturating_duration_since(Instant::now()));
        match self.replies.recv_timeout(left.min(POLL)) {
            Ok(reply) => Ok(Some(reply)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.crash_fault()),
        }
    }

    /// Sends a request and waits for its reply. Returns None if the caller gave up first.
    pub fn call(
        &mut self,
        request: &Request,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Option<Reply>, RunError> {
        self.send(request);
        while !give_up() {
            match self.receive(None)? {
                Some(Reply::Error(error)) => return Err(error),
                Some(reply) => return Ok(Some(reply)),
                None => {}
            }
        }
        Ok(None)
    }

    /// Makes the worker exit normally.
    pub fn close_stdin(&mut self) {
        self.child().stdin = None;
    }

    pub fn kill(&mut self) {
        self.child().kill().ok();
    }

    /// Returns None if the worker is still alive at the deadline.
    pub fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.child().try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// Returns the start of what the worker printed, which is available once it has ended.
    pub fn output(&self) -> Vec<Text> {
        let bytes = self.output.recv_timeout(Duration::from_millis(100)).unwrap_or_default();
        Text::lines_of(&String::from_utf8_lossy(&bytes))
    }

    fn crash_fault(&mut self) -> Fault {
        let status = self.wait_until(Instant::now() + EXIT_TIMEOUT);
        let how = status.map_or("stopped answering".to_owned(), ending);
        let output = self.output();
        let last_line = output.iter().rfind(|line| !line.is_empty() && !line.starts_with("note: "));
        Fault::Crash(last_line.map_or(how.clone(), |line| format!("{how}, saying: {line}")).into())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        // The driver may keep a killed worker alive, so a background thread reaps it.
        if let Some(mut child) = self.child.take()
            && matches!(child.try_wait(), Ok(None))
        {
            thread::Builder::new().spawn(move || child.wait()).ok();
        }
    }
}
