//! One GPU's long-lived thread, and the latest that it has said.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::{Device, EventSet, Nvml};

use super::pulse::Pulse;
use super::{PATIENCE, health, mig, queries};
use crate::model::{Absent, Client, GpuInfo, GpuSample, GpuState, Xid};
use crate::sources::clock;

const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(2);
/// A failing GPU can log Xids faster than they are worth reading.
const MOST_XIDS_A_SAMPLE: usize = 64;
/// That one query costs as much as all the others of a sample together.
const DISPLAY_PERIOD: Duration = Duration::from_secs(5);
const HEALTH_PERIOD: Duration = Duration::from_secs(15);

struct Answer {
    info: GpuInfo,
    sample: GpuSample,
    xids: Vec<u64>,
}

pub(super) struct Watcher {
    pub info: GpuInfo,
    sample: GpuSample,
    /// Who was on it when it last could tell. That matters most once it has failed.
    last_clients: Option<Vec<Client>>,
    xids: Vec<u64>,
    /// Each says whether the answer is to be in detail.
    questions: Sender<bool>,
    answers: Receiver<Answer>,
    /// Set while a question is unanswered. No second one is asked, so nothing piles up.
    asked_at: Option<Instant>,
    pulse: Pulse,
    /// The first answer counts as part of the driver's opening, which has one limit.
    first_due: Option<Instant>,
}

impl Watcher {
    pub fn start(nvml: &Arc<Nvml>, index: u32, first_due: Instant) -> Self {
        let (questions, question_end) = channel();
        let (answer_end, answers) = channel();
        let (nvml, pulse) = (Arc::clone(nvml), Pulse::default());
        let pulse_end = pulse.clone();
        // A thread that can't start never answers, which shows as an unresponsive GPU.
        let thread = std::thread::Builder::new().name(format!("gpu-{index}"));
        let work = move || {
            pulse_end.take_from_this_thread();
            serve(&nvml, index, &question_end, &answer_end);
        };
        thread.spawn(work).ok();
        let info = GpuInfo::unidentified(index, Absent::Pending);
        Self {
            sample: GpuSample::absent(info.id.clone(), GpuState::Ok, clock::now(), Absent::Pending),
            info,
            last_clients: None,
            xids: Vec::new(),
            questions,
            answers,
            asked_at: None,
            pulse,
            first_due: Some(first_due),
        }
    }

    pub fn ask(&mut self, in_detail: bool) {
        self.receive(Duration::ZERO);
        if self.asked_at.is_none() {
            self.asked_at = Some(Instant::now());
            self.questions.send(in_detail).ok();
        }
    }

    pub fn latest(&mut self) -> GpuSample {
        let waited = |watcher: &Self| watcher.asked_at.map_or(Duration::ZERO, |at| at.elapsed());
        self.receive(PATIENCE.saturating_sub(waited(self)));
        let silence = waited(self).min(self.pulse.silence().unwrap_or(Duration::MAX));
        let is_late = self.first_due.is_some_and(|due| Instant::now() >= due);
        let (state, reason) = match self.sample.state {
            GpuState::Lost => (GpuState::Lost, Absent::Lost),
            _ if silence >= UNRESPONSIVE_AFTER || is_late => {
                (GpuState::Unresponsive, Absent::Stale)
            }
            _ => return GpuSample { health: self.sample.health.take(), ..self.sample.clone() },
        };
        if self.info.name == Err(Absent::Pending) {
            self.info = GpuInfo::unidentified(self.info.index, reason);
        }
        let forget_readings = |client: &Client| Client {
            memory: Err(reason),
            utilisation_percent: Err(reason),
            ..*client
        };
        let clients = self.last_clients.as_ref().ok_or(reason);
        GpuSample {
            clients: clients.map(|clients| clients.iter().map(forget_readings).collect()),
            ..GpuSample::absent(self.info.id.clone(), state, self.sample.read_at, reason)
        }
    }

    pub fn take_xids(&mut self) -> impl Iterator<Item = Xid> {
        self.xids.drain(..).map(|code| Xid {
            gpu: Some(self.info.id.clone()),
            code,
            ..Xid::default()
        })
    }

    fn receive(&mut self, patience: Duration) {
        let Ok(Answer { info, mut sample, xids }) = self.answers.recv_timeout(patience) else {
            return;
        };
        if sample.state == GpuState::Lost {
            sample.read_at = self.sample.read_at;
        }
        // Two answers can come between samples.
        sample.health = sample.health.or(self.sample.health.take());
        if let Ok(clients) = &sample.clients {
            self.last_clients = Some(clients.clone());
        }
        (self.info, self.sample, self.asked_at) = (info, sample, None);
        self.first_due = None;
        self.xids.extend(xids);
    }
}

fn serve(nvml: &Nvml, index: u32, questions: &Receiver<bool>, answers: &Sender<Answer>) {
    let mut info = GpuInfo::unidentified(index, Absent::Pending);
    let mut subscribed = None;
    let (mut has_mig, mut health_due) = (None, None);
    let mut display: Option<(Instant, bool)> = None;
    for in_detail in questions {
        let device = queries::handle(nvml, index);
        if info.id.uuid().is_none() {
            info = match &device {
                Ok(device) => queries::identify(device, index),
                Err(reason) => GpuInfo::unidentified(index, *reason),
            };
        }
        display.take_if(|(read_at, _)| read_at.elapsed() >= DISPLAY_PERIOD);
        let known = display.map(|(_, is_active)| is_active);
        let mut sample =
            queries::sample(device.as_ref().map_err(|reason| *reason), &info.id, known);
        display =
            display.or(sample.display_active.ok().map(|is_active| (Instant::now(), is_active)));
        if let Some(device) = device.as_ref().ok().filter(|_| sample.state == GpuState::Ok) {
            // Not in the first answer, which should be quick.
            let is_due = health_due.is_some_and(|due| in_detail || Instant::now() >= due);
            if is_due || has_mig.is_none() {
                has_mig = Some(mig::is_enabled(device));
                health_due =
                    Some(Instant::now() + if is_due { HEALTH_PERIOD } else { Duration::ZERO });
            }
            sample.health = is_due.then(|| Box::new(health::health(device)));
            sample.traffic = in_detail.then(|| health::traffic(device)).ok_or(Absent::Pending);
            if has_mig == Some(true) {
                mig::add_instances(device, &mut sample);
            }
        }
        let xids = subscribed.iter().flatten().flat_map(pending_xids).collect();
        if answers.send(Answer { info: info.clone(), sample, xids }).is_err() {
            return;
        }
        // After the first answer, which should not wait for it.
        if let (None, Ok(device)) = (&subscribed, &device) {
            subscribed = Some(subscribe(device));
        }
    }
}

fn subscribe<'nvml>(device: &Device<'nvml>) -> Option<EventSet<'nvml>> {
    let set = device.nvml().create_event_set().ok()?;
    device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
}

fn pending_xids(events: &EventSet) -> Vec<u64> {
    let pending = std::iter::from_fn(|| events.wait(0).ok()).take(MOST_XIDS_A_SAMPLE);
    pending
        .filter_map(|event| match event.event_data? {
            XidError::Value(code) => Some(code),
            // NVML's own number for one that it does not know.
            XidError::Unknown => Some(999),
        })
        .collect()
}
