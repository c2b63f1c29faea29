//! Indexes a whole recording in the background, to make seeking quick and exact.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Mark, MarkFinder, Recording};
use crate::analysis::{Analysis, Tone};
use crate::model::Timestamp;

const MAX_CHECKPOINTS: usize = 64;
/// Past this many marks, only warnings and worse are kept. Past twice as many, none are.
const MANY_MARKS: usize = 100_000;
pub const TICKS: usize = 400;

pub struct Index {
    /// Chapters from one checkpoint to the next.
    pub stride: usize,
    results: Mutex<Results>,
}

pub struct Results {
    /// The analysis as it was before every `stride`th chapter.
    pub checkpoints: Vec<Analysis>,
    pub marks: Vec<Mark>,
    /// The worst mark in each equal part of the recording.
    pub ticks: [Option<Tone>; TICKS],
    /// The time that indexing has reached, or None once it is done.
    pub reached: Option<Timestamp>,
    /// A description of the first line that could not be read.
    pub error: Option<String>,
}

impl Index {
    pub fn new(recording: &Recording, blank: Analysis) -> Self {
        let results = Results {
            checkpoints: vec![blank],
            marks: Vec::new(),
            ticks: [None; TICKS],
            reached: Some(recording.span.0),
            error: None,
        };
        let stride = recording.chapter_count().div_ceil(MAX_CHECKPOINTS);
        Self { stride, results: Mutex::new(results) }
    }

    pub fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&self, recording: &Recording) {
        let (mut analysis, mut finder) =
            (self.results().checkpoints[0].clone(), MarkFinder::default());
        let (first, last) = recording.span;
        let mut reached = first;
        for chapter in 0..recording.chapter_count() {
            if chapter > 0 && chapter % self.stride == 0 {
                self.results().checkpoints.push(analysis.clone());
            }
            for step in recording.chapter(chapter) {
                let step = match step {
                    Ok(step) => step,
                    Err(error) => {
                        let describe = || recording.describe_damage(&error, reached);
                        self.results().error.get_or_insert_with(describe);
                        break;
                    }
                };
                reached = reached.max(step.at);
                step.apply_to(&mut analysis);
                let mark = finder.next_mark(&analysis, reached);
                let results = &mut *self.results();
                results.reached = Some(reached);
                let limit =
                    |mark: &Mark| MANY_MARKS * (1 + usize::from(mark.tone >= Tone::Warning));
                if let Some(mark) = mark.filter(|mark| results.marks.len() < limit(mark)) {
                    let share = mark.at.since(first).div_duration_f64(last.since(first));
                    let tick = &mut results.ticks[((share * TICKS as f64) as usize).min(TICKS - 1)];
                    *tick = Some(mark.tone).max(*tick);
                    results.marks.push(mark);
                }
            }
        }
        self.results().reached = None;
    }
}
