//! How the gpudogs of one node see and abort each other's kernels.
//!
//! A collector that has launched a kernel, and `gpudog run`, listen on a socket named by their pid.
//! They answer only their own user and root, and their answers are untrusted.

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

use super::ended_kernels::EndedKernelReader;
use super::runtime_dir;
use crate::model::{LiveKernel, MAX_TIME, OperationId, Outcome, PeerState, Pid};
use crate::os::{BlockingPool, clock};
use crate::wire::lines;
use crate::wire::peers::{Answer, Question};

const PREFIX: &str = "gpudog-";
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE: u64 = 1 << 20;
const MAX_PEERS: usize = 256;
/// The most kernels, and the most processes, that are accepted from one peer.
const MAX_PER_PEER: usize = 256;

/// Something that runs or watches kernels, and answers peers' questions about them.
pub trait PeerService {
    fn state(&self) -> PeerState;
    fn abort(&self, id: OperationId) -> Outcome;
}

fn socket_path(collector: Pid) -> PathBuf {
    runtime_dir::folder().join(format!("{PREFIX}{collector}.sock"))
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
    let (path, mut started) = (socket_path(Pid::own()), Ok(()));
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

pub fn stop_listening() {
    if LISTENING.is_completed() {
        fs::remove_file(socket_path(Pid::own())).ok();
    }
}

fn answer(service: &impl PeerService, mut stream: &UnixStream) -> io::Result<()> {
    let client_uid = rustix::net::sockopt::socket_peercred(stream)?.uid;
    if !client_uid.is_root() && client_uid != rustix::process::geteuid() {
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
    let path = socket_path(peer);
    // Anyone can put a link there, to make root talk to some other service.
    if !fs::symlink_metadata(&path)?.file_type().is_socket() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut stream = UnixStream::connect(&path).inspect_err(|error| {
        let pid = i32::try_from(peer.0).ok().and_then(rustix::process::Pid::from_raw);
        let is_gone = pid.map(rustix::process::test_kill_process) == Some(Err(Errno::SRCH));
        if is_gone && error.kind() == io::ErrorKind::ConnectionRefused {
            // A collector that was killed has left this socket behind.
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
    queries: BlockingPool<Pid, io::Result<PeerState>>,
    latest: BTreeMap<Pid, PeerState>,
    ended_kernels: EndedKernelReader,
}

/// Asks a peer for its state, and converts the times to this process's clock.
fn state_of(peer: Pid) -> io::Result<PeerState> {
    let Answer { now, mut state } = ask(peer, &Question::Kernels)?;
    let ours = clock::now();
    let to_ours = |time| ours - now.since(time);
    state.kernels.retain(|kernel| kernel.id.collector == peer);
    state.kernels.truncate(MAX_PER_PEER);
    state.watched.truncate(MAX_PER_PEER);
    for kernel in &mut state.kernels {
        kernel.running_since = kernel.running_since.map(to_ours);
        // A timeout of zero would make the elapsed share of it NaN.
        kernel.timeout = kernel.timeout.map(|it| it.clamp(Duration::from_millis(1), MAX_TIME));
    }
    state.watched.iter_mut().for_each(|process| process.gpu_timeline.retime(to_ours));
    Ok(state)
}

impl Peers {
    /// The peers' part of a sample. Each ended kernel is returned exactly once.
    pub fn sample(&mut self) -> PeerState {
        let names = runtime_dir::file_names(PREFIX);
        let ended = self.ended_kernels.read(&names);
        PeerState { ended, ..self.ask_all(&names) }
    }

    pub fn kernels(&mut self) -> Vec<LiveKernel> {
        self.ask_all(&runtime_dir::file_names(PREFIX)).kernels
    }

    fn ask_all(&mut self, names: &[String]) -> PeerState {
        let pid = |name: &String| name.strip_prefix(PREFIX)?.strip_suffix(".sock")?.parse().ok();
        let pids = names.iter().filter_map(pid).map(Pid);
        let peers: Vec<Pid> = pids.filter(|&peer| peer != Pid::own()).take(MAX_PEERS).collect();
        for &peer in &peers {
            self.queries.start(peer, move || state_of(peer));
        }
        for (peer, answer) in self.queries.wait() {
            match answer {
                // A slow peer keeps its last state, because its kernels may still be running.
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
