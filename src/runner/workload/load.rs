//! The built-in kernels that do real work: `compute` and `memory`.
//!
//! Both apply `x * FACTOR + ADDEND` to every word, many times. The map is a bijection, so one
//! flipped bit anywhere shows in the result, and its powers have a closed form, so the host checks
//! any amount of work at the cost of one step.

use std::time::Duration;

use crate::model::{BuiltIn, Bytes, Fault, Throughput};
use crate::runner::RunError;
use crate::runner::backend::{Backend, BufferId, Launch, Value};
use crate::runner::watchdog::{CheckResult, Workload, run_to_end};

/// With these constants the map visits every 32-bit value before it repeats.
const STEP: Affine = Affine { factor: 0x9e37_79b5, addend: 0x7f4a_7c15 };
/// This must match the kernels' sources.
const STEPS_PER_ROUND: u64 = 4096;
const QUAD_BYTES: u64 = 16;
const CALIBRATION: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Affine {
    factor: u32,
    addend: u32,
}

impl Affine {
    const IDENTITY: Self = Self { factor: 1, addend: 0 };

    fn apply(self, word: u32) -> u32 {
        word.wrapping_mul(self.factor).wrapping_add(self.addend)
    }

    fn then(self, next: Self) -> Self {
        Self { factor: self.factor.wrapping_mul(next.factor), addend: next.apply(self.addend) }
    }

    fn repeated(self, times: u64) -> Self {
        (0..u64::BITS).rev().fold(Self::IDENTITY, |so_far, bit| {
            let doubled = so_far.then(so_far);
            if times >> bit & 1 == 1 { doubled.then(self) } else { doubled }
        })
    }
}

/// A buffer of four-word quads, divided among `grid` blocks of `block` threads.
struct WordBuffer {
    buffer: BufferId,
    grid: u32,
    block: u32,
    quads_per_thread: u32,
}

impl WordBuffer {
    fn new(backend: &mut dyn Backend, grid: u32, block: u32, min: Bytes) -> Result<Self, Fault> {
        let row = u64::from(grid * block) * QUAD_BYTES;
        let quads_per_thread = min.0.div_ceil(row).max(1);
        let buffer = backend.allocate((row * quads_per_thread) as usize)?;
        Ok(Self { buffer, grid, block, quads_per_thread: quads_per_thread as u32 })
    }

    fn words(&self) -> u64 {
        4 * u64::from(self.grid * self.block) * u64::from(self.quads_per_thread)
    }

    /// Returns the arguments: the buffer, `count`, `lane` and `step`. Adjacent threads of a block
    /// get adjacent quads, and a thread that is alone in its block gets a contiguous range.
    fn values(&self) -> [Value; 4] {
        let count = self.quads_per_thread;
        let (lane, step) = if self.block == 1 { (count, 1) } else { (1, self.grid * self.block) };
        [Value::Buffer(self.buffer), Value::of(count), Value::of(lane), Value::of(step)]
    }

    fn seed(&self, backend: &mut dyn Backend) -> Result<(), RunError> {
        let launch = Launch::new("seed", self.grid, self.block, self.values().to_vec());
        run_to_end(backend, &launch).map(drop)
    }

    fn verify(&self, backend: &mut dyn Backend, applied: Affine) -> Result<(), Fault> {
        let mut words = vec![0u32; self.words() as usize];
        backend.read(self.buffer, bytemuck::cast_slice_mut(&mut words))?;
        let mut wrong = words.iter().zip(0..).filter(|&(&word, at)| word != applied.apply(at));
        let Some((word, at)) = wrong.next() else { return Ok(()) };
        let (count, total, expected) = (1 + wrong.count(), words.len(), applied.apply(at));
        let difference = format!(
            "{count} of {total} words differ; word {at} is {word:#010x}, not {expected:#010x}"
        );
        Err(Fault::WrongResult(difference.into()))
    }
}

/// Shows that a context works, with the smallest kernel that leaves a result.
pub fn smoke_test(backend: &mut dyn Backend) -> Result<(), RunError> {
    backend.load_built_ins()?;
    let data = WordBuffer::new(backend, 1, 1, Bytes(256))?;
    data.seed(backend)?;
    Ok(data.verify(backend, Affine::IDENTITY)?)
}

pub struct Load {
    which: BuiltIn,
    data: WordBuffer,
    rounds: u64,
    rounds_per_slice: u64,
    left: u64,
}

impl Load {
    /// Fixes the amount of work once, so that trials' durations can be compared.
    pub fn new(
        backend: &mut dyn Backend,
        which: BuiltIn,
        duration: Duration,
        slice: Option<Duration>,
    ) -> Result<Self, RunError> {
        let hardware = backend.hardware();
        // Each size is well beyond that kind of device's caches.
        let (grid, block, size) = if hardware.is_cpu {
            (hardware.compute_units, 1, Bytes::mib(64))
        } else {
            (4 * hardware.compute_units, 256, Bytes::mib(512))
        };
        let size = if which == BuiltIn::Memory { size } else { Bytes(0) };
        let data = WordBuffer::new(backend, grid, block, size)?;
        let mut load = Self { which, data, rounds: 0, rounds_per_slice: 0, left: 0 };

        let rate = load.rounds_per_second(backend)?;
        [load.rounds, load.rounds_per_slice] = [duration, slice.unwrap_or(duration)]
            .map(|span| ((span.as_secs_f64() * rate).round() as u64).max(1));
        Ok(load)
    }

    fn rounds_per_second(&self, backend: &mut dyn Backend) -> Result<f64, RunError> {
        backend.set_flags(0)?;
        let mut rate = 0.0;
        // The bound stops a device that claims to finish at once. Its result will be wrong.
        for rounds in (0..24).map(|doublings| 1u64 << doublings) {
            let took = run_to_end(backend, &self.launch(rounds))?;
            rate = rounds as f64 / took.as_secs_f64();
            if took >= CALIBRATION && rounds > 1 {
                break;
            }
        }
        Ok(rate)
    }

    fn launch(&self, rounds: u64) -> Launch {
        let mut values =
            vec![Value::Flags, Value::of(rounds), Value::of(STEP.factor), Value::of(STEP.addend)];
        let wanted = if self.which == BuiltIn::Memory { 4 } else { 1 };
        values.extend(self.data.values().into_iter().take(wanted));
        Launch::new(self.which.name(), self.data.grid, self.data.block, values)
    }
}

impl Workload for Load {
    fn reset(&mut self, backend: &mut dyn Backend) -> Result<(), RunError> {
        self.left = self.rounds;
        self.data.seed(backend)
    }

    fn next_launch(&mut self, _: Option<Duration>) -> Option<Launch> {
        let rounds = Some(self.left.min(self.rounds_per_slice)).filter(|&rounds| rounds > 0)?;
        self.left -= rounds;
        Some(self.launch(rounds))
    }

    fn check(&mut self, backend: &mut dyn Backend, elapsed: Duration) -> CheckResult {
        let steps = if self.which == BuiltIn::Memory { 1 } else { STEPS_PER_ROUND };
        self.data.verify(backend, STEP.repeated(steps).repeated(self.rounds))?;
        let rate = (self.data.words() * steps) as f64 * self.rounds as f64 / elapsed.as_secs_f64();
        // A step is a multiplication and an addition, or four bytes read and four written.
        Ok(Some(match self.which {
            BuiltIn::Memory => Throughput::BytesPerSecond(8.0 * rate),
            _ => Throughput::OperationsPerSecond(2.0 * rate),
        }))
    }
}
