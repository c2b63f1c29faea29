//! Every way in which a test waits. Each has a deadline, and says what it waited for when it fails.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

/// For a condition. It is shorter than the kernels of 50 s that tests expect gpudog to stop.
pub const DEADLINE: Duration = Duration::from_secs(40);
/// For a program's output, which may follow a compilation or the import of a framework.
pub const OUTPUT_DEADLINE: Duration = Duration::from_mins(3);

/// Calls `probe` until it returns something. Returns `None` at the deadline.
pub fn try_wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let (deadline, mut pause) = (Instant::now() + DEADLINE, Duration::from_millis(1));
    loop {
        let found = probe();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(15));
    }
}

/// Calls `probe` until it returns something. Panics with `describe` at the deadline.
#[track_caller]
pub fn wait_for<T>(probe: impl FnMut() -> Option<T>, describe: impl Fn() -> String) -> T {
    let Some(found) = try_wait_for(probe) else { panic!("timed out waiting for {}", describe()) };
    found
}

#[track_caller]
pub fn join<T>(thread: JoinHandle<T>, name: &str) -> T {
    wait_for(|| thread.is_finished().then_some(()), || format!("{name} to end"));
    thread.join().unwrap()
}

/// A pipe or socket whose reads fail after `deadline`, even if data keeps coming.
struct TimedReader {
    source: File,
    deadline: Instant,
}

impl Read for TimedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(left).unwrap();
        let mut sources = [PollFd::new(&self.source, PollFlags::IN)];
        if left.is_zero() || poll(&mut sources, Some(&timeout))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.source.read(buffer)
    }
}

/// The text from a pipe or socket.
pub struct Lines {
    reader: BufReader<TimedReader>,
    /// What it is, for the message of a failure.
    name: String,
    timeout: Duration,
}

impl Lines {
    pub fn new(source: impl Into<OwnedFd>, name: String) -> Self {
        let source = TimedReader { source: source.into().into(), deadline: Instant::now() };
        Self { reader: BufReader::new(source), name, timeout: OUTPUT_DEADLINE }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    #[track_caller]
    pub fn next_line(&mut self) -> String {
        self.first_line(self.timeout, "a line", |_| true)
    }

    #[track_caller]
    pub fn line_with(&mut self, text: &str) -> String {
        self.first_line(self.timeout, &format!("{text:?}"), |line| line.contains(text))
    }

    /// The next JSON document, of one line, that passes `test`.
    #[track_caller]
    pub fn until(&mut self, test: impl Fn(&Value) -> bool) -> Value {
        let mut document = Value::Null;
        self.first_line(self.timeout.min(DEADLINE), "a matching document", |line| {
            document = serde_json::from_str(line).unwrap();
            test(&document)
        });
        document
    }

    /// All the text until the other end is closed.
    #[track_caller]
    pub fn rest(mut self) -> String {
        self.reader.get_mut().deadline = Instant::now() + self.timeout;
        let mut bytes = Vec::new();
        if let Err(error) = self.reader.read_to_end(&mut bytes) {
            let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4096)..]);
            panic!("{error} waiting for the end of {}, after:\n{tail}", self.name);
        }
        String::from_utf8(bytes).expect("the text is UTF-8")
    }

    #[track_caller]
    fn first_line(
        &mut self,
        timeout: Duration,
        wanted: &str,
        mut test: impl FnMut(&str) -> bool,
    ) -> String {
        self.reader.get_mut().deadline = Instant::now() + timeout;
        let mut last = String::new();
        let failure = loop {
            let mut line = String::new();
            match self.reader.read_line(&mut line) {
                Ok(0) => break "reached the end".to_owned(),
                Ok(_) if test(line.trim_end()) => return line.trim_end().to_owned(),
                Ok(_) => last = line,
                Err(error) => break error.to_string(),
            }
        };
        panic!("{failure} waiting for {wanted} on {}, after:\n{last}", self.name);
    }
}
