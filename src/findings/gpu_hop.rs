//! A process has left one GPU, and is now on another.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::Timestamp;

pub const RULE: Rule = Rule::new("gpu-hop", Severity::Warning, Scope::Job, "gpudog devices", check);

fn check(history: &History, _: Timestamp) -> Check {
    super::gpus(history).map(drop)?;
    let cases = history.processes.iter().filter_map(|process| {
        let hop = process.itinerary.hops.last().filter(|hop| process.itinerary.is_on(&hop.to))?;
        let home = process.itinerary.home.as_ref()?;
        Some(Case {
            grade: (hop.to == *home).then_some((Severity::Info, Scope::Job)),
            message: history.account_of(process, hop),
            advice: format!(
                "A new context goes to device 0 unless the program chooses again. Let it see only \
                 its own GPU: CUDA_VISIBLE_DEVICES={home}, or `gpudog run --device`."
            ),
            gpus: vec![hop.to.clone(), hop.from.clone()],
            pids: vec![process.pid()],
            ..Case::default()
        })
    });
    Ok(cases.collect())
}
