//! The lines of a feed that crosses a network or is stored: each sample as its changes from the last.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LONGEST_INTERVAL, patch};
use crate::model::{Event, Inventory, Pid, ProcessSample, Record, Sample};

/// Its first three kinds are written as `Record`'s are.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Line {
    Inventory(Inventory),
    Sample(Sample),
    Event(Event),
    Changes(Changes),
}

/// Processes go by pid, so that one's coming does not shift the others. Their threads are apart,
/// because most samples leave them out.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    node: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pids: Option<Vec<Pid>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    processes: BTreeMap<Pid, Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    threads: BTreeMap<Pid, Value>,
}

/// What both ends of a stream know already.
#[derive(Default)]
pub struct Base {
    node: Value,
    pids: Vec<Pid>,
    processes: BTreeMap<Pid, Known>,
}

#[derive(Default)]
struct Known {
    process: Value,
    threads: Value,
}

/// Moves `known` on, and returns how it changed.
fn renew(known: &mut Value, new: Value) -> Option<Value> {
    patch::between(&std::mem::replace(known, new), known)
}

impl Base {
    pub fn encode(&mut self, record: &Record) -> io::Result<Line> {
        let sample = match record {
            Record::Inventory(inventory) => return Ok(Line::Inventory(inventory.clone())),
            Record::Event(event) => return Ok(Line::Event(event.clone())),
            Record::Sample(sample) => sample,
        };
        let mut node = serde_json::to_value(sample)?;
        let mut processes = std::mem::replace(&mut node["processes"], Value::Array(Vec::new()));
        let mut changes =
            Changes { node: renew(&mut self.node, node).unwrap_or(0.into()), ..Changes::default() };
        let pids: Vec<Pid> = sample.processes.iter().map(|process| process.id.pid).collect();
        if pids != self.pids {
            changes.pids = Some(pids.clone());
            self.keep_only(pids);
        }
        for (&pid, process) in self.pids.iter().zip(processes.as_array_mut().into_iter().flatten())
        {
            let known = self.processes.entry(pid).or_default();
            if let Some(threads) = process.as_object_mut().and_then(|it| it.remove("threads")) {
                changes.threads.insert(pid, renew(&mut known.threads, threads).unwrap_or(0.into()));
            }
            changes.processes.extend(renew(&mut known.process, process.take()).map(|it| (pid, it)));
        }
        Ok(Line::Changes(changes))
    }

    pub fn decode(&mut self, line: Line) -> io::Result<Record> {
        let mut changes = match line {
            Line::Inventory(it) if it.interval > LONGEST_INTERVAL => {
                return Err(io::Error::other("the interval is over an hour"));
            }
            Line::Inventory(inventory) => return Ok(Record::Inventory(inventory)),
            Line::Sample(sample) => return Ok(Record::Sample(sample)),
            Line::Event(event) => return Ok(Record::Event(event)),
            Line::Changes(changes) => changes,
        };
        patch::apply(&mut self.node, changes.node)?;
        let mut sample = Sample::deserialize(&self.node)?;
        if let Some(pids) = changes.pids {
            self.keep_only(pids);
        }
        for pid in &self.pids {
            let known = self.processes.entry(*pid).or_default();
            if let Some(patch) = changes.processes.remove(pid) {
                patch::apply(&mut known.process, patch)?;
            }
            let mut process = ProcessSample::deserialize(&known.process)?;
            if let Some(patch) = changes.threads.remove(pid) {
                patch::apply(&mut known.threads, patch)?;
                process.threads = Some(Vec::deserialize(&known.threads)?);
            }
            sample.processes.push(process);
        }
        Ok(Record::Sample(sample))
    }

    fn keep_only(&mut self, pids: Vec<Pid>) {
        let mut earlier = std::mem::take(&mut self.processes);
        self.processes = pids.iter().filter_map(|pid| earlier.remove_entry(pid)).collect();
        self.pids = pids;
    }
}
