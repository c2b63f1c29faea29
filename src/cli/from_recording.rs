//! `--from` and `--at`: a report on a recording, in place of this node.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use super::{Common, output};
use crate::analysis::Analysis;
use crate::model::{Text, Timestamp};
use crate::recording::{Recording, TimeSpec};
use crate::words::age;

/// This many chapters from a busy node take some seconds to read.
const MANY_CHAPTERS: usize = 30;

#[derive(Args, Default)]
pub struct FromRecording {
    /// Read this recording, and not this node
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Up to this time in it: 03:15 in UTC, or 90m from its start [default: its end]
    #[arg(long, value_name = "TIME", requires = "from")]
    at: Option<TimeSpec>,
}

impl FromRecording {
    /// Feeds the recording to `analysis`, and calls `on_sample` after each sample. Returns the end
    /// time, or None if no recording was named.
    pub fn read(
        &self,
        common: &Common,
        analysis: &mut Analysis,
        mut on_sample: impl FnMut(&Analysis, Timestamp) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<Timestamp>> {
        let Some(path) = &self.from else { return Ok(None) };
        ensure!(!common.demo, "--from reads a recording, so leave out --demo");
        let recording = Recording::open(path)?;
        let (first, last) = recording.span;
        let end = self.at.map_or(Ok(last), |at| at.within(recording.span))?;
        if recording.chapter_at(end) >= MANY_CHAPTERS {
            output::say(format_args!(
                "Reading {} of samples. `gpudog replay` opens them at once.",
                age(end.since(first))
            ));
        }
        let (mut reached, mut damage) = (first, recording.damage.clone());
        for step in (0..recording.chapter_count()).flat_map(|chapter| recording.chapter(chapter)) {
            match step {
                Ok(step) if step.at > end && self.at.is_some() => break,
                Ok(step) => {
                    let is_sample = step.is_sample();
                    reached = reached.max(step.at);
                    step.apply_to(analysis);
                    if is_sample {
                        on_sample(analysis, reached)?;
                    }
                }
                Err(error) => {
                    damage = damage.or_else(|| Some(recording.describe_damage(&error, reached)));
                }
            }
        }
        if let Some(damage) = damage {
            output::say(Text::from(format!("gpudog: {damage}")));
        }
        Ok(Some(end))
    }
}
