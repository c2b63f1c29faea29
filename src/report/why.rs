//! `gpudog why` and `gpudog profile` as text.

use super::table::{aligned, sections, titled};
use crate::analysis::why::Diagnosis;
use crate::analysis::{Process, Snapshot};
use crate::model::{Absent, Pid, Profile, Reading};
use crate::present::job_past::Past;
use crate::present::{DEMO_MARK, ended, profile, why};
use crate::words::{HOW_TO_GET_ACCESS, joined};

const NO_JOB: &str = "No job computes on a GPU.";
const MAX_FAILED: usize = 8;
const MAX_KERNELS: usize = 20;

fn with_marks(is_demo: bool, parts: Vec<String>) -> String {
    let marks = [(is_demo, DEMO_MARK), (parts.is_empty(), NO_JOB)];
    sections(marks.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()).chain(parts))
}

fn plain(lines: Vec<why::Line>) -> String {
    joined(lines.into_iter().map(|line| line.lead + &line.text), "\n")
}

/// Among several jobs, one that is well gets only its verdict.
pub(super) fn verdict(diagnosis: &Diagnosis, is_among_others: bool) -> String {
    if is_among_others && !diagnosis.verdict.state.is_problem() {
        return why::brief(diagnosis);
    }
    plain(why::lines(diagnosis))
}

pub fn text(diagnoses: &[Diagnosis], snapshot: &Snapshot) -> String {
    let with_past = |diagnosis: &Diagnosis| {
        let Past { findings, failed } = Past::of(diagnosis, snapshot);
        let failed = failed.into_iter().take(MAX_FAILED);
        let failed = failed.map(|it| ended::sentence(it, &snapshot.inventory, snapshot.time()));
        let lines = findings.into_iter().map(|it| it.case.message.clone()).chain(failed);
        let past = titled("Also known about this job:", lines.map(|line| format!("  {line}")));
        let is_among_others = diagnoses.len() > 1;
        let has_more = !is_among_others || diagnosis.verdict.state.is_problem() || !past.is_empty();
        has_more
            .then(|| sections([verdict(diagnosis, is_among_others), past]).trim_end().to_owned())
    };
    let summary = Some(plain(why::summary(diagnoses))).filter(|it| !it.is_empty());
    let parts = summary.into_iter().chain(diagnoses.iter().filter_map(with_past));
    with_marks(snapshot.inventory.demo, parts.collect())
}

pub fn profiles(profiles: &[(Pid, Reading<Profile>)], snapshot: &Snapshot) -> String {
    let process = |(pid, reading): &(Pid, Reading<Profile>)| {
        let label =
            snapshot.process(*pid).map_or_else(|| format!("pid {pid}"), Process::full_label);
        let mut profile = match reading {
            Ok(profile) => profile.clone(),
            Err(Absent::NoPermission) => return format!("{label}: denied. {HOW_TO_GET_ACCESS}"),
            Err(reason) => {
                return format!("{label}: its kernels can't be seen: {}.", reason.explanation());
            }
        };
        profile.truncate(MAX_KERNELS);
        let rows = profile::rows(&profile)
            .into_iter()
            .map(|row| vec![profile.share(row.samples), row.samples.to_string(), row.name]);
        let table = profile::accuracy(&profile).map(|note| {
            format!(
                "\n{}\n{note}",
                aligned(&[("share", true), ("samples", true), ("kernel", false)], rows)
            )
        });
        format!("{label}\n{}{}", profile::summary(&profile), table.unwrap_or_default())
    };
    with_marks(snapshot.inventory.demo, profiles.iter().map(process).collect())
}
