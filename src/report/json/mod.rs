//! The JSON documents. docs/json.md describes every field.
//!
//! Their fields are named here or in the tables of metrics, so the model can change without breaking
//! a script. Jobs and plain enumerations have the names that `wire` gives them.

pub mod findings;
pub mod fleet;
pub mod launch;
mod metrics;
pub mod placement;
pub mod run;
pub mod snapshot;
pub mod stress;
mod trials;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::Snapshot;
use crate::model::{Absent, Api, Fault, Headroom, Reading, Target, Text, Timestamp};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a, Body> {
    schema: u32,
    host: &'a str,
    time: String,
    demo: bool,
    #[serde(flatten)]
    body: Body,
}

impl<'a, Body: Serialize> Document<'a, Body> {
    fn new(host: &'a str, time: Timestamp, demo: bool, body: Body) -> Self {
        Self { schema: SCHEMA, host, time: time.rfc3339(), demo, body }
    }

    fn of(snapshot: &'a Snapshot, body: Body) -> Self {
        let inventory = &snapshot.history.inventory;
        Self::new(&inventory.host, snapshot.now, inventory.demo, body)
    }

    fn line(&self) -> String {
        serde_json::to_string(self).expect("every key is a string") + "\n"
    }
}

/// One line.
pub fn document(snapshot: &Snapshot, body: impl Serialize) -> String {
    Document::of(snapshot, body).line()
}

pub fn stamped(host: &str, time: Timestamp, demo: bool, body: impl Serialize) -> String {
    Document::new(host, time, demo, body).line()
}

/// Why each of an object's null fields is null.
#[derive(Default, Serialize)]
struct Unavailable(BTreeMap<&'static str, Absent>);

impl Unavailable {
    fn note<T>(&mut self, field: &'static str, reading: Reading<T>) -> Option<T> {
        reading.map_err(|reason| self.0.insert(field, reason)).ok()
    }
}

/// Builds an object whose `readings` become null where they are absent, with the reason under
/// `unavailable`. It saves naming each such field twice.
macro_rules! object {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }
     readings { $($name:ident: $reading:expr),* $(,)? }) => {{
        let mut unavailable = super::Unavailable::default();
        $type {
            $($field: $value,)*
            $($name: unavailable.note(stringify!($name), $reading),)*
            unavailable,
        }
    }};
}
use object;

fn tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

#[derive(Serialize)]
struct Error {
    kind: &'static str,
    call: Option<Text>,
    code: Option<i32>,
    name: Option<Text>,
    message: String,
}

impl From<&Fault> for Error {
    fn from(fault: &Fault) -> Self {
        let (kind, call, name) = match fault.clone() {
            Fault::Driver { call, name, .. } => ("driver", Some(call), Some(name)),
            Fault::WrongResult(_) => ("wrong-result", None, None),
            Fault::Crash(_) => ("crash", None, None),
            Fault::Exit(_) => ("exit", None, None),
        };
        Self { kind, call, code: fault.code(), name, message: fault.to_string() }
    }
}

#[derive(Serialize)]
struct Device<'a> {
    label: &'a str,
    name: &'a str,
    api: Api,
    gpu_uuid: Option<&'a str>,
}

impl<'a> From<&'a Target> for Device<'a> {
    fn from(target: &'a Target) -> Self {
        let gpu_uuid = target.gpu().and_then(|id| id.uuid());
        Self { label: &target.label, name: &target.name, api: target.api, gpu_uuid }
    }
}

#[derive(Serialize)]
struct Ceiling {
    contexts: u64,
    limited_by: &'static str,
}

impl From<Headroom> for Ceiling {
    fn from(Headroom { contexts, limited_by }: Headroom) -> Self {
        Self { contexts, limited_by: limited_by.resource() }
    }
}
