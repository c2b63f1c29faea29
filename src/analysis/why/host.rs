//! What a process does on the host, judged from its stacks, its waits and its I/O.

use std::time::Duration;

use super::job::Process;
use crate::model::{Role, RunState, Stack, ThreadStacks, WaitKind};

/// Heartbeats and progress bars stay below this many bytes a second.
const MIN_IO_RATE: f64 = 32.0 * 1024.0;
/// A thread moves if its commonest frames have less of its samples than this.
const STILL_PERCENT: f64 = 85.0;
const MOVING_CPU_PERCENT: u32 = 5;
const MIN_WAKEUPS: u32 = 3;
const BUSY_CPU_PERCENT: u32 = 20;
/// A write that has lasted less than this may well end.
const SLOW_WRITE: Duration = Duration::from_secs(30);

const EVENT_LOOPS: [&str; 4] = ["base_events.py", "runners.py", "socketserver.py", "ioloop.py"];
const PROMPTS: [&str; 4] = ["code.py", "pdb.py", "cmd.py", "unix_console.py"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doing {
    /// Its stack or its I/O moves.
    Working,
    /// It uses a CPU in one place, as both a long computation and a spin do.
    Busy,
    /// It waits for a `DataLoader`'s workers.
    Loader,
    /// It waits for other ranks, on the host.
    Peers,
    /// It waits for a lock, a pipe, a socket or a file.
    Blocked,
    /// It waits for something that programs wait for by design too, such as a queue.
    Waiting,
    Serving,
    Prompt,
    Sleeping,
    Unseen,
}

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub doing: Doing,
    /// The process and the stack that show it, which may be a child's or another thread's.
    pub process: Process<'a>,
    pub stack: Option<&'a Stack>,
}

pub fn is_in_loader(stack: &Stack) -> bool {
    stack
        .frames
        .iter()
        .any(|it| it.file_name() == "dataloader.py" && it.function.ends_with("_next_data"))
}

/// Whether it is in the dataset's own code, in a `DataLoader`'s worker or in a loader that has none.
pub fn is_fetching(stack: &Stack) -> bool {
    stack.passes_through(&["fetch.py"])
}

fn awaits_workers(stack: &Stack) -> bool {
    is_in_loader(stack) && !is_fetching(stack)
}

fn is_users(stack: &Stack) -> bool {
    stack.frames.iter().any(|frame| !frame.is_library)
}

/// A rank listens for its peers, and so its port says nothing.
fn is_server(process: Process) -> bool {
    process.host.listens && process.member.rank.is_none()
}

fn moves(thread: &ThreadStacks) -> bool {
    let Some(usual) = thread.stack() else { return false };
    thread.percent(|it| it.frames == usual.frames) < STILL_PERCENT
        && thread.stacks.iter().any(|it| it.0.frames != usual.frames)
}

impl<'a> Host<'a> {
    pub fn of(process: Process<'a>) -> Self {
        let own = Self::alone(process);
        if !matches!(own.doing, Doing::Loader | Doing::Blocked | Doing::Waiting) {
            return own;
        }
        let workers = process.descendants().into_iter().filter(|it| it.member.role == Role::Worker);
        let workers: Vec<_> = workers.map(Self::alone).collect();
        let kind = own.wait_kind();
        // A logger beside it may be at work too, but then it would not wait for a file.
        let working = workers.iter().find(|it| {
            matches!(it.doing, Doing::Working | Doing::Busy) && kind != Some(WaitKind::File)
        });
        let fetching = workers
            .iter()
            .find(|it| own.doing == Doing::Loader && it.stack.is_some_and(is_fetching));
        let blocked = workers.iter().find(|it| {
            // `tee` waits for its input for as long as the job is quiet.
            it.doing == Doing::Blocked
                && it.wait_kind() != Some(WaitKind::Input)
                && (own.doing == Doing::Loader || kind == Some(WaitKind::Child))
        });
        match (working, fetching.or(blocked)) {
            (Some(&worker), _) => Self { doing: Doing::Working, ..worker },
            (None, Some(&worker)) if own.doing == Doing::Loader => {
                Self { doing: Doing::Loader, ..worker }
            }
            (None, Some(&worker)) => worker,
            (None, None) => own,
        }
    }

    fn wait_kind(self) -> Option<WaitKind> {
        Some(self.stack?.wait.as_ref()?.kind)
    }

    /// With no regard to its children.
    pub fn alone(process: Process<'a>) -> Self {
        let (host, stack) = (&process.evidence.host, process.stack());
        let found = |doing, stack| Self { doing, process, stack };
        let Some(main) = process.main_thread() else { return found(Doing::Unseen, None) };
        let is_moving = |it: &&ThreadStacks| {
            // A monitor's loop moves too, but hardly uses a CPU.
            let is_own_loop = it.tid == main.tid && process.member.role == Role::Main;
            let is_passing = 2 * u64::from(it.samples) < main.samples.into()
                && it.stack().is_some_and(|it| it.wait.is_none() && is_users(it));
            moves(it) && (is_own_loop || it.cpu_percent >= MOVING_CPU_PERCENT) || is_passing
        };
        let io_rate = host.io_bytes.unwrap_or(0) as f64 / process.node.span.as_secs_f64().max(0.1);
        if main.percent(awaits_workers) >= STILL_PERCENT {
            found(Doing::Loader, stack)
        } else if let Some(thread) = host.threads.iter().find(is_moving) {
            found(Doing::Working, thread.stack())
        } else if io_rate >= MIN_IO_RATE {
            found(Doing::Working, stack)
        } else if stack.is_some_and(|it| it.passes_through(&["distributed_c10d.py"])) {
            found(Doing::Peers, stack)
        } else if let Some(thread) =
            host.threads.iter().find(|it| it.cpu_percent >= BUSY_CPU_PERCENT)
        {
            found(Doing::Busy, thread.stack())
        } else {
            Self::asleep(process, main)
        }
    }

    /// No thread of it moves, so the waits decide.
    fn asleep(process: Process<'a>, main: &'a ThreadStacks) -> Self {
        let judge = |thread: &'a ThreadStacks| {
            let stack = thread.stack();
            let host = Self {
                doing: stack.map_or(Doing::Unseen, |it| of_wait(it, process)),
                process,
                stack,
            };
            // A read has no timeout, so one that keeps returning gets data.
            let is_fed = host.doing == Doing::Blocked
                && host.wait_kind() != Some(WaitKind::Lock)
                && process.member.role == Role::Main
                && thread.wakeups >= Some(MIN_WAKEUPS);
            if is_fed { Self { doing: Doing::Working, ..host } } else { host }
        };
        let own = judge(main);
        let others =
            process.evidence.host.threads.iter().filter(|it| it.tid != main.tid).map(judge);
        // Libraries keep threads that read pipes and sockets for ever.
        let mut users = others.clone().filter(|it| it.stack.is_some_and(is_users));
        match own.doing {
            Doing::Waiting => {
                let serving = others
                    .clone()
                    .find(|it| it.doing == Doing::Serving)
                    .filter(|_| is_server(process));
                let is_listening = is_server(process)
                    && matches!(own.wait_kind(), Some(WaitKind::Lock | WaitKind::Events));
                let busy = users.find(|it| matches!(it.doing, Doing::Blocked | Doing::Working));
                busy.or(serving).unwrap_or(if is_listening {
                    Self { doing: Doing::Serving, ..own }
                } else {
                    own
                })
            }
            // A handler that waits for a lock may be deadlocked.
            Doing::Serving => users
                .find(|it| it.doing == Doing::Blocked && it.wait_kind() == Some(WaitKind::Lock))
                .map_or(own, |it| Self { doing: Doing::Waiting, ..it }),
            _ => own,
        }
    }

    /// It follows "which": "waits for a lock, at data.py:88".
    pub fn describe(self) -> String {
        let location = self.stack.map(Stack::location).unwrap_or_default();
        let frame = self.stack.and_then(Stack::own_frame);
        let function = frame
            .filter(|it| !it.function.starts_with('<'))
            .map(|it| format!(" in {}()", it.function))
            .unwrap_or_default();
        let what = match (self.doing, self.stack.and_then(|it| it.wait.as_ref())) {
            _ if self.process.has_ended() => return "has ended".to_owned(),
            _ if self.process.is_stopped() => "is stopped".to_owned(),
            (Doing::Working, _) if self.stack.is_some_and(awaits_workers) => {
                "mostly waits for its DataLoader".to_owned()
            }
            (Doing::Working, _) => format!("is at work{function}"),
            (Doing::Busy, _) => format!("uses a CPU{function}"),
            (Doing::Loader, _) if self.process.member.role == Role::Main => {
                "waits for its DataLoader".to_owned()
            }
            (Doing::Peers, _) => "waits in torch.distributed".to_owned(),
            (Doing::Serving, _) => "waits for requests".to_owned(),
            (Doing::Prompt, _) => "waits for input".to_owned(),
            (Doing::Waiting, Some(wait)) if wait.kind == WaitKind::Lock => {
                "waits for another thread".to_owned()
            }
            (_, Some(wait)) => wait.to_string(),
            (_, None) => "can't be seen on the host".to_owned(),
        };
        what + &location
    }
}

fn of_wait(stack: &Stack, process: Process) -> Doing {
    let Some(wait) = &stack.wait else { return Doing::Unseen };
    let innermost = stack.frames.iter().find(|frame| frame.line.is_some());
    let is_in = |names: &[&str]| innermost.is_some_and(|frame| names.contains(&frame.file_name()));
    // Python has no frames at its own prompt.
    let is_prompt = stack.passes_through(&PROMPTS)
        || (innermost.is_none()
            && process.member.name.starts_with("python")
            && process.host.gap.is_none());
    let is_serving = process.host.listens && stack.passes_through(&EVENT_LOOPS);
    let is_in_mutex =
        stack.frames.iter().any(|frame| frame.function.ends_with("pthread_mutex_lock"));
    let is_writing = matches!(&*wait.call, "write" | "fsync" | "close");
    let is_accepting = innermost.is_some_and(|frame| frame.function.ends_with("accept"));
    match wait.kind {
        WaitKind::Sleep if is_in(&["subprocess.py"]) => Doing::Waiting,
        WaitKind::Sleep => Doing::Sleeping,
        WaitKind::Connection => Doing::Serving,
        WaitKind::Terminal if !is_writing => Doing::Prompt,
        WaitKind::Input | WaitKind::Events if is_prompt => Doing::Prompt,
        WaitKind::Events | WaitKind::Socket if is_accepting || is_serving => Doing::Serving,
        // It may wait for a client's next request, or for a server of its own.
        WaitKind::Socket if is_server(process) => Doing::Waiting,
        // Python polls a socket that has a timeout.
        WaitKind::Events if is_in(&["socket.py", "ssl.py"]) => Doing::Blocked,
        WaitKind::Pipe | WaitKind::Socket if is_in(&["connection.py", "subprocess.py"]) => {
            Doing::Waiting
        }
        WaitKind::File if is_writing && process.idle().is_some_and(|it| it < SLOW_WRITE) => {
            Doing::Working
        }
        WaitKind::Terminal
        | WaitKind::Input
        | WaitKind::Pipe
        | WaitKind::Socket
        | WaitKind::File => Doing::Blocked,
        WaitKind::Lock if is_in_mutex || innermost.is_some_and(|it| !it.is_library) => {
            Doing::Blocked
        }
        WaitKind::Lock if is_in(&["synchronize.py"]) && !stack.passes_through(&["queues.py"]) => {
            Doing::Blocked
        }
        WaitKind::Other if process.state == RunState::Blocked => Doing::Blocked,
        WaitKind::Lock | WaitKind::Events | WaitKind::Child | WaitKind::Other => Doing::Waiting,
    }
}
