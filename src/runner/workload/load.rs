//! The built-in kernels that do real work: `compute` and `memory`.
//!
//! Both apply `x * FACTOR + ADDEND` to every word, many times. The map is a bijection, so one
//! flipped bit anywhere shows in the result, and its powers have a closed form, so the host checks
//! any amount of work at the cost of one step.

use std::time::Duration;

use super::Workload;
use crate::model::{BuiltIn, Bytes, Fault, Throughput};
use crate::runner::RunError;
use crate::runner::backend::{Backend, BufferId, Launch, Value};
use crate::runner::watchdog::run_unwatched;

/// With these the map goes through every 32-bit value before it repeats.
const STEP: Affine = Affine { factor: 0x9e37_79b5, addend: 0x7f4a_7c15 };
/// As in the kernels' sources.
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

/// A buffer of quads of words, shared out among threads.
struct Field {
    buffer: BufferId,
    blocks: u32,
    block_size: u32,
    quads_per_thread: u32,
}

impl Field {
    fn new(
        backend: &mut dyn Backend,
        blocks: u32,
        block_size: u32,
        at_least: Bytes,
    ) -> Result<Self, Fault> {
        let row = u64::from(blocks * block_size) * QUAD_BYTES;
        let quads_per_thread = at_least.0.div_ceil(row).max(1);
        let buffer = backend.allocate((row * quads_per_thread) as usize)?;
        Ok(Self { buffer, blocks, block_size, quads_per_thread: quads_per_thread as u32 })
    }

    fn words(&self) -> u64 {
        4 * u64::from(self.blocks * self.block_size) * u64::from(self.quads_per_thread)
    }

    /// The buffer, then `count`, `lane` and `step`. Neighbours in a block want neighbouring quads;
    /// a thread that is alone in its block wants a stretch of its own.
    fn values(&self) -> [Value; 4] {
        let count = self.quads_per_thread;
        let (lane, step) =
            if self.block_size == 1 { (count, 1) } else { (1, self.blocks * self.block_size) };
        [Value::Buffer(self.buffer), Value::of(count), Value::of(lane), Value::of(step)]
    }

    fn seed(&self, backend: &mut dyn Backend) -> Result<(), RunError> {
        let launch = Launch::new("seed", self.blocks, self.block_size, self.values().to_vec());
        run_unwatched(backend, &launch).map(drop)
    }

    fn verify(&self, backend: &mut dyn Backend, applied: Affine) -> Result<(), Fault> {
        let mut words = vec![0u32; self.words() as usize];
        backend.read(self.buffer, bytemuck::cast_slice_mut(&mut words))?;
        let mut wrong = words.iter().zip(0..).filter(|&(&word, at)| word != applied.apply(at));
        let Some((word, at)) = wrong.next() else { return Ok(()) };
        let (count, expected) = (1 + wrong.count(), applied.apply(at));
        let total = words.len();
        Err(Fault::WrongResult(
            format!(
                "{count} of {total} words differ; word {at} is {word:#010x}, not {expected:#010x}"
            )
            .into(),
        ))
    }
}

/// Shows that a context works, with the smallest kernel that leaves a result.
pub fn prove(backend: &mut dyn Backend) -> Result<(), RunError> {
    backend.load_built_ins()?;
    let field = Field::new(backend, 1, 1, Bytes(256))?;
    field.seed(backend)?;
    Ok(field.verify(backend, Affine::IDENTITY)?)
}

pub struct Load {
    which: BuiltIn,
    field: Field,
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
        let (blocks, block_size, size) = if hardware.is_cpu {
            (hardware.compute_units, 1, Bytes::mib(64))
        } else {
            (4 * hardware.compute_units, 256, Bytes::mib(512))
        };
        let size = if which == BuiltIn::Memory { size } else { Bytes(0) };
        let field = Field::new(backend, blocks, block_size, size)?;
        let mut load = Self { which, field, rounds: 0, rounds_per_slice: 0, left: 0 };

        let rate = load.rounds_per_second(backend)?;
        [load.rounds, load.rounds_per_slice] = [duration, slice.unwrap_or(duration)]
            .map(|span| ((span.as_secs_f64() * rate).round() as u64).max(1));
        Ok(load)
    }

    fn rounds_per_second(&self, backend: &mut dyn Backend) -> Result<f64, RunError> {
        backend.set_flags(0)?;
        let mut rate = 0.0;
        // The bound is for a device that claims to finish at once. Its result will be wrong.
        for rounds in (0..24).map(|doublings| 1u64 << doublings) {
            let took = run_unwatched(backend, &self.launch(rounds))?;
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
        values.extend(self.field.values().into_iter().take(wanted));
        Launch::new(self.which.name(), self.field.blocks, self.field.block_size, values)
    }
}

impl Workload for Load {
    fn reset(&mut self, backend: &mut dyn Backend) -> Result<(), RunError> {
        self.left = self.rounds;
        self.field.seed(backend)
    }

    fn next_launch(&mut self, _: Option<Duration>) -> Option<Launch> {
        let rounds = Some(self.left.min(self.rounds_per_slice)).filter(|&rounds| rounds > 0)?;
        self.left -= rounds;
        Some(self.launch(rounds))
    }

    fn check(
        &mut self,
        backend: &mut dyn Backend,
        elapsed: Duration,
    ) -> Result<Option<Throughput>, Fault> {
        let steps = if self.which == BuiltIn::Memory { 1 } else { STEPS_PER_ROUND };
        self.field.verify(backend, STEP.repeated(steps).repeated(self.rounds))?;
        let rate = (self.field.words() * steps) as f64 * self.rounds as f64 / elapsed.as_secs_f64();
        // A step is a multiplication and an addition, or four bytes read and four written.
        Ok(Some(match self.which {
            BuiltIn::Memory => Throughput::BytesPerSecond(8.0 * rate),
            _ => Throughput::OperationsPerSecond(2.0 * rate),
        }))
    }
}
