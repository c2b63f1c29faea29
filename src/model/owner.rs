//! The job that a process belongs to, as the names of its cgroups tell.

use std::fmt;

use super::Text;

/// The most telling first: a container in a Slurm job is that job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnerKind {
    Slurm,
    Pod,
    Container,
    Unit,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub kind: OwnerKind,
    pub id: Text,
    /// A pod's, with its namespace, where that can be learnt.
    pub name: Option<Text>,
}

impl Owner {
    /// From the lines of a process's `cgroup` file, of either version.
    pub fn parse(membership: &str) -> Option<Self> {
        let paths = membership.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let found = paths.flat_map(|path| {
            let parts: Vec<&str> = path.trim().split('/').collect();
            // The innermost of each kind.
            (0..parts.len()).rev().filter_map(move |depth| recognise(&parts[..depth], parts[depth]))
        });
        found.min_by_key(|&(kind, _)| kind).map(|(kind, id)| Self {
            kind,
            id: id.into(),
            name: None,
        })
    }
}

fn recognise(above: &[&str], part: &str) -> Option<(OwnerKind, String)> {
    let is_under = |name| above.iter().any(|it| it.contains(name));
    let is_id = |id: &&str| {
        id.len() >= 32 && id.chars().all(|it| it.is_ascii_hexdigit() || "-_".contains(it))
    };
    let stem = part.trim_end_matches(".scope");
    // containerd can give a pod and its container one name, with colons between.
    let slice = part.split(['.', ':']).next().unwrap_or_default();
    let pod = slice.strip_prefix("pod").filter(|_| is_under("kubepods"));
    let pod = pod
        .or(slice.rsplit_once("-pod").map(|(_, uid)| uid).filter(|_| slice.contains("kubepods")))
        .filter(is_id);
    let is_slurms_own =
        above.last().is_some_and(|it| it.ends_with("slurmstepd.scope")) && part != "system";
    if let Some(job) =
        part.strip_prefix("job_").filter(|_| is_under("slurm")).or(is_slurms_own.then_some(part))
    {
        Some((OwnerKind::Slurm, job.to_owned()))
    } else if let Some(uid) = pod {
        Some((OwnerKind::Pod, uid.replace('_', "-")))
    } else if let Some(id) =
        stem.rsplit(['-', ':']).next().filter(is_id).filter(|id| id.len() == 64)
    {
        Some((OwnerKind::Container, id.to_owned()))
    } else if let Some(name) =
        part.strip_prefix("lxc.payload.").or((above == ["", "lxc"]).then_some(part))
    {
        Some((OwnerKind::Container, name.to_owned()))
    } else {
        let is_unit = matches!(part.rsplit_once('.'), Some((_, "service" | "scope")));
        is_unit.then(|| (OwnerKind::Unit, part.replace("\\x2d", "-")))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, &self.name) {
            (OwnerKind::Slurm, _) => write!(f, "slurm {}", self.id),
            (OwnerKind::Pod, Some(name)) => write!(f, "pod {name}"),
            (OwnerKind::Pod, None) => write!(f, "pod {:.8}", self.id),
            (OwnerKind::Container, _) if self.id.len() == 64 => {
                write!(f, "container {:.12}", self.id)
            }
            (OwnerKind::Container, _) => write!(f, "container {}", self.id),
            (OwnerKind::Unit | OwnerKind::Unknown, _) => write!(f, "{}", self.id),
        }
    }
}
