//! A snapshot as Prometheus's metrics. No label names a process or a kernel, so all are bounded.

use std::collections::BTreeMap;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder, proto};

use crate::findings::{RuleName, Snapshot};
use crate::history::{Endings, Gpu, Process};
use crate::model::{Accuracy, GpuId, GpuState, Health, LiveKernel, Text, Timestamp, Urgency};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What a reading of one GPU is worked out from.
struct Scene<'a> {
    gpu: &'a Gpu,
    processes: Vec<&'a Process>,
    kernels: Vec<&'a LiveKernel>,
    now: Timestamp,
}

impl Scene<'_> {
    fn health(&self) -> Option<&Health> {
        self.gpu.health.as_ref().ok().filter(|_| self.gpu.sample.state == GpuState::Ok)
    }

    fn longest_kernel(&self) -> Option<&LiveKernel> {
        let running = self.kernels.iter().filter(|it| it.running_since.is_some());
        running.min_by_key(|it| it.running_since).copied()
    }
}

type Read = fn(&Scene) -> Option<f64>;

/// The name after `gpudog_gpu_`, the help, and the value if it is known.
#[rustfmt::skip]
const OF_A_GPU: &[(&str, &str, Read)] = &[
    ("up", "Whether the GPU answers.", |it| Some((it.gpu.sample.state == GpuState::Ok).into())),
    ("data_age_seconds", "Time since the GPU last answered.", |it| Some(it.now.since(it.gpu.sample.read_at).as_secs_f64())),
    ("utilisation_ratio", "Share of the time that a kernel ran.", |it| Some(f64::from(it.gpu.sample.utilisation_percent.ok()?) / 100.0)),
    ("memory_used_bytes", "Memory in use.", |it| Some(it.gpu.sample.memory.ok()?.used.0 as f64)),
    ("memory_size_bytes", "Memory in all.", |it| Some(it.gpu.sample.memory.ok()?.total.0 as f64)),
    ("temperature_celsius", "Temperature of the chip.", |it| Some(it.gpu.sample.temperature_celsius.ok()?.into())),
    ("power_watts", "Power drawn.", |it| Some(f64::from(it.gpu.sample.power_milliwatts.ok()?) / 1e3)),
    ("power_limit_watts", "The limit on power.", |it| Some(f64::from(it.gpu.sample.power_limit_milliwatts.ok()?) / 1e3)),
    ("sm_clock_hertz", "Clock of the multiprocessors.", |it| Some(f64::from(it.gpu.sample.sm_clock_mhz.ok()?) * 1e6)),
    ("processes", "Processes that the driver lists.", |it| it.gpu.sample.clients.is_ok().then(|| it.gpu.sample.pids().len() as f64)),
    ("contexts", "Contexts of all processes.", |it| Some(it.gpu.contexts.ok()?.count.into())),
    ("contexts_exact", "Whether that count is exact.", |it| Some((it.gpu.contexts.ok()?.accuracy == Accuracy::Exact).into())),
    ("least_headroom_contexts", "How many more contexts fit in the process that has room for the fewest.", |it| {
        Some(it.processes.iter().filter_map(|it| Some(it.headroom().ok()?.contexts)).min()? as f64)
    }),
    ("running_kernel_seconds", "How long the oldest watched kernel has run.", |it| Some(it.longest_kernel()?.elapsed(it.now)?.as_secs_f64())),
    ("running_kernel_timeout_seconds", "The timeout of that kernel.", |it| Some(it.longest_kernel()?.timeout?.as_secs_f64())),
    ("overdue_kernels", "Watched kernels that run past their timeout.", |it| {
        Some(it.kernels.iter().filter(|kernel| kernel.urgency(it.now) == Urgency::Overdue).count() as f64)
    }),
    ("ecc_corrected_errors_total", "Corrected ECC errors since the driver was loaded.", |it| Some(it.health()?.ecc.ok()?.corrected as f64)),
    ("ecc_uncorrected_errors_total", "Uncorrected ECC errors since the driver was loaded.", |it| Some(it.health()?.ecc.ok()?.uncorrected as f64)),
];

#[derive(Default)]
struct Page(Registry);

impl Page {
    /// A family with no row is left out.
    fn add<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        const VALID: &str = "the names are constants, each used once";
        let options = Opts::new(name, help).namespace("gpudog");
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels).expect(VALID);
            rows.into_iter().for_each(|(key, value)| family.with_label_values(&key).inc_by(value));
            self.0.register(Box::new(family)).expect(VALID);
        } else {
            let family = GaugeVec::new(options, &labels).expect(VALID);
            rows.into_iter().for_each(|(key, value)| family.with_label_values(&key).add(value));
            self.0.register(Box::new(family)).expect(VALID);
        }
    }

    fn text(&self) -> String {
        encode(&self.0.gather())
    }
}

fn encode(families: &[proto::MetricFamily]) -> String {
    TextEncoder.encode_to_string(families).expect("every family has a name and a row")
}

pub fn text(snapshot: &Snapshot) -> String {
    let page = beginning(snapshot, snapshot.inventory.driver.word());
    add_gpus(&page, snapshot);
    add_findings(&page, snapshot);
    page.text()
}

/// What only a gpudog that stays can count.
pub fn counters(snapshot: &Snapshot) -> String {
    let of_gpu = |gpu: &Gpu| {
        (gpu.info.id.to_string(), snapshot.endings.get(&gpu.info.id).cloned().unwrap_or_default())
    };
    let all: Vec<(String, Endings)> = snapshot.gpus.iter().map(of_gpu).collect();
    let page = Page::default();
    let overdue = all.iter().map(|(uuid, endings)| ([uuid.clone()], endings.overdue as f64));
    page.add(
        "gpu_kernel_timeouts_total",
        "Watched kernels that ended at or past their timeout.",
        ["uuid"],
        overdue,
    );
    let mut durations = proto::MetricFamily::default();
    durations.set_name("gpudog_gpu_kernel_duration_seconds".into());
    durations.set_help("Watched kernels that ran for 100 ms or more, or timed out.".into());
    durations.set_field_type(proto::MetricType::HISTOGRAM);
    durations.set_metric(all.iter().map(|(uuid, endings)| histogram(uuid, endings)).collect());
    if all.is_empty() { String::new() } else { page.text() + &encode(&[durations]) }
}

fn histogram(uuid: &str, endings: &Endings) -> proto::Metric {
    let buckets = Endings::BOUNDS.into_iter().zip(endings.at_most).map(|(bound, count)| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    });
    let (mut label, mut histogram) = (proto::LabelPair::default(), proto::Histogram::default());
    label.set_name("uuid".into());
    label.set_value(uuid.into());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(endings.count);
    histogram.set_sample_sum(endings.seconds);
    let mut metric = proto::Metric::from_label(vec![label]);
    metric.set_histogram(histogram);
    metric
}

/// While nothing is being read, and so the last readings must not pass for current ones.
pub fn text_without_readings(snapshot: &Snapshot, state: &str) -> String {
    beginning(snapshot, state).text()
}

fn beginning(snapshot: &Snapshot, state: &str) -> Page {
    let page = Page::default();
    let about = [env!("CARGO_PKG_VERSION").to_owned(), snapshot.inventory.demo.to_string()];
    page.add(
        "info",
        "This gpudog, and whether its data is simulated.",
        ["version", "demo"],
        [(about, 1.0)],
    );
    page.add(
        "driver_state",
        "1 for the state of NVIDIA's driver.",
        ["state"],
        [([state.into()], 1.0)],
    );
    let time = snapshot.sampled_at().map(|at| ([], at.since(Timestamp(0)).as_secs_f64()));
    page.add("sample_timestamp_seconds", "When the node was last read.", [], time);
    let age = snapshot.sampled_at().map(|at| ([], snapshot.now.since(at).as_secs_f64()));
    page.add("sample_age_seconds", "Time since the node was last read.", [], age);
    page
}

fn add_gpus(page: &Page, snapshot: &Snapshot) {
    let scenes: Vec<Scene> = snapshot.gpus.iter().map(|gpu| scene(snapshot, gpu)).collect();
    for (name, help, read) in OF_A_GPU {
        let rows = scenes.iter().filter_map(|it| Some(([it.gpu.info.id.to_string()], read(it)?)));
        page.add(&format!("gpu_{name}"), help, ["uuid"], rows);
    }
    let names = snapshot.gpus.iter().map(|Gpu { info, .. }| {
        let [name, address] =
            [&info.name, &info.pci_address].map(|it| it.as_ref().map(Text::to_string));
        (
            [
                info.id.to_string(),
                info.index.to_string(),
                name.unwrap_or_default(),
                address.unwrap_or_default(),
            ],
            1.0,
        )
    });
    page.add(
        "gpu_info",
        "What else a GPU is called.",
        ["uuid", "index", "name", "pci_address"],
        names,
    );
    let latest: BTreeMap<_, _> = (snapshot.xids.0.iter())
        .filter(|logged| !logged.xid.is_deliberate)
        .map(|it| {
            (
                [uuid(it.xid.gpu.as_ref()), it.xid.code.to_string()],
                it.at.since(Timestamp(0)).as_secs_f64(),
            )
        })
        .collect();
    page.add(
        "gpu_last_xid_timestamp_seconds",
        "When this Xid was last logged.",
        ["uuid", "code"],
        latest,
    );
}

fn scene<'a>(snapshot: &'a Snapshot, gpu: &'a Gpu) -> Scene<'a> {
    let is_here = |process: &&Process| process.gpus.iter().any(|on| on.gpu == gpu.info.id);
    Scene {
        gpu,
        processes: snapshot.processes.iter().filter(is_here).collect(),
        kernels: snapshot
            .live_kernels()
            .filter(|it| it.gpu.as_ref() == Some(&gpu.info.id))
            .collect(),
        now: snapshot.now,
    }
}

fn add_findings(page: &Page, snapshot: &Snapshot) {
    let findings = snapshot.findings.iter().map(|it| {
        let (severity, scope) = (it.severity.word().into(), it.scope.word().into());
        ([it.rule.name.into(), severity, scope, uuid(it.case.gpus.first())], 1.0)
    });
    page.add(
        "findings",
        "Findings that stand now.",
        ["rule", "severity", "scope", "uuid"],
        findings,
    );
    let unchecked = RuleName::all()
        .into_iter()
        .filter(|&rule| snapshot.unchecked.iter().any(|it| it.0 == rule));
    page.add(
        "rule_unchecked",
        "1 for a rule that cannot tell, wholly or in part.",
        ["rule"],
        unchecked.map(|rule| ([rule.into()], 1.0)),
    );
}

fn uuid(gpu: Option<&GpuId>) -> String {
    gpu.map(GpuId::to_string).unwrap_or_default()
}
