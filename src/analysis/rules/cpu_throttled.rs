//! A cgroup's quota of CPU time keeps its processes waiting.

use std::collections::BTreeMap;

use crate::analysis::findings::{Case, Check, Rule, RuleInput, Scope, Severity};
use crate::analysis::history::{Process, named};

pub const RULE: Rule =
    Rule::new("cpu-throttled", Severity::Warning, Scope::Job, "gpudog threads PIDS", check)
        .lingering()
        .about_cpus();

const ADVICE: &str = "Raise the quota (limits.cpu in Kubernetes, --cpus in Docker, CPUQuota in \
    systemd), or start fewer threads: programs size their pools by the node's CPUs, not by the quota.";

fn check(input: &RuleInput) -> Check {
    let mut groups = BTreeMap::<&str, (f64, f64, Vec<&Process>)>::new();
    for process in &input.processes {
        if let Some((quota, share)) = process
            .throttling()
            .filter(|&(_, share)| share >= input.thresholds.cpu_throttled_percent)
        {
            groups.entry(&quota.group).or_insert((quota.cpus, share, Vec::new())).2.push(process);
        }
    }
    let case = |(cpus, share, processes): (f64, f64, Vec<&Process>)| Case {
        message: format!(
            "The cgroup of {} uses up its quota of {} CPUs in {share:.0}% of its periods.",
            named(&processes),
            (cpus * 100.0).round() / 100.0,
        ),
        advice: ADVICE.to_owned(),
        pids: processes.iter().map(|process| process.pid()).collect(),
        ..Case::default()
    };
    Ok(groups.into_values().map(case).collect())
}
