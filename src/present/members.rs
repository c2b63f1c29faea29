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

/// One line for each role, name and user, with every pid: "worker python of ml: 8131, 8132".
pub fn lines(members: &[Member]) -> Vec<String> {
    let label = |Member { name, user, role, .. }: &Member| match role {
        Role::Launcher | Role::Worker => format!("{} {name} of {user}", role.stable_name()),
        Role::Main | Role::Other => format!("{name} of {user}"),
    };
    let (labels, mut seen): (Vec<_>, _) = (members.iter().map(label).collect(), BTreeSet::new());
    let line = |label: &String| {
        let alike = members.iter().zip(&labels).filter(|it| it.1 == label);
        format!("{label}: {}", joined(alike.map(|it| it.0.id.pid), ", "))
    };
    labels.iter().filter(|label| seen.insert(*label)).map(line).collect()
}
