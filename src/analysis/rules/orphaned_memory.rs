//! GPU memory is in use that no process owns.

use std::time::Duration;

use crate::analysis::findings::{Case, Check, Remembered, Rule, RuleInput, Scope, Severity, Since};
use crate::analysis::history::{Gpu, History};
use crate::model::{Bytes, GpuId, Reading, Timestamp};

pub const RULE: Rule = Rule::new(
    "orphaned-memory",
    Severity::Warning,
    Scope::Node,
    "sudo fuser -v /dev/nvidia*",
    check,
)
.remembers::<Orphaned>();

/// A process that ends leaves the driver's list before its memory is free.
const MIN_DURATION: Duration = Duration::from_secs(10);
/// Memory that may be in use with no process: the driver's own and, where its figure includes them,
/// its reserve and a display's frame buffers.
const UNOWNED_SLACK: Bytes = Bytes::mib(256);
const WIDE_UNOWNED_SLACK: Bytes = Bytes::gib(1);

#[derive(Clone, Default)]
struct Orphaned(Since<GpuId>);

impl Remembered for Orphaned {
    fn update(&mut self, history: &History, at: Timestamp) {
        let gpus = history.gpus.iter().filter(|gpu| unowned(gpu, history).is_some());
        self.0.update(gpus.map(|gpu| (gpu.info.id.clone(), (), at)));
    }
}

/// Memory that no living process accounts for.
fn unowned(Gpu { sample, contexts, .. }: &Gpu, history: &History) -> Option<Bytes> {
    // Each MIG instance keeps some for itself.
    let memory = sample.memory.ok().filter(|_| sample.instances.is_empty() && contexts.is_ok())?;
    let uses = history.processes.iter().flat_map(|it| &it.gpus).filter(|on| on.gpu == sample.id);
    let owned: Reading<Bytes> = uses.map(|on| on.client.memory).sum();
    let includes_more =
        memory.used + memory.free >= memory.total || sample.display_active == Ok(true);
    let slack = if includes_more { WIDE_UNOWNED_SLACK } else { UNOWNED_SLACK };
    Some(memory.used - owned.ok()?).filter(|&unowned| unowned > slack)
}

fn check(input: &RuleInput) -> Check {
    let gpus = input.gpus()?;
    if !input.inventory.sees_all_processes {
        return Err("some processes are hidden, by a container or by hidepid".into());
    }
    let cases = gpus.filter_map(|gpu| {
        let since = input.remembered::<Orphaned>().0.get(&gpu.info.id)?;
        let bytes = unowned(gpu, input)?;
        let lasts = input.has_lasted(since, MIN_DURATION);
        let message = format!("{} has {bytes} in use that no process owns.", gpu.label());
        let advice = format!(
            "`sudo fuser -v /dev/nvidia{}` shows who still has it open, often a dead job's \
             children. End those; if there are none, reset the GPU.",
            gpu.info.minor.map_or("*".to_owned(), |minor| minor.to_string()),
        );
        lasts.then(|| Case { pids: Vec::new(), ..Case::on_gpu(gpu, message, advice) })
    });
    Ok(cases.collect())
}
