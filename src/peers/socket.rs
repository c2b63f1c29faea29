//! How the gpudogs of one node see and abort each other's kernels.
//!
//! A collector that has launched one, and `gpudog run`, listen on a socket named by their pid. They
//! answer only their own user and root, and what comes back is treated as a stranger's.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read};
use std::ops::Deref;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use rustix::io::Errno;
use serde::de::DeserializeOwned;

use super::ended_kernels::{self, EndedKernelReader};
use super::runtime_dir;
use crate::model::{LiveKernel, MAX_TIME, OperationId, Outcome, PeerState, Pid};
use crate::os::{BlockingPool, clock};
use crate::wire::lines;
use crate::wire::peers::{Answer, Question};

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE: u64 = 1 << 20;
const MAX_PEERS: usize = 256;
/// Of one peer's kernels, and of its processes.
const MAX_HELD: usize = 256;

/// What has kernels in its care.
pub trait PeerService {
    fn state(&self) -> PeerState;
    fn abort(&self, id: OperationId) -> Outcome;
}

fn socket(collector: Pid) -> PathBuf {
    runtime_dir::folder().join(format!("gpudog-{collector}.sock"))
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let message = lines::read(&mut BufReader::new(stream.take(MAX_MESSAGE)))?;
    message.ok_or(io::ErrorKind::UnexpectedEof.into())
}

static LISTENING: Once = Once::new();

/// Only the first call does anything. The error is for the user.
pub fn listen(
    service: impl Deref<Target: PeerService + Sized> + Send + 'static,
) -> Result<(), String> {
    let (path, mut started) = (socket(Pid::own()), Ok(()));
    LISTENING.call_once(|| {
        fs::remove_file(&path).ok();
        started = UnixListener::bind(&path).and_then(|listener| {
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            let serve = move || {
                for stream in listener.incoming().map_while(Result::ok) {
                    answer(&*service, &stream).ok();
                }
            };
            std::thread::Builder::new().name("peers".into()).spawn(serve).map(drop)
        });
    });
    started.map_err(|error| {
        format!(
            "Dashboards and `gpudog abort` can't reach these kernels: {}: {error}. Set \
             GPUDOG_RUNTIME_DIR to a folder that you can write.",
            path.display()
        )
    })
}

pub fn withdraw() {
    if LISTENING.is_completed() {
        fs::remove_file(socket(Pid::own())).ok();
    }
}

fn answer(service: &impl PeerService, mut stream: &UnixStream) -> io::Result<()> {
    let asker = rustix::net::sockopt::socket_peercred(stream)?.uid;
    if !asker.is_root() && asker != rustix::process::geteuid() {
        return Ok(());
    }
    match receive(stream)? {
        Question::Abort(operation) => lines::write(&mut stream, &service.abort(operation)),
        Question::Kernels => {
            lines::write(&mut stream, &Answer { now: clock::now(), state: service.state() })
        }
    }
}

fn ask<T: DeserializeOwned>(peer: Pid, question: &Question) -> io::Result<T> {
    let path = socket(peer);
    // Anyone can plant a link there, to make root talk to some other service.
    if !fs::symlink_metadata(&path)?.file_type().is_socket() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut stream = UnixStream::connect(&path).inspect_err(|error| {
        let pid = i32::try_from(peer.0).ok().and_then(rustix::process::Pid::from_raw);
        let is_gone = pid.map(rustix::process::test_kill_process) == Some(Err(Errno::SRCH));
        if is_gone && error.kind() == io::ErrorKind::ConnectionRefused {
            // Left by a collector that was killed.
            fs::remove_file(&path).ok();
        }
    })?;
    lines::write(&mut stream, question)?;
    receive(&stream)
}

pub fn abort(operation: OperationId) -> Outcome {
    let error = match ask(operation.collector, &Question::Abort(operation)) {
        Ok(outcome @ (Outcome::Done(_) | Outcome::Refused(_))) => return outcome,
        Ok(_) => io::ErrorKind::InvalidData.into(),
        Err(error) => error,
    };
    Outcome::refused(match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            format!("Kernel {operation} is not running. `gpudog snapshot` lists those that are.")
        }
        io::ErrorKind::PermissionDenied => {
            format!("Kernel {operation} is another user's. Abort it as that user or as root.")
        }
        _ => format!("The gpudog that runs {operation} does not answer: {error}."),
    })
}

#[derive(Default)]
pub struct Peers {
    questions: BlockingPool<Pid, io::Result<PeerState>>,
    latest: BTreeMap<Pid, PeerState>,
    ended_kernels: EndedKernelReader,
}

/// With their times on our clock.
fn state_of(peer: Pid) -> io::Result<PeerState> {
    let Answer { now, mut state } = ask(peer, &Question::Kernels)?;
    let ours = clock::now();
    let to_ours = |time| ours - now.since(time);
    state.kernels.retain(|kernel| kernel.id.collector == peer);
    state.kernels.truncate(MAX_HELD);
    state.watched.truncate(MAX_HELD);
    for kernel in &mut state.kernels {
        kernel.running_since = kernel.running_since.map(to_ours);
        // A timeout of zero would make its share of it no number.
        kernel.timeout = kernel.timeout.map(|it| it.clamp(Duration::from_millis(1), MAX_TIME));
    }
    state.watched.iter_mut().for_each(|process| process.gpu_timeline.retime(to_ours));
    Ok(state)
}

fn names() -> Vec<String> {
    let entries = fs::read_dir(runtime_dir::folder()).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| entry.file_name().into_string())
        .filter(|name| name.starts_with("gpudog-"))
        .collect()
}

impl Peers {
    /// For a sample. Each ended kernel is in one of these.
    pub fn sample(&mut self) -> PeerState {
        let names = names();
        let files = names.iter().filter(|name| name.starts_with(ended_kernels::PREFIX));
        let ended =
            self.ended_kernels.read(files.map(|name| runtime_dir::folder().join(name)).collect());
        PeerState { ended, ..self.ask_all(&names) }
    }

    pub fn kernels(&mut self) -> Vec<LiveKernel> {
        self.ask_all(&names()).kernels
    }

    fn ask_all(&mut self, names: &[String]) -> PeerState {
        let pids = names.iter().filter_map(|name| {
            name.strip_prefix("gpudog-")?.strip_suffix(".sock")?.parse().ok().map(Pid)
        });
        let peers: Vec<Pid> = pids.filter(|&peer| peer != Pid::own()).take(MAX_PEERS).collect();
        for &peer in &peers {
            self.questions.start(peer, move || state_of(peer));
        }
        for (peer, answer) in self.questions.gather() {
            match answer {
                // That a peer is slow does not mean that its kernels have ended.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                answer => drop(self.latest.insert(peer, answer.unwrap_or_default())),
            }
        }
        self.latest.retain(|peer, _| peers.contains(peer));
        PeerState {
            kernels: self.latest.values().flat_map(|it| it.kernels.clone()).collect(),
            watched: self.latest.values().flat_map(|it| it.watched.clone()).collect(),
            ended: Vec::new(),
        }
    }
}
