//! The launches and stress runs of this gpudog, running and ended.

use crate::model::{
    Happening, JobId, LaunchEnd, LaunchNews, LaunchSpec, LiveKernel, MOST_TRIALS, Repeat,
    StressNews, StressPhase, StressResult, StressSpec, StressStep, Target, Text, Timestamp, Trial,
    TrialStatus, age, nominal,
};

const MOST_LAUNCHES: usize = 200;
const MOST_STRESSES: usize = 20;

/// Oldest first.
#[derive(Clone, Default)]
pub struct Jobs {
    pub launches: Vec<Launch>,
    pub stresses: Vec<Stress>,
}

#[derive(Clone)]
pub struct Launch {
    pub kernel: LiveKernel,
    pub spec: LaunchSpec,
    pub target: Target,
    pub began_at: Timestamp,
    pub trials: Vec<Trial>,
    pub output: Vec<Text>,
    pub end: Option<(LaunchEnd, Timestamp)>,
}

impl Launch {
    pub fn live(&self) -> Option<&LiveKernel> {
        self.end.is_none().then_some(&self.kernel)
    }

    pub fn status(&self) -> TrialStatus {
        super::trials::status(&self.trials, matches!(self.end, Some((LaunchEnd::Aborted, _))))
    }

    /// How far through its trials it is, as a share and in words.
    pub fn progress(&self, now: Timestamp) -> (f64, String) {
        let done = self.trials.len();
        match self.spec.repeat {
            Repeat::Times(times) => (done as f64 / f64::from(times), format!("{done}/{times}")),
            Repeat::For(span) => {
                let passed = now.since(self.began_at).min(span);
                (passed.div_duration_f64(span), format!("{} of {}", age(passed), nominal(span)))
            }
        }
    }

    pub fn impossible(&self) -> Option<&[Text]> {
        match &self.end {
            Some((LaunchEnd::Impossible(reason), _)) => Some(reason),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Stress {
    pub id: JobId,
    pub spec: StressSpec,
    pub targets: Vec<Target>,
    pub phase: StressPhase,
    pub steps: Vec<StressStep>,
    pub end: Option<Result<StressResult, Text>>,
}

impl Stress {
    pub fn contexts(&self) -> u32 {
        self.steps.last().map_or(0, |step| step.contexts)
    }

    pub fn result(&self) -> Option<&StressResult> {
        self.end.as_ref()?.as_ref().ok()
    }
}

impl Jobs {
    pub fn launch(&self, id: JobId) -> Option<&Launch> {
        self.launches.iter().find(|launch| launch.kernel.id == id)
    }

    pub fn stress(&self, id: JobId) -> Option<&Stress> {
        self.stresses.iter().find(|stress| stress.id == id)
    }

    pub fn running_launches(&self) -> impl DoubleEndedIterator<Item = &LiveKernel> {
        self.launches.iter().filter_map(Launch::live)
    }

    pub fn running_stresses(&self) -> impl DoubleEndedIterator<Item = &Stress> {
        self.stresses.iter().filter(|stress| stress.end.is_none())
    }

    pub fn running(&self) -> impl Iterator<Item = JobId> {
        let launches = self.running_launches().map(|kernel| kernel.id);
        launches.chain(self.running_stresses().map(|stress| stress.id))
    }

    pub(super) fn follow(&mut self, what: &Happening, at: Timestamp) {
        match what {
            Happening::Launch(id, news) => self.follow_launch(*id, news.clone(), at),
            Happening::Stress(id, news) => self.follow_stress(*id, news.clone()),
            _ => {}
        }
    }

    fn follow_launch(&mut self, id: JobId, news: LaunchNews, at: Timestamp) {
        if let LaunchNews::Began(spec, target) = news {
            let too_many = |launches: &[Launch]| {
                let trials: usize = launches.iter().map(|launch| launch.trials.len()).sum();
                launches.len() >= MOST_LAUNCHES || trials > MOST_TRIALS as usize
            };
            forget_oldest(&mut self.launches, too_many, |launch| launch.end.is_some());
            let (kernel, trials, output) = (LiveKernel::new(id, &spec, &target), vec![], vec![]);
            self.launches.push(Launch {
                kernel,
                spec,
                target,
                began_at: at,
                trials,
                output,
                end: None,
            });
            return;
        }
        let Some(launch) = self.launches.iter_mut().find(|launch| launch.kernel.id == id) else {
            return;
        };
        launch.kernel.follow(&news, at);
        match news {
            LaunchNews::TrialEnded(trial) => launch.trials.push(trial),
            LaunchNews::Output(lines) => launch.output = lines,
            LaunchNews::Ended(end) => launch.end = Some((end, at)),
            LaunchNews::Began(..) | LaunchNews::TrialStarted(_) => {}
        }
    }

    fn follow_stress(&mut self, id: JobId, news: StressNews) {
        match (news, self.stresses.iter_mut().find(|stress| stress.id == id)) {
            (StressNews::Began(spec, targets), _) => {
                let too_many = |stresses: &[Stress]| stresses.len() >= MOST_STRESSES;
                forget_oldest(&mut self.stresses, too_many, |stress| stress.end.is_some());
                let (phase, steps) = (StressPhase::Climbing, Vec::new());
                self.stresses.push(Stress { id, spec, targets, phase, steps, end: None });
            }
            (StressNews::Phase(phase), Some(stress)) => stress.phase = phase,
            (StressNews::Step(step), Some(stress)) => stress.steps.push(step),
            (StressNews::Ended(end), Some(stress)) => stress.end = Some(end),
            (_, None) => {}
        }
    }
}

fn forget_oldest<T>(jobs: &mut Vec<T>, too_many: fn(&[T]) -> bool, has_ended: fn(&T) -> bool) {
    while let Some(oldest) = jobs.iter().position(has_ended).filter(|_| too_many(jobs)) {
        jobs.remove(oldest);
    }
}
