//! One process: finds its contexts' mappings, and gives their launches names and GPUs.

use std::time::Duration;

use super::context::{Context, Moment, Running};
use super::failure::Failure;
use super::gpu_clock::GpuClock;
use super::location::Location;
use super::names::Names;
use super::profiler::Profiler;
use super::{KnownGpu, MinAges};
use crate::model::{
    Absent, Activity, ContextWork, KernelDetails, KernelName, OutsideLaunch, ProcessId, Profile,
    Reading, Timestamp,
};
use crate::os::clock;
use crate::os::memory::{Memory, ProcessMemory};

/// A memory map is expensive to read. After a failure the gap starts short, and doubles.
const MIN_MAP_GAP: Duration = Duration::from_millis(50);
const MAX_MAP_GAP: Duration = Duration::from_mins(2);
/// The driver's utilisation covers up to a second, and may be a sample old.
const IDLE_GPU_AFTER: Duration = Duration::from_secs(3);
/// A profile from one sample a read: how many it keeps, needs with work, and lists kernels.
const PROFILE_SAMPLES: usize = 120;
const MIN_BUSY_SAMPLES: usize = 10;
const PROFILE_KERNELS: usize = 2;

pub struct ProcessReader {
    id: ProcessId,
    memory: Result<ProcessMemory, Failure>,
    mapped_at: Timestamp,
    map_gap: Duration,
    /// How many contexts its threads showed when its map was read.
    expected: u32,
    contexts: Vec<Context>,
    /// Why a pair of mappings has been dropped since then.
    failure: Option<Failure>,
    is_map_suspect: bool,
    names: Names,
    profiler: Option<Profiler>,
    /// From one sample a read, while the process is busy.
    pub profile: Option<Profile>,
}

impl ProcessReader {
    pub fn new(id: ProcessId) -> Self {
        Self {
            id,
            memory: Err(Failure::Unreadable),
            mapped_at: Timestamp(0),
            map_gap: MIN_MAP_GAP,
            expected: 0,
            contexts: Vec::new(),
            failure: None,
            is_map_suspect: true,
            names: Names::new(id.pid),
            profiler: None,
            profile: None,
        }
    }

    fn refresh_map(&mut self, expected: u32, now: Timestamp) {
        let gap = if self.is_map_suspect { self.map_gap } else { MAX_MAP_GAP };
        if expected == self.expected && now.since(self.mapped_at) < gap {
            return;
        }
        let is_retry = expected == self.expected && self.is_map_suspect;
        self.map_gap = if is_retry { MAX_MAP_GAP.min(2 * gap) } else { MIN_MAP_GAP };
        (self.expected, self.mapped_at, self.failure) = (expected, now, None);
        self.memory = ProcessMemory::open(self.id.pid).map_err(Failure::from);
        let mappings = self.memory.as_ref().map_or(&[][..], Memory::mappings);
        let (mut known, started) = (std::mem::take(&mut self.contexts), self.id.started);
        for location in Location::find_all(mappings) {
            let mut context = known.extract_if(.., |it| it.location == location).next();
            context.iter_mut().for_each(Context::retry);
            // /proc rounds it, and no launch may seem older than its process.
            let start = || clock::after_boot(started.unwrap_or(0)) - Duration::from_secs(1);
            self.contexts.push(context.unwrap_or_else(|| Context::new(location, start())));
        }
    }

    /// `gpus` are those that it may be on.
    pub fn read(
        &mut self,
        expected: u32,
        gpus: &[KnownGpu],
        ages: MinAges,
    ) -> Reading<Vec<ContextWork>> {
        self.refresh_map(expected, clock::now());
        let places = self.places(gpus);
        for (context, gpu) in self.contexts.iter_mut().zip(places) {
            context.clock = gpu.map_or(context.clock, |gpu| context.clock.narrowed_by(&gpu.clock));
        }
        let moment = || Moment { now: clock::now(), wall: clock::wall(), min_age: ages.decoded };
        let memory = self.memory.as_ref().map_err(|failure| *failure);
        self.contexts.retain_mut(|context| {
            let failure = memory.and_then(|memory| context.update(memory, &moment)).err();
            self.failure = self.failure.or(failure);
            failure.is_none()
        });
        let missing = (self.contexts.len() < expected as usize)
            .then(|| memory.err().or(self.failure).unwrap_or(Failure::Mappings));
        self.is_map_suspect =
            missing.is_some() || self.contexts.iter().any(|it| it.activity().is_err());
        if missing == Some(Failure::Denied) {
            self.map_gap = MAX_MAP_GAP;
            return Err(Absent::NoPermission);
        }
        let now = clock::now();
        let is_new = |it: &Context| it.first_read_at.is_none_or(|at| now.since(at) < ages.decoded);
        let mut work: Vec<_> = self
            .contexts
            .iter()
            .zip(self.places(gpus))
            .map(|(context, gpu)| {
                let all = gpu.map_or(gpus, std::slice::from_ref);
                let mut running = context.running();
                let is_old = |it: &Running| now.since(it.began) >= IDLE_GPU_AFTER;
                let is_idle = !all.is_empty() && all.iter().all(|gpu| gpu.is_idle);
                let doubt =
                    (is_idle && running.iter().any(is_old)).then_some(Err(Failure::IdleGpu));
                let doubt = is_new(context).then_some(Ok(Activity::Pending)).or(doubt);
                running.retain(|_| doubt.is_none());
                let activity = doubt.unwrap_or_else(|| context.activity());
                ContextWork {
                    gpu: gpu.map(|gpu| gpu.id.clone()),
                    is_proved: !all.is_empty() && all.iter().all(|gpu| gpu.is_proved),
                    launches: context.launches,
                    running: running
                        .iter()
                        .map(|it| named(it, &mut self.names, ages, now))
                        .collect(),
                    activity: activity.unwrap_or_else(|it| Activity::Unknown(it.reason().into())),
                }
            })
            .collect();
        work.extend(missing.map(|failure| ContextWork::unknown(failure.reason())));
        Ok(work)
    }

    /// A process that has long been idle costs nothing here.
    pub fn update_profile(&mut self, is_wanted: bool) {
        let locations = || self.contexts.iter().map(|context| &context.location);
        let is_launching =
            self.contexts.iter().any(|it| matches!(it.activity(), Ok(Activity::Launching(_))));
        self.profiler.take_if(|it| !is_wanted || !it.covers(locations()));
        let was_busy = self.profiler.as_ref().is_some_and(|it| it.busy_samples() > 0);
        let Some(memory) =
            self.memory.as_ref().ok().filter(|_| is_wanted && (is_launching || was_busy))
        else {
            self.profile = None;
            return;
        };
        let profiler = self
            .profiler
            .get_or_insert_with(|| Profiler::new(locations().cloned().collect(), PROFILE_SAMPLES));
        profiler.sample(memory);
        let result = (profiler.busy_samples() >= MIN_BUSY_SAMPLES)
            .then(|| profiler.profile(&mut self.names, PROFILE_KERNELS));
        match result {
            Some(Ok((_, true))) => {}
            other => self.profile = other.and_then(Result::ok).map(|(profile, _)| profile),
        }
    }

    /// What each context knows of its GPU's clock, in the order of the last read's work.
    pub fn clocks(&self) -> impl Iterator<Item = GpuClock> {
        self.contexts.iter().map(|context| context.clock)
    }

    /// Each context's GPU. Among several, the device mappings count only if they name them all.
    fn places<'a>(&self, gpus: &'a [KnownGpu]) -> Vec<Option<&'a KnownGpu>> {
        let place = |context: &Context| match gpus {
            [only] => Some(only),
            _ => gpus.iter().find(|gpu| gpu.minor.is_some() && gpu.minor == context.location.minor),
        };
        let places: Vec<_> = self.contexts.iter().map(place).collect();
        let has_context = |gpu: &KnownGpu| places.iter().flatten().any(|it| it.id == gpu.id);
        let is_shown = places.iter().all(Option::is_some) && gpus.iter().all(has_context);
        if is_shown { places } else { vec![None; places.len()] }
    }
}

fn named(launch: &Running, names: &mut Names, ages: MinAges, now: Timestamp) -> OutsideLaunch {
    let &Running { serial, descriptor, began, accuracy, queued } = launch;
    let name = match descriptor {
        Some(_) if now.since(began) < ages.named => None,
        Some(descriptor) => names.of(descriptor.program),
        None => Some(KernelName::Graph),
    };
    let is_name_pending = name.is_none();
    let details = KernelDetails {
        name: name.unwrap_or(KernelName::Unknown),
        grid: descriptor.and_then(|it| it.grid),
        block: descriptor.map(|it| it.block),
    };
    OutsideLaunch { serial, details, is_name_pending, began, accuracy, queued }
}
