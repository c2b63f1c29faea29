//! A process has left one GPU, and is now on another.

use super::{Case, Rule, Scope, Severity};
use crate::history::History;
use crate::model::Timestamp;

pub const RULE: Rule =
    Rule { name: "gpu-hop", severity: Severity::Warning, scope: Scope::Job, check };

fn check(history: &History, _: Timestamp) -> Result<Vec<Case>, &'static str> {
    super::gpus(history).map(drop)?;
    let cases = history.processes.iter().filter_map(|process| {
        let hop = process.itinerary.hops.last().filter(|hop| process.itinerary.is_on(&hop.to))?;
        Some(Case {
            message: history.account_of(process, hop),
            advice: format!(
                "A new context goes to device 0 unless the program chooses again. Let it see only \
                 its own GPU: CUDA_VISIBLE_DEVICES={}, or `gpudog run --device`.",
                hop.from
            ),
            gpus: vec![hop.to.clone(), hop.from.clone()],
            pids: vec![process.pid()],
        })
    });
    Ok(cases.collect())
}
