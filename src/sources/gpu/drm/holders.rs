//! Finds the processes that have a DRM or KFD file open. No driver lists the former.
//!
//! Going through every descriptor takes long. So a process is gone through again only if it has used
//! CPU time, and then at once if its number of descriptors has changed, and otherwise ever less often.
//! Most rounds look only at the processes that are new, or whose descriptors have changed lately.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::kfd::{Kfd, NodeUse};
use crate::model::{Absent, Pid};
use crate::os::stat::start_time;
use crate::os::{BlockingPool, NewPids, Pids, Root, files, scheduler};
use crate::sources::host;

/// A little under the usual interval, so that each sample has a round.
const ROUND_PERIOD: Duration = Duration::from_millis(900);
/// How often a round looks at all processes.
const FULL_ROUND_PERIOD: Duration = Duration::from_millis(4900);
const MAX_PERIOD: Duration = Duration::from_secs(30);
/// ROCm opens all the GPUs as it starts, and only KFD tells which it moves to.
const ROCM_LISTING_PERIOD: Duration = Duration::from_mins(5);
/// The most descriptors that periodic reads go through in one round.
const LINK_BUDGET: usize = 2000;
/// A server's descriptors change all the time, so it waits this long for each that it has.
const TIME_PER_LINK: Duration = Duration::from_millis(2);
/// OpenCL and Level Zero, from Intel and from Mesa.
const RUNTIMES: [&str; 4] =
    ["/libigdrcl.so", "/libze_intel_gpu.so", "/libRusticlOpenCL.so", "/libMesaOpenCL.so"];

#[derive(Clone, Copy, PartialEq)]
pub struct OpenFile {
    pub descriptor: u32,
    pub minor: u32,
}

#[derive(Clone, PartialEq)]
pub struct Holder {
    pub pid: Pid,
    pub started: u64,
    pub files: Vec<OpenFile>,
    pub has_compute_runtime: bool,
    pub has_kfd: bool,
    /// None where KFD does not list it by this pid, as in a container.
    pub kfd: Option<Vec<NodeUse>>,
}

#[derive(Default)]
pub struct Found {
    pub holders: Vec<Arc<Holder>>,
    /// Whether some process's descriptors are closed to this user.
    pub is_partial: bool,
}

/// The sizes, links and times of its folders of descriptors and queues. Since Linux 6.2 the first
/// one's size is the number of descriptors.
type Fingerprint = [Option<(u64, u64, i64)>; 2];

struct Process {
    cpu_clock: Option<u64>,
    /// Whether it has run since it was last read.
    has_run: bool,
    fingerprint: Fingerprint,
    changed_at: Option<Instant>,
    read_at: Option<Instant>,
    /// When its descriptors were gone through. None once their number has changed.
    listed_at: Option<Instant>,
    listing: Listing,
}

#[derive(Clone, Default)]
struct Listing {
    links: usize,
    is_denied: bool,
    holder: Option<Arc<Holder>>,
}

pub struct Holders {
    root: Root,
    /// KFD's pids are the host's, and in a container mean other processes.
    is_in_container: bool,
    last_round: Option<Instant>,
    last_full_round: Option<Instant>,
    new_pids: NewPids,
    /// As of the last round.
    in_kfd: Vec<Pid>,
    processes: BTreeMap<Pid, Process>,
    reads: BlockingPool<Pid, Listing>,
}

impl Holders {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            is_in_container: host::why_processes_are_hidden(root) == Some(Absent::OutsideNamespace),
            last_round: None,
            last_full_round: None,
            new_pids: NewPids::default(),
            in_kfd: Vec::new(),
            processes: BTreeMap::new(),
            reads: BlockingPool::default(),
        }
    }

    /// None if nothing has been looked at. `ours` are read each time, as a stress run needs.
    pub fn update(&mut self, kfd: &Kfd, ours: &[Pid]) -> Option<Found> {
        let now = Instant::now();
        let is_round = self.last_round.is_none_or(|last| now - last >= ROUND_PERIOD);
        if !is_round && ours.is_empty() {
            return None;
        }
        let in_kfd = if self.is_in_container { Vec::new() } else { kfd.pids() };
        let mut due = ours.to_vec();
        if is_round {
            due.extend(self.round(kfd, &in_kfd, now));
        }
        for pid in due {
            if !self.reads.is_pending(pid) {
                let kfd = in_kfd.binary_search(&pid).is_ok().then(|| kfd.clone());
                self.start_read(pid, kfd, ours.contains(&pid), now);
            }
        }
        for (pid, listing) in self.reads.wait() {
            self.processes.entry(pid).and_modify(|process| process.listing = listing);
        }
        let listings = || self.processes.values().map(|process| &process.listing);
        Some(Found {
            holders: listings().filter_map(|it| it.holder.clone()).collect(),
            is_partial: listings().any(|it| it.is_denied),
        })
    }

    /// A ROCm process that has as many descriptors as before needs only KFD's files read.
    fn start_read(&mut self, pid: Pid, kfd: Option<Kfd>, is_ours: bool, now: Instant) {
        let process = self.processes.entry(pid).or_insert_with(|| Process::new(Some(now)));
        (process.read_at, process.has_run) = (Some(now), false);
        let (root, known) = (self.root.clone(), process.listing.clone());
        let has_same_count = root.is_real()
            && process.fingerprint[0].is_some_and(|(size, ..)| size > 0)
            && process.listed_at.is_some_and(|at| now - at < ROCM_LISTING_PERIOD);
        match (known.holder.clone(), kfd) {
            (Some(holder), Some(kfd)) if has_same_count && !is_ours => {
                self.reads.start(pid, move || {
                    let holder = Holder { kfd: Some(kfd.uses(pid)), ..Holder::clone(&holder) };
                    Listing { holder: Some(holder.into()), ..known }
                });
            }
            (holder, kfd) => {
                process.listed_at = Some(now);
                self.reads.start(pid, move || list(&root, pid, kfd.as_ref(), holder.as_deref()));
            }
        }
    }

    /// The processes to look at in this round.
    fn candidates(&mut self, in_kfd: &[Pid], now: Instant) -> Vec<Pid> {
        let earlier = std::mem::replace(&mut self.in_kfd, in_kfd.to_vec());
        let is_full = self.last_full_round.is_none_or(|at| now - at >= FULL_ROUND_PERIOD);
        if is_full {
            self.last_full_round = Some(now);
        }
        let mut pids = match self.new_pids.read(&self.root) {
            Pids::New(new) => {
                let is_due =
                    |it: &Process| is_full || it.changed_at.is_some_and(|at| now - at < MAX_PERIOD);
                let known = self.processes.iter().filter(|it| is_due(it.1)).map(|it| *it.0);
                let is_in_one = |pid: &Pid| {
                    earlier.binary_search(pid).is_ok() != in_kfd.binary_search(pid).is_ok()
                };
                let come_or_gone = earlier.iter().chain(in_kfd).copied().filter(is_in_one);
                known.chain(new).chain(come_or_gone).collect()
            }
            Pids::All(all) => {
                // With hidepid, only KFD shows other users' processes.
                let lists = [&all, in_kfd];
                self.processes
                    .retain(|pid, _| lists.iter().any(|it| it.binary_search(pid).is_ok()));
                self.last_full_round = Some(now);
                lists.concat()
            }
        };
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// Returns the processes that are to be read.
    fn round(&mut self, kfd: &Kfd, in_kfd: &[Pid], now: Instant) -> Vec<Pid> {
        let is_first = self.last_round.replace(now).is_none();
        let (mut due, mut periodic) = (Vec::new(), Vec::new());
        for pid in self.candidates(in_kfd, now) {
            let process = self
                .processes
                .entry(pid)
                .or_insert_with(|| Process::new((!is_first).then_some(now)));
            let clock = self.root.is_real().then(|| scheduler::cpu_clock(pid)).flatten();
            let has_just_run = clock.is_none() || clock != process.cpu_clock;
            (process.cpu_clock, process.has_run) = (clock, process.has_run || has_just_run);
            if !process.has_run {
                continue;
            }
            let age = process.read_at.map_or(Duration::MAX, |at| now - at);
            if age < TIME_PER_LINK * process.listing.links as u32 {
                continue;
            }
            let queues =
                in_kfd.binary_search(&pid).is_ok().then(|| kfd.process(pid).0.join("queues"));
            let folders = [Some(self.root.process(pid).join("fd")), queues];
            let fingerprint = folders.map(|folder| {
                let folder = folder?.metadata().ok()?;
                Some((folder.len(), folder.nlink(), folder.mtime_nsec()))
            });
            if process.read_at.is_none() || fingerprint != process.fingerprint {
                process.changed_at = process.read_at.map(|_| now).or(process.changed_at);
                (process.fingerprint, process.listed_at) = (fingerprint, None);
                due.push(pid);
            } else if age >= process.period() {
                periodic.push((process.read_at, pid, process.listing.links));
            }
        }
        periodic.sort_unstable();
        let mut spent = 0;
        for (_, pid, links) in periodic {
            due.extend((spent < LINK_BUDGET).then_some(pid));
            spent += links + 1;
        }
        due
    }
}

impl Process {
    fn new(changed_at: Option<Instant>) -> Self {
        let (fingerprint, listing) = ([None; 2], Listing::default());
        Self {
            cpu_clock: None,
            has_run: true,
            fingerprint,
            changed_at,
            read_at: None,
            listed_at: None,
            listing,
        }
    }

    /// It doubles from one read to the next, because a program opens its GPU as it starts.
    fn period(&self) -> Duration {
        let steady_for = self.read_at.zip(self.changed_at).map(|(read, changed)| read - changed);
        steady_for.unwrap_or(MAX_PERIOD).min(MAX_PERIOD)
    }
}

/// The minor number of the file in /dev/dri that a descriptor's link leads to.
pub fn minor_of(link: &Path, target: &Path) -> Option<u32> {
    let (_, name) = target.to_str()?.rsplit_once("/dev/dri/")?;
    // A container may know the file by another name.
    match link.metadata().ok().filter(|it| it.file_type().is_char_device()) {
        Some(device) => Some(rustix::fs::minor(device.rdev())),
        None => name.strip_prefix("card").or(name.strip_prefix("renderD"))?.parse().ok(),
    }
}

fn list(root: &Root, pid: Pid, kfd: Option<&Kfd>, known: Option<&Holder>) -> Listing {
    let (process, mut files, mut has_kfd) = (root.process(pid), Vec::new(), kfd.is_some());
    let descriptors = files::numbered(process.join("fd"));
    let is_denial = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    let mut is_denied = descriptors.as_ref().is_err_and(is_denial);
    let descriptors = descriptors.unwrap_or_default();
    for &Pid(descriptor) in &descriptors {
        let link = process.join(format!("fd/{descriptor}"));
        match link.read_link() {
            Ok(target) => {
                has_kfd |= target.ends_with("dev/kfd");
                files.extend(minor_of(&link, &target).map(|minor| OpenFile { descriptor, minor }));
            }
            Err(error) if is_denial(&error) => {
                is_denied = true;
                break;
            }
            Err(_) => {}
        }
    }
    let holder = (has_kfd || !files.is_empty()).then(|| {
        let started = start_time(root, pid).unwrap_or(0);
        // A runtime is loaded before it opens the GPU, and a memory map is slow to read.
        let has_compute_runtime =
            match known.filter(|it| (it.started, &it.files) == (started, &files)) {
                Some(known) => known.has_compute_runtime,
                None => !has_kfd && has_runtime(&process),
            };
        let kfd = kfd.map(|kfd| kfd.uses(pid));
        Arc::new(Holder { pid, started, files, has_compute_runtime, has_kfd, kfd })
    });
    Listing { links: descriptors.len(), is_denied, holder }
}

fn has_runtime(process: &Path) -> bool {
    let maps = files::read_text(process.join("maps")).unwrap_or_default();
    RUNTIMES.iter().any(|library| maps.contains(library))
}
