//! The launches and stress runs of this gpudog, running and ended.

use crate::model::{
    EventKind, LaunchEnd, LaunchEvent, LaunchSpec, LiveKernel, MAX_TRIALS, OperationId, Repeat,
    StressEvent, StressPhase, StressResult, StressSpec, StressStep, Target, Text, Timestamp, Trial,
};
use crate::words::{age, nominal};

const MAX_LAUNCHES: usize = 200;
const MAX_STRESSES: usize = 20;

/// Oldest first.
#[derive(Clone, Default)]
pub struct Operations {
    pub launches: Vec<LaunchRun>,
    pub stresses: Vec<StressRun>,
}

#[derive(Clone)]
pub struct LaunchRun {
    pub kernel: LiveKernel,
    pub spec: LaunchSpec,
    pub target: Target,
    pub began_at: Timestamp,
    pub trials: Vec<Trial>,
    pub output: Vec<Text>,
    pub end: Option<(LaunchEnd, Timestamp)>,
}

impl LaunchRun {
    pub fn live(&self) -> Option<&LiveKernel> {
        self.end.is_none().then_some(&self.kernel)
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
pub struct StressRun {
    pub id: OperationId,
    pub spec: StressSpec,
    pub targets: Vec<Target>,
    pub phase: StressPhase,
    pub steps: Vec<StressStep>,
    pub end: Option<Result<StressResult, Text>>,
}

impl StressRun {
    pub fn contexts(&self) -> u32 {
        self.steps.last().map_or(0, |step| step.contexts)
    }

    pub fn result(&self) -> Option<&StressResult> {
        self.end.as_ref()?.as_ref().ok()
    }
}

impl Operations {
    pub fn launch(&self, id: OperationId) -> Option<&LaunchRun> {
        self.launches.iter().find(|launch| launch.kernel.id == id)
    }

    pub fn stress(&self, id: OperationId) -> Option<&StressRun> {
        self.stresses.iter().find(|stress| stress.id == id)
    }

    pub fn running_launches(&self) -> impl DoubleEndedIterator<Item = &LiveKernel> {
        self.launches.iter().filter_map(LaunchRun::live)
    }

    pub fn running_stresses(&self) -> impl DoubleEndedIterator<Item = &StressRun> {
        self.stresses.iter().filter(|stress| stress.end.is_none())
    }

    pub fn running(&self) -> impl Iterator<Item = OperationId> {
        let launches = self.running_launches().map(|kernel| kernel.id);
        launches.chain(self.running_stresses().map(|stress| stress.id))
    }

    pub(super) fn follow(&mut self, kind: &EventKind, at: Timestamp) {
        match kind {
            EventKind::Launch(id, event) => self.follow_launch(*id, event.clone(), at),
            EventKind::Stress(id, event) => self.follow_stress(*id, event.clone()),
            _ => {}
        }
    }

    fn follow_launch(&mut self, id: OperationId, event: LaunchEvent, at: Timestamp) {
        if let LaunchEvent::Began(spec, target) = event {
            let too_many = |launches: &[LaunchRun]| {
                let trials: usize = launches.iter().map(|launch| launch.trials.len()).sum();
                launches.len() >= MAX_LAUNCHES || trials > MAX_TRIALS as usize
            };
            forget_oldest(&mut self.launches, too_many, |launch| launch.end.is_some());
            let (kernel, trials, output) = (LiveKernel::new(id, &spec, &target), vec![], vec![]);
            self.launches.push(LaunchRun {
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
        launch.kernel.follow(&event, at);
        match event {
            LaunchEvent::TrialEnded(trial) => launch.trials.push(trial),
            LaunchEvent::Output(lines) => launch.output = lines,
            LaunchEvent::Ended(end) => launch.end = Some((end, at)),
            LaunchEvent::Began(..) | LaunchEvent::TrialStarted(_) => {}
        }
    }

    fn follow_stress(&mut self, id: OperationId, event: StressEvent) {
        match (event, self.stresses.iter_mut().find(|stress| stress.id == id)) {
            (StressEvent::Began(spec, targets), _) => {
                let too_many = |stresses: &[StressRun]| stresses.len() >= MAX_STRESSES;
                forget_oldest(&mut self.stresses, too_many, |stress| stress.end.is_some());
                let (phase, steps) = (StressPhase::Climbing, Vec::new());
                self.stresses.push(StressRun { id, spec, targets, phase, steps, end: None });
            }
            (StressEvent::Phase(phase), Some(stress)) => stress.phase = phase,
            (StressEvent::Step(step), Some(stress)) => stress.steps.push(step),
            (StressEvent::Ended(end), Some(stress)) => stress.end = Some(end),
            (_, None) => {}
        }
    }
}

fn forget_oldest<T>(
    operations: &mut Vec<T>,
    too_many: fn(&[T]) -> bool,
    has_ended: fn(&T) -> bool,
) {
    while let Some(oldest) = operations.iter().position(has_ended).filter(|_| too_many(operations))
    {
        operations.remove(oldest);
    }
}
