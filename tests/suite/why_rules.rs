//! The rules `rank-behind` and `job-stalled`, on real Python processes.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::training::PythonJob;
use crate::support::unwatched::outside_kernels;
use crate::support::{finding_summaries, items, mentions, signal};
use crate::why::{WAITS, gpu_node, settled};

#[test]
fn rank_behind_is_graded_and_takes_the_place_of_other_findings() {
    let node = gpu_node();
    let job = PythonJob::of_states(&node, &[WAITS, "gpu+pipe"]);
    outside_kernels(&node, 1);
    let findings = || node.json("doctor --for 700ms --interval 100ms --silence job-stalled", 0);
    assert_eq!(finding_summaries(&findings()), [""; 0]);
    node.set("gpu0/busy_process", format!("{} 100", job.ranks[0]));
    node.configure(
        "[thresholds]\ncollective-timeout = '100ms'\nkernel-timeout = '100ms'\nidle-for = '200ms'",
    );
    let report = findings();
    assert_eq!(finding_summaries(&report), ["rank-behind warning job"]);
    mentions(
        &report["findings"][0]["message"],
        &format!("in AllReduce for rank 1 (pid {})", job.ranks[1]),
    );
    assert_eq!(report["findings"][0]["command"], format!("gpudog why {}", job.ranks[1]));

    let (_watch, mut snapshots) = node.watch();
    snapshots.until(|it| it["findings"][0]["rule"] == "rank-behind");
    signal(job.ranks[1], Signal::KILL);
    snapshots.until(|it| it["findings"][0]["message"].to_string().contains("rank 1 has ended"));
}

#[test]
fn job_stalled_is_for_a_job_that_had_launched_without_a_pause() {
    let node = gpu_node();
    node.configure("[thresholds]\nhang-after = '1s'");
    let [_idle, job] = ["gpu+sleep", "gpu+steps+pipe"].map(|it| PythonJob::of_states(&node, &[it]));
    let (_watch, mut snapshots) = node.watch();
    for _ in 0..20 {
        let is_launching = |it: &Value| it["launches_per_second"].as_f64() > Some(0.0);
        let snapshot = snapshots.until(|it| items(&it["processes"]).iter().any(is_launching));
        assert_eq!(snapshot["findings"], json!([]));
    }
    job.running.press_enter();
    let snapshot = snapshots.until(|it| it["findings"] != json!([]));
    assert_eq!(finding_summaries(&snapshot), ["job-stalled warning job"]);
    assert_eq!(snapshot["findings"][0]["pids"], json!(job.ranks));
    assert_eq!(settled(&node, job.ranks[0], "host-blocked")["is_hung"], true);
}
