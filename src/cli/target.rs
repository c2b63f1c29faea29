//! The processes that a command is about: pids, a job, a user or a GPU.

use anyhow::{anyhow, ensure};
use clap::Args;

use crate::analysis::{History, Process};
use crate::model::{Pid, ProcessId, Selector, Text};
use crate::os::process_tree;
use crate::runner::device_lookup::find_gpu;
use crate::words::joined;

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Target {
    /// These processes, with their descendants
    #[arg(value_name = "PID", value_delimiter = ',')]
    pub processes: Vec<u32>,
    /// The processes of this job that compute on a GPU: its id, or its name in the dashboard
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// This user's processes that compute on a GPU
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The processes that compute on this GPU: NVML index, UUID or its beginning, or PCI address
    #[arg(long, value_name = "GPU")]
    gpu: Option<Selector>,
}

impl Target {
    /// The processes that fit all the selectors. There is at least one.
    pub fn select(&self, history: &History) -> anyhow::Result<Vec<ProcessId>> {
        let mut named =
            process_tree::with_descendants(self.processes.iter().copied().map(Pid).collect());
        named.retain(|id| id.pid != Pid::own() && !process_tree::is_descendant(id.pid));
        let gpu = self.gpu.as_ref().map(|selector| find_gpu(&history.inventory, selector));
        let gpu = gpu.transpose().map_err(|reason| anyhow!(reason))?;
        let fits = |process: &&Process| {
            let mut computing = process.gpus.iter().filter(|on| on.client.kind.computes());
            let user = process.sample.status().map(|status| &*status.user);
            computing.any(|on| gpu.as_ref().is_none_or(|gpu| on.gpu == gpu.id))
                && !process.sample.is_mps_server()
                && !process.sample.ours
                && user.is_ok_and(|user| self.user.as_deref().is_none_or(|wanted| wanted == user))
                && self.job.as_deref().is_none_or(|job| is_in_job(process, job.trim()))
                && (self.processes.is_empty() || named.contains(&process.sample.id))
        };
        let selected = if self.job.is_none() && self.user.is_none() && gpu.is_none() {
            named.clone()
        } else {
            history.processes.iter().filter(fits).map(|process| process.sample.id).collect()
        };
        ensure!(
            !selected.is_empty(),
            "no running process fits {}. `gpudog snapshot` lists those on the GPUs.",
            self.label()
        );
        Ok(selected)
    }

    /// "pid 7, 9 and job 9904".
    pub fn label(&self) -> String {
        let pids = joined(&self.processes, ", ");
        let parts = [
            (!pids.is_empty()).then(|| format!("pid {pids}")),
            self.job.as_ref().map(|job| format!("job {job}")),
            self.user.as_ref().map(|user| format!("user {user}")),
            self.gpu.as_ref().map(|gpu| format!("GPU {gpu}")),
        ];
        Text::from(joined(parts.into_iter().flatten(), " and ")).to_string()
    }
}

/// A job answers to its id, its name, and its label with or without the kind.
fn is_in_job(process: &Process, wanted: &str) -> bool {
    process.job().ok().flatten().is_some_and(|job| {
        let label = job.to_string();
        let short = label.split_once(' ').map_or("", |(_, short)| short);
        !wanted.is_empty()
            && [&*job.id, &label, short].iter().any(|it| it.eq_ignore_ascii_case(wanted))
    })
}
