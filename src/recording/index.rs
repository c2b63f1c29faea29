//! One pass over a whole recording, in the background. It leaves what makes seeking quick and exact.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Mark, Marker, Recording};
use crate::analysis::{Analysis, Tone};
use crate::model::Timestamp;

const MAX_CHECKPOINTS: usize = 64;
/// Past this many, only trouble is marked; past twice as many, nothing.
const MANY_MARKS: usize = 100_000;
pub const TICKS: usize = 400;

pub struct Index {
    /// Chapters from one checkpoint to the next.
    pub stride: usize,
    found: Mutex<Found>,
}

pub struct Found {
    /// Each is the story before a chapter.
    pub checkpoints: Vec<Analysis>,
    pub marks: Vec<Mark>,
    /// The worst mark in each equal part of the recording.
    pub ticks: [Option<Tone>; TICKS],
    /// How far it has come. None once it is done.
    pub reached: Option<Timestamp>,
    /// An account of the first line that made no sense.
    pub fault: Option<String>,
}

impl Index {
    pub fn new(recording: &Recording, blank: Analysis) -> Self {
        let found = Found {
            checkpoints: vec![blank],
            marks: Vec::new(),
            ticks: [None; TICKS],
            reached: Some(recording.span.0),
            fault: None,
        };
        Self {
            stride: recording.chapter_count().div_ceil(MAX_CHECKPOINTS),
            found: Mutex::new(found),
        }
    }

    pub fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&self, recording: &Recording) {
        let (mut analysis, mut marker) = (self.found().checkpoints[0].clone(), Marker::default());
        let (first, last) = recording.span;
        let mut reached = first;
        for chapter in 0..recording.chapter_count() {
            if chapter > 0 && chapter % self.stride == 0 {
                self.found().checkpoints.push(analysis.clone());
            }
            for step in recording.chapter(chapter) {
                let step = match step {
                    Ok(step) => step,
                    Err(fault) => {
                        self.found()
                            .fault
                            .get_or_insert_with(|| recording.describe_damage(&fault, reached));
                        break;
                    }
                };
                reached = reached.max(step.at);
                step.apply_to(&mut analysis);
                let mark = marker.look(&analysis, reached);
                let found = &mut *self.found();
                found.reached = Some(reached);
                let room = |mark: &Mark| MANY_MARKS * (1 + usize::from(mark.tone >= Tone::Warning));
                if let Some(mark) = mark.filter(|mark| found.marks.len() < room(mark)) {
                    let share = mark.at.since(first).div_duration_f64(last.since(first));
                    let tick = &mut found.ticks[((share * TICKS as f64) as usize).min(TICKS - 1)];
                    *tick = Some(mark.tone).max(*tick);
                    found.marks.push(mark);
                }
            }
        }
        self.found().reached = None;
    }
}
