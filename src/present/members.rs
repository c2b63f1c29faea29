//! The processes that a signal is to go to.

use std::collections::BTreeSet;

use crate::model::{Member, Pid, Role};
use crate::words::joined;

/// These processes and their workers, with the launchers that have no other rank. It has no shell.
pub fn around(members: Vec<Member>, chosen: &[Pid]) -> Vec<Member> {
    let mut kept = BTreeSet::new();
    for member in &members {
        let is_kept = chosen.contains(&member.id.pid)
            || (member.role == Role::Worker && kept.contains(&member.parent));
        kept.extend(is_kept.then_some(member.id.pid));
    }
    for launcher in members.iter().rev().filter(|it| it.role == Role::Launcher) {
        let mut children =
            members.iter().filter(|it| it.parent == launcher.id.pid && it.role != Role::Other);
        kept.extend(children.all(|it| kept.contains(&it.id.pid)).then_some(launcher.id.pid));
    }
    members.into_iter().filter(|it| kept.contains(&it.id.pid) && !it.is_shell()).collect()
}

/// One line for each name and user, with every pid: "python of ml: 8120, 8160".
pub fn lines(members: &[Member]) -> Vec<String> {
    let (mut seen, mut lines) = (BTreeSet::new(), Vec::new());
    for Member { name, user, .. } in members.iter().filter(|it| seen.insert((&it.name, &it.user))) {
        let alike = members.iter().filter(|it| it.name == *name && it.user == *user);
        lines.push(format!("{name} of {user}: {}", joined(alike.map(|it| it.id.pid), ", ")));
    }
    lines
}
