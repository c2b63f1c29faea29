//! What a process's control groups, of version 1 or 2, leave it.

use std::path::{Path, PathBuf};

use super::root::{self, Root};
use super::stat::value_of;
use crate::model::{Limit, Room};

/// Version 1 writes "no limit" as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 62;

/// The tightest thread limit and the tightest memory limit, of those that are set.
pub(super) fn rooms(root: &Root, process: &Path) -> Vec<Room> {
    let membership = root::read_text(process.join("cgroup")).unwrap_or_default();
    let tightest = |controller, room: fn(&Path) -> Option<Room>| {
        let groups = lineage(root, &membership, controller);
        groups.iter().filter_map(|group| room(group)).min_by_key(|room| room.left)
    };
    [tightest("pids", thread_room), tightest("memory", memory_room)].into_iter().flatten().collect()
}

/// The folders of the process's group and of those above it, whose limits bind it too.
fn lineage(root: &Root, membership: &str, controller: &str) -> Vec<PathBuf> {
    let group_under = |wanted: &str| {
        membership.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == wanted).then_some(group)
        })
    };
    // Version 2's line names no controller, and its hierarchy has no subfolder.
    let found = [controller, ""].into_iter().find_map(|name| Some((name, group_under(name)?)));
    let Some((hierarchy, group)) = found else { return Vec::new() };
    let mount = root.path("sys/fs/cgroup").join(hierarchy);
    Path::new(group.trim_start_matches('/')).ancestors().map(|group| mount.join(group)).collect()
}

/// The number in the first of these files that holds one. "max" is none.
fn number(group: &Path, files: &[&str]) -> Option<u64> {
    files.iter().find_map(|file| root::read_text(group.join(file)).ok()?.trim().parse().ok())
}

fn thread_room(group: &Path) -> Option<Room> {
    let total = number(group, &["pids.max"])?;
    let left = total.saturating_sub(number(group, &["pids.current"])?);
    Some(Room { limit: Limit::CgroupThreads, left, total })
}

fn memory_room(group: &Path) -> Option<Room> {
    let total =
        number(group, &["memory.max", "memory.limit_in_bytes"]).filter(|&n| n < UNLIMITED)?;
    let charged = number(group, &["memory.current", "memory.usage_in_bytes"])?;
    // Cached files are charged to the group, but give way to an allocation.
    let stat = root::read_text(group.join("memory.stat")).unwrap_or_default();
    let cached: u64 = ["inactive_file ", "active_file "]
        .iter()
        .filter_map(|key| {
            let value = value_of(&stat, &format!("total_{key}")).or(value_of(&stat, key));
            value?.parse::<u64>().ok()
        })
        .sum();
    let left = total.saturating_sub(charged.saturating_sub(cached));
    Some(Room { limit: Limit::CgroupMemory, left, total })
}
