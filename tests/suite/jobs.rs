//! Whose a process is, and filtering and grouping by that.

use gpudog::model::Job;
use proptest::prelude::*;
use serde_json::json;

use crate::parsers::seeded;
use crate::support::node::Node;
use crate::support::proc_tree::{Process, Tree};
use crate::support::terminal::{ENTER, Terminal};
use crate::support::{GIB, column};

const UID: &str = "5f2a9c1e-0b7d-4e55-9a10-3c6d8e2f4b71";

#[test]
fn jobs_are_read_from_cgroups_of_both_versions() {
    let (id, escaped) = ("3fa9".repeat(16), UID.replace('-', "_"));
    for (membership, expected) in [
        (
            "4:cpuset:/slurm/uid_1000/job_9911/step_0\n1:name=systemd:/system.slice/slurmd.service"
                .into(),
            "slurm 9911",
        ),
        ("0::/system.slice/slurmstepd.scope/job_9911/step_batch/user/task_0".into(), "slurm 9911"),
        (
            "0::/system.slice/node7_slurmstepd.scope/sEKNKTV3WPV500/step_0/user".into(),
            "slurm sEKNKTV3WPV500",
        ),
        ("0::/system.slice/slurmstepd.scope/system".into(), "slurmstepd.scope"),
        (format!("3:memory:/kubepods/burstable/pod{UID}/{id}"), "pod 5f2a9c1e"),
        (
            format!(
                "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{escaped}.slice/cri-containerd-{id}.scope"
            ),
            "pod 5f2a9c1e",
        ),
        (
            format!(
                "0::/system.slice/containerd.service/kubepods-pod{escaped}.slice:cri-containerd:{id}"
            ),
            "pod 5f2a9c1e",
        ),
        (format!("5:devices:/docker/{id}"), "container 3fa93fa93fa9"),
        (format!("0::/system.slice/docker-{id}.scope"), "container 3fa93fa93fa9"),
        (
            format!("0::/user.slice/user@1000.service/user.slice/libpod-{id}.scope/container"),
            "container 3fa93fa93fa9",
        ),
        ("0::/lxc.payload.lab/system.slice/x.service".into(), "container lab"),
        ("0::/user.slice/user@1000.service/app.slice/my\\x2dlab.service".into(), "my-lab.service"),
        ("0::/user.slice/user-1000.slice/session-3.scope".into(), "session-3.scope"),
        ("0::/".into(), ""),
        ("0::/home/job_7".to_owned(), ""),
    ] {
        assert_eq!(
            Job::parse(&membership).map(|it| it.to_string()).unwrap_or_default(),
            expected,
            "{membership}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_jobs_own_sub_cgroups_do_not_change_its_owner(below in "[^\n]{0,60}") {
        prop_assume!(!below.contains("job_"));
        let owner = Job::parse(&format!("0::/slurm/uid_1/job_42/{below}"));
        prop_assert_eq!(owner.map(|it| it.to_string()), Some("slurm 42".to_owned()));
    }
}

fn three_jobs() -> (Node, Tree) {
    let (node, tree) = Tree::with_gpus(1);
    let slurm = "0::/slurm/uid_1/job_42/step_0".to_owned();
    for (pid, name, group) in [
        (700, "rank0", &slurm),
        (800, "server", &format!("0::/kubepods/pod{UID}/x")),
        (900, "rank1", &slurm),
    ] {
        tree.add(&Process::new(pid, name, &[(0, 2)]));
        tree.write(&format!("proc/{pid}/cgroup"), group);
    }
    tree.write(&format!("var/log/pods/prod_llm-0_{UID}/log"), "");
    node.set("gpu0/compute", [700, 800, 900].map(|pid| format!("{pid} {GIB}\n")).concat());
    (node, tree)
}

#[test]
fn a_snapshot_is_filtered_and_grouped_by_job() {
    let (node, _tree) = three_jobs();
    let pods = node.json("snapshot --filter POD", 0);
    assert_eq!(
        column(&pods["processes"], "job"),
        json!([{"kind": "pod", "id": UID, "name": "prod/llm-0"}])
    );
    let groups = &node.json("snapshot --group-by job", 0)["groups"];
    assert_eq!(column(groups, "pids"), json!([[700, 900], [800]]));
    assert_eq!([&groups[0]["contexts"], &groups[0]["memory_bytes"]], [&json!(4), &json!(2 * GIB)]);
    node.run("snapshot --group-by user")
        .prints("pod prod/llm-0")
        .prints("root           3    6  3.0 GiB");
}

#[test]
fn the_dashboard_is_filtered_and_grouped_by_user_and_job() {
    let (node, _tree) = three_jobs();
    let terminal = Terminal::open(&node, "", 150, 40);
    terminal.shows_row(&["700", "root", "slurm", "42", "rank0"]);
    terminal.press("g").shows_row(&["all", "6", "3.0", "GiB", "root:", "3", "processes"]);
    terminal.press("g").shows_row(&["all", "4", "2.0", "GiB", "slurm", "42:", "2", "processes"]);
    terminal.press(&format!("/slurm 42{ENTER}")).loses("prod/llm-0").shows("rank1");
}
