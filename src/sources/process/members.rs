//! Finds all the processes of a job, with those that hold no GPU. It runs only when it is asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{cgroup, lineage};
use crate::model::{
    Job, JobKey, Lineage, Member, Pid, ProcessId, ProcessSample, Role, RunState, Sample, Text,
};
use crate::os::files::{self, Environment};
use crate::os::stat::Status;
use crate::os::{BlockingPool, Root, process_tree, users};

/// A process that is stuck for longer than this has no rank and no launcher.
const TIMEOUT: Duration = Duration::from_millis(300);

pub struct JobTree {
    pub key: JobKey,
    /// Parents come before their children.
    pub members: Vec<Member>,
    /// The lineage of its first main process.
    pub lineage: Option<Lineage>,
}

struct Facts {
    member: Member,
    uid: u32,
    job: Option<Job>,
    lineage: Option<Lineage>,
    holds_gpu: bool,
}

impl Facts {
    fn key(&self) -> JobKey {
        JobKey::of(self.member.id, &self.member.user, self.job.as_ref(), self.lineage.as_ref())
    }

    fn root(&self) -> Pid {
        self.lineage.as_ref().map_or(self.member.id, |it| it.root).pid
    }
}

struct Finder<'a> {
    sample: &'a Sample,
    known: BTreeMap<Pid, Facts>,
    /// gpudog's own processes, and those above it, such as the user's shell.
    own: BTreeSet<Pid>,
    lineages: BlockingPool<Pid, Option<Lineage>>,
    names: BlockingPool<u32, Text>,
    users: BTreeMap<u32, Text>,
}

/// The jobs of these processes. One that has GPU processes below it stands for theirs.
pub fn jobs_of(pids: &[Pid], sample: &Sample) -> Vec<JobTree> {
    let own = process_tree::with_descendants(vec![Pid::own()]).into_iter().map(|id| id.pid);
    let mut finder = Finder {
        sample,
        known: BTreeMap::new(),
        own: own.chain(process_tree::ancestors(Pid::own())).collect(),
        lineages: BlockingPool::default(),
        names: BlockingPool::default(),
        users: BTreeMap::new(),
    };
    let mut anchors = Vec::new();
    for &pid in pids {
        let tree = finder.learn_tree(pid);
        let is_main = |it: &&Facts| it.holds_gpu || it.member.rank.is_some();
        let mains: Vec<_> = tree.iter().map(|pid| &finder.known[pid]).filter(is_main).collect();
        let alone = finder.known.get(&pid).filter(|_| mains.is_empty());
        anchors.extend(mains.into_iter().chain(alone).map(|it| (it.key(), it.member.id.pid)));
    }
    let mut keys = BTreeSet::new();
    anchors.retain(|(key, _)| keys.insert(key.clone()));
    anchors.into_iter().map(|(key, anchor)| finder.job(key, anchor)).collect()
}

fn owner(pid: Pid) -> Option<(u32, Option<Job>)> {
    let (root, folder) = (Root::real(), Root::real().process(pid));
    Some((Status::read(&folder).ok()?.uid, cgroup::job(&root, &folder).ok().flatten()))
}

impl Finder<'_> {
    /// Returns those that still run, and are not gpudog's own.
    fn learn(&mut self, mut pids: Vec<Pid>) -> Vec<Pid> {
        pids.retain(|pid| !self.own.contains(pid));
        let mut new = Vec::new();
        for &pid in pids.iter().filter(|pid| !self.known.contains_key(pid)) {
            let stat = process_tree::stat(pid)
                .filter(|it| it.state != RunState::Zombie || it.thread_count > 1);
            let Some((stat, (uid, job))) = stat.zip(owner(pid)) else { continue };
            let id = ProcessId { pid, started: Some(stat.started) };
            let sampled = self.sample.process(pid).filter(|it| it.id == id);
            self.lineages.start(pid, move || {
                let environment = Environment::read(&Root::real().process(pid)).ok()?;
                lineage::read(&Root::real(), pid, &environment).ok()
            });
            if !self.users.contains_key(&uid) {
                self.names.start(uid, move || users::name(uid));
            }
            let (user, role) = (Text::default(), Role::Other);
            let member =
                Member { id, parent: stat.parent, name: stat.name, user, rank: None, role };
            let holds_gpu = sampled.is_some_and(|it| self.sample.holds_gpu(it));
            let lineage = sampled.and_then(ProcessSample::lineage).cloned();
            new.push(Facts { member, uid, job, lineage, holds_gpu });
        }
        let mut lineages: BTreeMap<_, _> = self.lineages.wait_for(TIMEOUT).into_iter().collect();
        self.users.extend(self.names.wait());
        for mut facts in new {
            let (pid, uid) = (facts.member.id.pid, facts.uid);
            facts.lineage = lineages.remove(&pid).flatten().or(facts.lineage);
            facts.member.rank =
                facts.lineage.as_ref().and_then(|it| Some(it.rank.as_ref()?.number));
            facts.member.user =
                self.users.entry(uid).or_insert_with(|| uid.to_string().into()).clone();
            self.known.insert(pid, facts);
        }
        pids.retain(|pid| self.known.contains_key(pid));
        pids
    }

    fn learn_tree(&mut self, root: Pid) -> Vec<Pid> {
        self.learn(process_tree::with_descendants(vec![root]).iter().map(|id| id.pid).collect())
    }

    fn job(&mut self, key: JobKey, anchor: Pid) -> JobTree {
        let mut pids = vec![anchor];
        if !matches!(key, JobKey::Tree(_)) {
            let Facts { uid, job, .. } = &self.known[&anchor];
            let mut all = files::numbered(Root::real().path("proc")).unwrap_or_default();
            // Ranks that are started by hand may each have a login session of their own.
            all.retain(|&pid| {
                owner(pid)
                    .is_some_and(|it| it.0 == *uid && (it.1 == *job || key.scheduled().is_none()))
            });
            pids.extend(self.learn(all).into_iter().filter(|pid| self.known[pid].key() == key));
        }
        let roots: BTreeSet<_> = pids.iter().map(|pid| self.known[pid].root()).collect();
        let (mut listed, mut foreign) = (BTreeSet::new(), BTreeSet::new());
        for root in roots {
            for pid in self.learn_tree(root) {
                let facts = &self.known[&pid];
                let has_own_job = facts.holds_gpu
                    || facts.member.rank.is_some()
                    || facts
                        .lineage
                        .as_ref()
                        .is_some_and(|it| it.is_notebook && it.root.pid == pid);
                let is_foreign =
                    has_own_job && facts.key() != key || foreign.contains(&facts.member.parent);
                if is_foreign {
                    foreign.insert(pid)
                } else {
                    listed.insert(pid)
                };
            }
        }
        let members = self.with_roles(&listed, anchor);
        let first = members.iter().find(|it| it.role == Role::Main).map_or(anchor, |it| it.id.pid);
        JobTree { key, members, lineage: self.known[&first].lineage.clone() }
    }

    fn with_roles(&self, listed: &BTreeSet<Pid>, anchor: Pid) -> Vec<Member> {
        let above = |pid: Pid| {
            let parent =
                |pid: &Pid| Some(self.known[pid].member.parent).filter(|it| listed.contains(it));
            std::iter::successors(parent(&pid), parent).take(listed.len()).collect::<Vec<_>>()
        };
        let all: Vec<_> = listed.iter().map(|pid| (&self.known[pid], above(*pid))).collect();
        let mut mains: BTreeSet<_> =
            all.iter().filter(|it| it.0.holds_gpu).map(|it| it.0.member.id.pid).collect();
        // A rank that has no context yet is the topmost process with its number, past any wrapper.
        let with_gpu: BTreeSet<_> = mains.iter().map(|pid| self.known[pid].member.rank).collect();
        let with_main_below: BTreeSet<_> = mains.iter().flat_map(|&pid| above(pid)).collect();
        let is_rank = |it: &Member| {
            it.rank.is_some()
                && !with_gpu.contains(&it.rank)
                && !it.is_shell()
                && !with_main_below.contains(&it.id.pid)
        };
        for (Facts { member, .. }, above) in &all {
            let is_inherited = above
                .iter()
                .map(|pid| &self.known[pid].member)
                .any(|it| is_rank(it) && it.rank == member.rank);
            mains.extend((is_rank(member) && !is_inherited).then_some(member.id.pid));
        }
        if mains.is_empty() {
            let root = self.known[&anchor].root();
            mains.insert(if listed.contains(&root) { root } else { anchor });
        }
        let launchers: BTreeSet<_> = mains.iter().flat_map(|&pid| above(pid)).collect();
        let mut members: Vec<_> = all
            .iter()
            .map(|(Facts { member, .. }, above)| {
                let role = match member.id.pid {
                    pid if mains.contains(&pid) => Role::Main,
                    pid if launchers.contains(&pid) => Role::Launcher,
                    _ if above.iter().any(|pid| mains.contains(pid)) => Role::Worker,
                    _ => Role::Other,
                };
                let path = above
                    .iter()
                    .rev()
                    .chain([&member.id.pid])
                    .map(|&pid| (self.known[&pid].member.rank, pid));
                (path.collect::<Vec<_>>(), Member { role, ..member.clone() })
            })
            .collect();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.into_iter().map(|(_, member)| member).collect()
    }
}
