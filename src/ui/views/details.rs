//! Everything about one GPU, device, process, job or event.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::{gpu_identity, gpus, health, kernels, threads};
use crate::analysis::{Gpu, Process, Snapshot, Tone};
use crate::model::{Focus, GpuState, JobKind, OpenClDevice};
use crate::present::{self, Facts, metrics};
use crate::ui::canvas::{Canvas, padded};
use crate::ui::row::Row;
use crate::ui::text::{fact_lines, fact_width};
use crate::words::{Value, age, cell, counted, explained, explained_contexts, joined};

pub fn draw(canvas: &mut Canvas, mut area: Rect, row: &Row) {
    let (snapshot, theme, width) = (canvas.snapshot, canvas.theme, area.width.saturating_sub(4));
    let lines_of = |facts: Facts| fact_lines(&facts, theme, width);
    let found = match row {
        Row::Gpu(id) => snapshot.history.gpu(id).map(|gpu| {
            canvas.drawn.threads = Focus::Gpus;
            let lines = lines_of(gpu_facts(gpu, snapshot));
            let spare =
                usize::from(area.height).saturating_sub(lines.len() + canvas.frame_height());
            gpus::draw_graphs(canvas, &mut area, gpu, spare);
            (gpu.label(), lines)
        }),
        Row::Device(address) => {
            (snapshot.inventory.other_devices().find(|it| it.address == *address))
                .map(|device| (address.to_string(), lines_of(device_facts(device))))
        }
        Row::Operation(id) => match snapshot.operations.stress(*id) {
            Some(stress) => Some((
                format!("Stress {id}"),
                lines_of(present::stress::facts(stress, fact_width(width))),
            )),
            None => snapshot
                .kernel(*id)
                .map(|_| (format!("Kernel {id}"), kernels::lines(canvas, *id, width))),
        },
        Row::Event(number) => {
            snapshot.log.entries.iter().find(|entry| entry.number == *number).map(|entry| {
                let mut facts = Facts::default();
                facts.add("time", entry.at.rfc3339());
                facts.add_toned("event", entry.tone, entry.text.to_string());
                ("Event".to_owned(), lines_of(facts))
            })
        }
        _ => row.process(snapshot).map(|process| {
            let mut lines = lines_of(process_facts(process, snapshot));
            if process.sample.status.is_ok() {
                lines.push(Line::default());
                lines.extend(threads::lines_of(canvas, process, usize::MAX, width));
            }
            (process.sample.label(), lines)
        }),
    };
    let gone = || ("Details".to_owned(), vec![Line::styled("It is gone. Press Esc.", theme.dim)]);
    let (title, lines) = found.unwrap_or_else(gone);
    let inner = canvas.panel(area, title, "");
    canvas.put_scrolled(padded(inner), lines);
}

fn gpu_facts(gpu: &Gpu, snapshot: &Snapshot) -> Facts {
    let (info, sample, mut facts) = (&gpu.info, &gpu.sample, Facts::default());
    if sample.state != GpuState::Ok {
        let state = sample.state.stable_name();
        let silence = age(snapshot.now.since(sample.read_at));
        facts.add_toned("state", Tone::Bad, format!("{state}; no reading for {silence}"));
    }
    facts.add("name", explained(info.name.clone()));
    facts.add("UUID", info.id.uuid().unwrap_or("unknown"));
    gpu_identity::add_numbers(&mut facts, info, &snapshot.inventory);
    for (label, text) in metrics::GPU.all.iter().filter_map(|it| it.detail_line(gpu, snapshot)) {
        facts.add(label, text);
    }
    health::add_health(&mut facts, gpu);
    health::add_instances(&mut facts, &sample.instances);
    facts
}

fn device_facts(device: &OpenClDevice) -> Facts {
    let mut facts = Facts::default();
    facts.add("name", device.name.to_string());
    facts.add("platform", device.platform_name.to_string());
    let kind = if device.is_cpu { "a CPU" } else { "an accelerator" };
    facts.add("device", format!("{kind} with {}", counted(device.compute_units, "compute unit")));
    facts.add(
        "readings",
        "None: NVML does not cover it. Kernels and stress run on it all the same.",
    );
    facts
}

fn process_facts(process: &Process, snapshot: &Snapshot) -> Facts {
    let (status, mut facts) = (process.sample.status(), Facts::default());
    facts.add("command", metrics::command(process));
    facts.add("user", explained(status.map(|status| &status.user)));
    facts.add(
        "job",
        explained(process.job().map(|job| {
            job.map_or("none".to_owned(), |it| match it.kind {
                JobKind::Pod | JobKind::Container => format!("{it} ({})", it.id),
                _ => it.to_string(),
            })
        })),
    );
    facts.add("state", explained(status.map(|status| status.state.stable_name())));
    let cpu = status.map(|status| {
        let (load, threads) = (
            cell(process.cpu_percent().map(Value::Percent)),
            counted(status.thread_count, "thread"),
        );
        format!("{load} in {threads}; the main thread may use {}", status.allowed_cpus)
    });
    facts.add("CPU", explained(cpu));
    facts.add("host memory", explained(status.map(|status| status.resident)));
    let gpus = process.gpus.iter().map(|on| {
        let busy = cell(on.client.utilisation_percent.map(Value::WholePercent));
        let held = counted(on.contexts, "context");
        let instances = snapshot.gpu(&on.gpu).into_iter().flat_map(|gpu| &gpu.sample.instances);
        let own =
            instances.filter(|it| it.pids.as_ref().is_ok_and(|pids| pids.contains(&process.pid())));
        let part = joined(own.map(|it| format!(" MIG {}", it.index)), ",");
        format!(
            "GPU {}{part}: {held}, memory {}, utilisation {busy}",
            on.index,
            cell(on.client.memory)
        )
    });
    facts.add_lines("GPUs", gpus);
    gpu_identity::add_travels(&mut facts, process, snapshot);
    let watched = process.watch.as_ref().map(|watch| {
        format!("watched by `gpudog run`; {} so far", counted(watch.launches, "launch"))
    });
    if !process.sample.ours {
        let otherwise =
            || format!("not watched, or watched by another user. {}", kernels::HOW_TO_WATCH);
        facts.add("kernels", watched.unwrap_or_else(otherwise));
    }
    facts.add("contexts", explained_contexts(process.contexts));
    add_headroom(&mut facts, process);
    facts
}

/// The tightest limit first.
pub fn add_headroom(facts: &mut Facts, process: &Process) {
    let headroom = process.headroom().map(|room| {
        format!("{} more, then it runs out of {}", room.contexts, room.limited_by.noun())
    });
    facts.add("headroom", explained(headroom));
    let Ok((capacities, cost)) = &process.limits else { return };
    let mut limits: Vec<_> = (capacities.iter())
        .filter_map(|room| Some((room.fits(cost)?, room, room.limit.part_of(cost)?)))
        .collect();
    limits.sort_by_key(|&(fits, ..)| fits);
    let lines = limits.iter().map(|&(fits, room, each)| {
        format!("{}: {room}; {fits} more at {} each", room.limit.noun(), room.limit.amount(each))
    });
    facts.add_lines("limits", lines);
}
