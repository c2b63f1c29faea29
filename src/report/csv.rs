//! A snapshot as rows for a spreadsheet: the node, each GPU, and each process on each GPU.

use serde::Serialize;

use crate::findings::Snapshot;
use crate::history::{Gpu, Presence, Process};
use crate::metrics;
use crate::model::{Accuracy, Pid};

#[derive(Clone, Default, Serialize)]
struct Row<'a> {
    time: String,
    host: String,
    demo: bool,
    kind: &'static str,
    gpu: Option<u32>,
    uuid: Option<&'a str>,
    pid: Option<Pid>,
    name: Option<String>,
    state: Option<&'static str>,
    user: Option<String>,
    job: Option<String>,
    contexts: Option<u32>,
    contexts_accuracy: Option<Accuracy>,
    headroom: Option<u64>,
    utilisation_percent: Option<u32>,
    gpu_memory_bytes: Option<u64>,
    gpu_memory_total_bytes: Option<u64>,
    temperature_celsius: Option<u32>,
    power_watts: Option<u32>,
    cpu_percent: Option<u32>,
    host_memory_bytes: Option<u64>,
    command: Option<String>,
}

pub fn text(snapshot: &Snapshot, processes: &[&Process], with_header: bool) -> csv::Result<String> {
    let blank = Row {
        time: snapshot.now.rfc3339(),
        host: inert(&snapshot.inventory.host),
        demo: snapshot.inventory.demo,
        ..Row::default()
    };
    let mut writer = csv::WriterBuilder::new().has_headers(with_header).from_writer(Vec::new());
    writer.serialize(Row {
        kind: "node",
        state: Some(snapshot.inventory.driver.word()),
        cpu_percent: snapshot.host.cpu_percent.ok().map(|it| it.round() as u32),
        host_memory_bytes: snapshot.host.memory.ok().map(|it| it.used().0),
        ..blank.clone()
    })?;
    for gpu in &snapshot.gpus {
        writer.serialize(gpu_row(gpu, blank.clone()))?;
    }
    for process in processes {
        for on in process.gpus.iter().map(Some).chain(process.gpus.is_empty().then_some(None)) {
            writer.serialize(process_row(process, on, blank.clone()))?;
        }
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

fn gpu_row<'a>(gpu: &'a Gpu, blank: Row<'a>) -> Row<'a> {
    let (info, sample) = (&gpu.info, &gpu.sample);
    Row {
        kind: "gpu",
        gpu: Some(info.index),
        uuid: info.id.uuid(),
        name: info.name.as_deref().ok().map(inert),
        state: Some(sample.state.stable_name()),
        contexts: gpu.contexts.ok().map(|it| it.count),
        contexts_accuracy: gpu.contexts.ok().map(|it| it.accuracy),
        utilisation_percent: sample.utilisation_percent.ok(),
        gpu_memory_bytes: sample.memory.ok().map(|it| it.used.0),
        gpu_memory_total_bytes: sample.memory.ok().map(|it| it.total.0),
        temperature_celsius: sample.temperature_celsius.ok(),
        power_watts: sample.power_milliwatts.ok().map(|it| it.saturating_add(500) / 1000),
        ..blank
    }
}

fn process_row<'a>(process: &Process, on: Option<&'a Presence>, blank: Row<'a>) -> Row<'a> {
    let status = process.sample.status().ok();
    let contexts = on.map(|on| on.contexts).or(process.contexts.ok());
    Row {
        kind: "process",
        gpu: on.map(|on| on.index),
        uuid: on.and_then(|on| on.gpu.uuid()),
        pid: Some(process.pid()),
        name: status.map(|it| inert(&it.name)),
        state: status.map(|it| it.state.stable_name()),
        user: status.map(|it| inert(&it.user)),
        job: process.owner().ok().flatten().map(|it| inert(&it.to_string())),
        contexts: contexts.map(|it| it.count),
        contexts_accuracy: contexts.map(|it| it.accuracy),
        headroom: process.headroom().ok().map(|it| it.contexts),
        utilisation_percent: on.and_then(|on| on.client.utilisation_percent.ok()),
        gpu_memory_bytes: on.and_then(|on| on.client.memory.ok()).map(|it| it.0),
        cpu_percent: process.cpu_percent().ok().map(|it| it.round() as u32),
        host_memory_bytes: status.map(|it| it.resident.0),
        command: status.map(|_| inert(&metrics::command(process))),
        ..blank
    }
}

/// A spreadsheet would run text that begins like a formula, and in some locales a semicolon begins
/// a new cell.
fn inert(text: &str) -> String {
    let guarded = text.split(';').map(|part| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    });
    guarded.collect::<Vec<_>>().join(";")
}
