//! One GPU's long-lived thread, its latest answer, and what stands in for that when it hangs.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::progress::Progress;
use super::source::{Due, GpuSource};
use crate::model::{Absent, Client, GpuId, GpuInfo, GpuSample, GpuState};
use crate::os::clock;

/// How long a sample waits for a call that it has just made.
pub const CALL_TIMEOUT: Duration = Duration::from_millis(250);
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(2);
const HEALTH_PERIOD: Duration = Duration::from_secs(15);

struct Answer {
    info: GpuInfo,
    sample: GpuSample,
    xids: Vec<u64>,
}

pub struct GpuThread {
    pub info: GpuInfo,
    sample: GpuSample,
    /// The processes that it last listed. They matter most once it has failed.
    last_clients: Option<Vec<Client>>,
    pub xids: Vec<u64>,
    /// Each says whether the answer is to be in detail.
    questions: Sender<bool>,
    answers: Receiver<Answer>,
    /// Set while a question is unanswered. No second one is asked, so nothing piles up.
    asked_at: Option<Instant>,
    progress: Progress,
    /// The first answer counts as part of the driver's opening, which has one deadline.
    first_due: Option<Instant>,
}

impl GpuThread {
    pub fn start<S: GpuSource>(
        library: &'static S::Library,
        index: u32,
        first_due: Instant,
    ) -> Self {
        let ((questions, question_end), (answer_end, answers)) = (channel(), channel());
        let progress = Progress::default();
        let progress_end = progress.clone();
        let work = move || {
            progress_end.bind_to_this_thread();
            serve(S::new(library, index), &question_end, &answer_end);
        };
        // A thread that can't start never answers, which shows as an unresponsive GPU.
        std::thread::Builder::new().name(format!("gpu-{index}")).spawn(work).ok();
        let info = GpuInfo::unidentified(index, Absent::Pending);
        Self {
            sample: GpuSample::absent(info.id.clone(), GpuState::Ok, clock::now(), Absent::Pending),
            info,
            last_clients: None,
            xids: Vec::new(),
            questions,
            answers,
            asked_at: None,
            progress,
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

    /// `index` is its place among the GPUs of all vendors.
    pub fn latest(&mut self, index: u32) -> GpuSample {
        let waited = |thread: &Self| thread.asked_at.map_or(Duration::ZERO, |at| at.elapsed());
        self.receive(CALL_TIMEOUT.saturating_sub(waited(self)));
        self.info.index = index;
        if self.info.id.uuid().is_none() {
            self.info.id = GpuId::unidentified(index);
            self.sample.id = self.info.id.clone();
        }
        let silence = waited(self).min(self.progress.age().unwrap_or(Duration::MAX));
        let is_late = self.first_due.is_some_and(|due| Instant::now() >= due);
        let (state, reason) = match self.sample.state {
            GpuState::Lost => (GpuState::Lost, Absent::Lost),
            _ if silence >= UNRESPONSIVE_AFTER || is_late => {
                (GpuState::Unresponsive, Absent::Stale)
            }
            _ => return GpuSample { health: self.sample.health.take(), ..self.sample.clone() },
        };
        if self.info.name == Err(Absent::Pending) {
            self.info = GpuInfo::unidentified(index, reason);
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

    fn receive(&mut self, timeout: Duration) {
        let Ok(Answer { info, mut sample, xids }) = self.answers.recv_timeout(timeout) else {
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
        (self.info, self.sample, self.asked_at, self.first_due) = (info, sample, None, None);
        self.xids.extend(xids);
    }
}

fn serve(mut source: impl GpuSource, questions: &Receiver<bool>, answers: &Sender<Answer>) {
    let (mut identified, mut health_due, mut early_xids) = (None, None, None);
    for in_detail in questions {
        let info = identified.take().unwrap_or_else(|| source.identify());
        identified = info.id.uuid().is_some().then(|| info.clone());
        // Health is not in the first answer, which should be quick.
        let health = health_due.is_some_and(|due| in_detail || Instant::now() >= due);
        let sample = source.sample(&info.id, Due { health, traffic: in_detail });
        if sample.state == GpuState::Ok && (health || health_due.is_none()) {
            health_due = Some(Instant::now() + if health { HEALTH_PERIOD } else { Duration::ZERO });
        }
        let xids = early_xids.as_mut().map(|it| [std::mem::take(it), source.take_xids()].concat());
        if answers.send(Answer { info, sample, xids: xids.unwrap_or_default() }).is_err() {
            return;
        }
        early_xids.get_or_insert_with(|| source.take_xids());
    }
}
