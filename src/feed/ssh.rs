//! Runs a collector on another node through the user's own `ssh`, and tracks that link's state.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::time::{Instant, timeout_at};

use super::HostName;
use crate::collector;
use crate::model::{Event, EventKind, Record, Text};
use crate::os::{child, lock};
use crate::wire::delta::Decoder;
use crate::words::{age, clipped, joined};

/// A link is given up after it has been silent for this long plus two intervals.
const LINK_TIMEOUT: Duration = Duration::from_secs(20);
/// The most lines that a login script may print before the collector starts.
const MAX_LOGIN_LINES: u32 = 500;
const STDERR_TAIL_BYTES: usize = 2048;

/// These override the user's configuration. Nothing may prompt, open a port or take a terminal.
const OPTIONS: [&str; 11] = [
    "BatchMode=yes",
    "RequestTTY=no",
    // ssh still uses an existing master. Other sessions would come to depend on one of ours.
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "Compression=yes",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
];

#[derive(Clone)]
pub struct Remote {
    pub host: HostName,
    /// gpudog's name or path on that host.
    pub program: String,
    pub ssh_config: Option<PathBuf>,
}

impl Remote {
    pub(super) fn command(&self) -> io::Result<Command> {
        // The login shell may be csh or fish, and starts in the home folder. The `echo` ends any
        // line that a login script has left open.
        let program =
            self.program.strip_prefix("~/").map_or(self.program.clone(), |it| format!("./{it}"));
        let script = format!(
            r#"exec sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin"; echo; exec "$0" {}' {}"#,
            collector::ROLE,
            shlex::try_quote(&program).map_err(io::Error::other)?
        );
        let mut ssh = Command::new("ssh");
        if let Some(file) = &self.ssh_config {
            ssh.arg("-F").arg(file);
        }
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        ssh.arg("--").arg(&*self.host).arg(script);
        // A jump host's ssh does not inherit BatchMode. In its own session it has no terminal to
        // prompt on, and this stops it from opening a window.
        ssh.env("SSH_ASKPASS_REQUIRE", "never");
        child::tie_to_parent(&mut ssh);
        Ok(ssh)
    }
}

/// The state of one running `ssh`.
pub(super) struct Link {
    remote: Remote,
    /// ssh's process group, which also holds the processes for its jump hosts and proxies.
    group: Option<Pid>,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    login_lines: u32,
    last_read_at: Instant,
    timeout: Duration,
    /// Which parts of a sample have been checked for missing readings.
    checked_parts: [bool; 4],
    missing_readings: BTreeSet<String>,
}

impl Link {
    pub fn new(remote: &Remote, ssh: &mut Child, interval: Duration) -> Option<Self> {
        let stderr_tail = Arc::default();
        tokio::spawn(keep_tail(ssh.stderr.take()?, Arc::clone(&stderr_tail)));
        Some(Self {
            remote: remote.clone(),
            group: ssh.id().and_then(|pid| Pid::from_raw(pid.cast_signed())),
            stderr_tail,
            login_lines: 0,
            last_read_at: Instant::now(),
            timeout: LINK_TIMEOUT + 2 * interval,
            checked_parts: [false; 4],
            missing_readings: BTreeSet::new(),
        })
    }

    /// Counts a line that came before the greeting. Returns false once there are too many.
    pub fn skip_login_line(&mut self) -> bool {
        self.login_lines += 1;
        self.login_lines <= MAX_LOGIN_LINES
    }

    pub async fn read_with_timeout<T>(
        &mut self,
        read: impl Future<Output = io::Result<Option<T>>>,
    ) -> io::Result<Option<T>> {
        let silent = |_| io::Error::other(format!("it has been silent for {}", age(self.timeout)));
        let line = timeout_at(self.last_read_at + self.timeout, read).await.map_err(silent)??;
        Ok(line.inspect(|_| self.last_read_at = Instant::now()))
    }

    /// Says which readings an older collector lacks. Comparing is expensive, so it checks only
    /// a sample that is the first to have some part.
    pub fn upgrade_notice(&mut self, decoder: &Decoder, record: &Record) -> Option<Record> {
        let Record::Sample(sample) = record else { return None };
        let before = self.checked_parts;
        let parts = [
            !sample.gpus.is_empty(),
            !sample.processes.is_empty(),
            sample.gpus.iter().any(|gpu| gpu.health.is_some()),
            sample.gpus.iter().any(|gpu| gpu.traffic.is_ok()),
        ];
        self.checked_parts = std::array::from_fn(|part| before[part] || parts[part]);
        if self.checked_parts == before {
            return None;
        }
        let missing = decoder.missing_readings(record);
        let new = missing.into_iter().filter(|name| self.missing_readings.insert(name.clone()));
        let names = Some(joined(new, ", ").replace('_', " ")).filter(|names| !names.is_empty())?;
        let host = &self.remote.host;
        let text =
            format!("The gpudog on {host} is older, and does not read: {names}. Upgrade it there.");
        Some(Record::Event(Event { at: sample.at, kind: EventKind::Notice(text.into()) }))
    }

    /// Says why ssh ended and what to do, once its standard error has closed or `deadline` passed.
    pub async fn describe_exit(&self, status: Option<ExitStatus>, deadline: Instant) -> String {
        while Arc::strong_count(&self.stderr_tail) > 1 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let (host, tail) = (&self.remote.host, lock(&self.stderr_tail));
        let stderr = String::from_utf8_lossy(&tail);
        let line = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
        let last_line = line.map(|line| clipped(&Text::from(line.trim_end_matches('.')), 200));
        match (status.and_then(|status| status.code()), last_line) {
            (Some(127), _) if !stderr.contains("shared libraries") => format!(
                "{} is not installed there. Run `ssh {host} 'mkdir -p .local/bin; cat >.local/bin/gpudog; \
                 chmod +x .local/bin/gpudog' <\"$(command -v gpudog)\"`, or name it with --remote-path",
                self.remote.program
            ),
            _ if stderr.contains("Host key verification failed") => {
                format!("its host key is unknown or has changed. Run `ssh {host}` once to see")
            }
            (Some(255), Some(last_line)) if stderr.contains("Permission denied") => format!(
                "{last_line}. gpudog can't ask for a password: use a key in ssh-agent, or ssh's ControlMaster"
            ),
            (_, Some(last_line)) => last_line,
            (_, None) => "the link has dropped".to_owned(),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The id can't be reused while any of the group lives, and an ended ssh is dropped at once.
        if let Some(group) = self.group {
            kill_process_group(group, Signal::TERM).ok();
        }
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = [0; STDERR_TAIL_BYTES];
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = lock(&tail);
        tail.extend(&chunk[..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}
