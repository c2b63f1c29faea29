//! A place in a recording, with the story up to there, and the ways to move it.

use std::io;
use std::iter::Peekable;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::index::{Index, TICKS};
use super::{Mark, Recording, Step};
use crate::analysis::{Analysis, Tone};
use crate::model::Timestamp;

pub const SPEEDS: std::ops::RangeInclusive<f64> = 0.125..=1024.0;
/// Where the survey has not been yet, this many chapters before a place stand in for all its past.
const RUN_UP: usize = 2;
/// Fast play falls behind its speed sooner than leave a key waiting.
const MAX_STINT: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlayerCommand {
    /// These four go forward if positive.
    Step(i8),
    Nudge(i8),
    Leap(i8),
    Jump(i8),
    /// Doubles the speed this many times.
    Speed(i8),
    /// To this many thousandths of the way.
    Place(u16),
}

/// What the timeline shows.
#[derive(Clone)]
pub struct Playback {
    pub span: (Timestamp, Timestamp),
    pub speed: f64,
    pub ticks: [Option<Tone>; TICKS],
    pub indexed: Option<Timestamp>,
    /// Set while what happened before this time is missing from the story.
    pub known_from: Option<Timestamp>,
    pub damage: Option<String>,
}

pub struct Player {
    recording: Arc<Recording>,
    index: Arc<Index>,
    pub analysis: Analysis,
    pub position: Timestamp,
    pub speed: f64,
    chapter: usize,
    /// The story before that chapter, for steps back.
    before_chapter: Analysis,
    steps: Peekable<Box<dyn Iterator<Item = Step>>>,
    is_partial: bool,
}

/// The survey reports faults.
fn steps(recording: &Recording, chapter: usize) -> Peekable<Box<dyn Iterator<Item = Step>>> {
    (Box::new(recording.chapter(chapter).map_while(Result::ok)) as Box<dyn Iterator<Item = _>>)
        .peekable()
}

impl Player {
    pub fn start(recording: Recording, blank: Analysis, from: Timestamp) -> io::Result<Self> {
        let index = Arc::new(Index::new(&recording, blank.clone()));
        let recording = Arc::new(recording);
        let shared = (Arc::clone(&index), Arc::clone(&recording));
        std::thread::Builder::new().name("survey".into()).spawn(move || shared.0.run(&shared.1))?;
        let mut player = Self {
            steps: steps(&recording, 0),
            position: recording.span.0,
            recording,
            index,
            analysis: blank.clone(),
            speed: 1.0,
            chapter: 0,
            before_chapter: blank,
            is_partial: false,
        };
        player.seek(from);
        Ok(player)
    }

    pub fn is_at_end(&self) -> bool {
        self.position >= self.recording.span.1
    }

    pub fn playback(&self) -> Playback {
        let found = self.index.found();
        Playback {
            span: self.recording.span,
            speed: self.speed,
            ticks: found.ticks,
            indexed: found.reached,
            known_from: self
                .analysis
                .history
                .span
                .map(|(first, _)| first)
                .filter(|_| self.is_partial),
            damage: self.recording.damage.clone().or_else(|| found.fault.clone()),
        }
    }

    fn upcoming(&mut self) -> Option<&Step> {
        while self.steps.peek().is_none() && self.chapter + 1 < self.recording.chapter_count() {
            self.enter(self.chapter + 1, self.analysis.clone());
        }
        self.steps.peek()
    }

    fn enter(&mut self, chapter: usize, before: Analysis) {
        (self.chapter, self.steps) = (chapter, steps(&self.recording, chapter));
        (self.analysis, self.before_chapter) = (before.clone(), before);
    }

    /// Takes in what happened up to `target`, or as much as it can by the deadline.
    fn advance(&mut self, target: Timestamp, deadline: Option<Instant>) {
        self.position = target;
        while self.upcoming().is_some_and(|step| step.at <= target) {
            let Some(step) = self.steps.next() else { return };
            let at = step.at;
            step.apply_to(&mut self.analysis);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.position = at;
                return;
            }
        }
    }

    pub fn play(&mut self, passed: Duration) {
        let target = (self.position + passed.mul_f64(self.speed)).min(self.recording.span.1);
        self.advance(target, Some(Instant::now() + MAX_STINT));
    }

    /// On our clock, at the present speed.
    pub fn time_to_next_step(&mut self) -> Option<Duration> {
        let (position, speed) = (self.position, self.speed);
        let gap = self.upcoming()?.at.since(position).min(Duration::from_hours(1));
        Some(gap.div_f64(speed))
    }

    pub fn seek(&mut self, target: Timestamp) {
        let (first, last) = self.recording.span;
        let target = target.clamp(first, last);
        let (chapter, stride) = (self.recording.chapter_at(target), self.index.stride);
        let exact = self.index.found().checkpoints.get(chapter / stride).cloned();
        let start = if exact.is_some() {
            chapter - chapter % stride
        } else {
            chapter.saturating_sub(RUN_UP)
        };
        let would_gain = self.is_partial && exact.is_some();
        if would_gain || !(start..=chapter).contains(&self.chapter) {
            self.is_partial = exact.is_none() && start > 0;
            let before = exact.unwrap_or_else(|| self.index.found().checkpoints[0].clone());
            self.enter(start, before);
        } else if target < self.position {
            self.enter(self.chapter, self.before_chapter.clone());
        }
        self.advance(target, None);
    }

    /// Swaps a partial story for the whole one, once the survey has come far enough.
    pub fn complete_analysis(&mut self) {
        let checkpoint = self.recording.chapter_at(self.position) / self.index.stride;
        if self.is_partial && checkpoint < self.index.found().checkpoints.len() {
            self.seek(self.position);
        }
    }

    /// Returns what there is to tell of where it has gone.
    pub fn execute(&mut self, command: PlayerCommand) -> Option<Mark> {
        let (first, last) = self.recording.span;
        let moved =
            |from: Timestamp, way: i8, by: Duration| if way < 0 { from - by } else { from + by };
        match command {
            PlayerCommand::Step(way) => self.step(way),
            PlayerCommand::Nudge(way) => {
                self.seek(moved(self.position, way, Duration::from_secs(10)));
            }
            PlayerCommand::Leap(way) => {
                let by = (last.since(first) / 20).max(Duration::from_mins(1));
                self.seek(moved(self.position, way, by));
            }
            PlayerCommand::Jump(way) => return Some(self.jump(way)),
            PlayerCommand::Speed(times) => {
                self.speed =
                    (self.speed * 2f64.powi(times.into())).clamp(*SPEEDS.start(), *SPEEDS.end());
            }
            PlayerCommand::Place(part) => self.seek(first + last.since(first) * part.into() / 1000),
        }
        None
    }

    fn step(&mut self, way: i8) {
        if way < 0 {
            let sampled = self.analysis.history.sampled_at().unwrap_or(self.position);
            self.seek(sampled - Duration::from_millis(1));
            self.seek(self.analysis.history.sampled_at().unwrap_or(self.position));
            return;
        }
        let last = self.recording.span.1;
        while let Some((at, is_sample)) = self.upcoming().map(|it| (it.at, it.is_sample())) {
            self.advance(at.max(self.position).min(last), None);
            if is_sample || at > last {
                return;
            }
        }
    }

    fn jump(&mut self, way: i8) -> Mark {
        let (mark, reached) = {
            let found = self.index.found();
            let mark = if way < 0 {
                found.marks.iter().rfind(|mark| mark.at < self.position)
            } else {
                found.marks.iter().find(|mark| mark.at > self.position)
            };
            // One that it has yet to reach may be nearer.
            let reached = found.reached.filter(|&reached| way > 0 || reached < self.position);
            (mark.filter(|_| way > 0 || reached.is_none()).cloned(), reached)
        };
        if let Some(mark) = mark {
            self.seek(mark.at);
            return mark;
        }
        let text = match reached {
            Some(at) => {
                format!("The search has reached {} UTC. Try again in a moment.", at.time_of_day())
            }
            None if way < 0 => "No finding or event comes before this.".to_owned(),
            None => "No finding or event comes after this.".to_owned(),
        };
        Mark { at: self.position, tone: Tone::Plain, text: text.into() }
    }
}
