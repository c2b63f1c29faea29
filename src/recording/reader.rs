//! Opens a recording: finds its chapters and any damage, and reads a chapter's records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use zstd::stream::read::Decoder;

use super::{Header, VERSION, WINDOW_LOG};
use crate::feed::changes::Base;
use crate::feed::codec;
use crate::model::{Bytes, Event, Happening, Record, Timestamp};
use crate::story::Story;

pub struct Recording {
    pub path: PathBuf,
    /// Kept open, because a recorder may rotate it meanwhile.
    file: File,
    chapters: Vec<Chapter>,
    /// The times of its first sample and its last record.
    pub span: (Timestamp, Timestamp),
    /// What is wrong with its tail, in words.
    pub damage: Option<String>,
}

struct Chapter {
    bytes: Range<u64>,
    first_sample: Timestamp,
}

/// A sample or an event, after the records that the collector sent to prepare for it.
pub struct Step {
    pub at: Timestamp,
    pub records: Vec<Record>,
}

impl Step {
    pub fn tell(self, story: &mut Story) {
        for record in self.records {
            story.take_in(record);
        }
    }

    pub fn is_sample(&self) -> bool {
        matches!(self.records.last(), Some(Record::Sample(_)))
    }
}

/// The steps of one chapter.
pub struct Steps<R> {
    lines: BufReader<Decoder<'static, R>>,
    base: Base,
    latest: Timestamp,
}

impl<R: BufRead> Steps<R> {
    /// With the chapter's version.
    fn open(frame: R) -> io::Result<(Self, u32)> {
        let mut decoder = Decoder::with_buffer(frame)?.single_frame();
        decoder.window_log_max(WINDOW_LOG + 3)?;
        let mut lines = BufReader::with_capacity(1 << 16, decoder);
        let header: Header = codec::read(&mut lines)?.ok_or(ErrorKind::InvalidData)?;
        Ok((Self { lines, base: Base::default(), latest: Timestamp(0) }, header.gpudog_recording))
    }

    pub fn read(&mut self) -> io::Result<Option<Step>> {
        let mut records = Vec::new();
        while let Some(line) = codec::read(&mut self.lines)? {
            let record = self.base.decode(line)?;
            let at = match &record {
                // An Xid from the kernel's log is dated before it was learnt of.
                Record::Inventory(_) | Record::Event(Event { what: Happening::Xid(_), .. }) => None,
                Record::Event(event) => Some(event.at),
                Record::Sample(sample) => Some(sample.at),
            };
            records.push(record);
            if let Some(at) = at {
                self.latest = self.latest.max(at);
                break;
            }
        }
        Ok((!records.is_empty()).then_some(Step { at: self.latest, records }))
    }

    fn first_sample(&mut self) -> io::Result<Option<Timestamp>> {
        while let Some(step) = self.read()? {
            if step.is_sample() {
                return Ok(Some(step.at));
            }
        }
        Ok(None)
    }
}

impl Recording {
    /// It unpacks every chapter, which checks their sums, and parses only the start of each.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let name = path.display();
        let unreadable = || format!("cannot read {name}");
        ensure!(
            path.metadata().with_context(unreadable)?.is_file(),
            "{name} is not a plain file. Name one that `gpudog record` has made."
        );
        let file = File::open(path).with_context(unreadable)?;
        let (chapters, fault) =
            find_chapters(&file).with_context(|| format!("cannot open {name}"))?;
        let Some(first) = chapters.first().map(|chapter| chapter.first_sample) else {
            match fault {
                Some(fault) if fault.kind() != ErrorKind::UnexpectedEof => {
                    bail!("{name} is damaged before its first sample ({fault}). Copy it again.")
                }
                _ => bail!("{name} holds no sample yet. Record for longer."),
            }
        };
        let mut recording =
            Self { path: path.to_owned(), file, chapters, span: (first, first), damage: None };
        let mut last = recording.steps(recording.chapters.len() - 1)?;
        let unparsed = loop {
            match last.read() {
                Ok(Some(step)) => recording.span.1 = step.at.max(first),
                other => break other.err(),
            }
        };
        recording.damage =
            fault.or(unparsed).map(|fault| recording.account_of(&fault, recording.span.1));
        Ok(recording)
    }

    /// What to tell of a fault that was met after this time.
    pub fn account_of(&self, fault: &io::Error, after: Timestamp) -> String {
        let (name, time) = (self.path.display(), after.date_and_time());
        if fault.kind() == ErrorKind::UnexpectedEof {
            return format!(
                "{name} breaks off after {time} UTC: it is still being written, its recorder was \
                 killed, or its disk was full. All before that is whole."
            );
        }
        let size = Bytes(self.file.metadata().map_or(0, |file| file.len()));
        format!(
            "{name} ({size}) is damaged after {time} UTC: {fault}. Only what came before is shown."
        )
    }

    pub fn chapter_count(&self) -> usize {
        self.chapters.len()
    }

    pub fn chapter_at(&self, time: Timestamp) -> usize {
        self.chapters.partition_point(|chapter| chapter.first_sample <= time).saturating_sub(1)
    }

    pub fn steps(&self, chapter: usize) -> io::Result<Steps<Cursor<Vec<u8>>>> {
        let Range { start, end } = self.chapters[chapter].bytes;
        let mut frame = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut frame, start)?;
        Ok(Steps::open(Cursor::new(frame))?.0)
    }

    /// A chapter's steps. The first error ends them.
    pub fn chapter(&self, chapter: usize) -> impl Iterator<Item = io::Result<Step>> + use<> {
        let mut steps = Some(self.steps(chapter));
        std::iter::from_fn(move || {
            let read = steps.take()?.and_then(|mut open| Ok((open.read()?, open)));
            read.map(|(step, open)| {
                steps = Some(Ok(open));
                step
            })
            .transpose()
        })
    }
}

/// Those up to the first fault, and that fault.
fn find_chapters(file: &File) -> anyhow::Result<(Vec<Chapter>, Option<io::Error>)> {
    let (mut input, mut chapters) = (BufReader::with_capacity(1 << 17, file), Vec::new());
    while !input.fill_buf()?.is_empty() {
        let start = input.stream_position()?;
        let is_unpacked = input.buffer().starts_with(b"{\"gpudog_recording\"");
        ensure!(!is_unpacked || start > 0, "it has been unpacked. Use the file as gpudog wrote it");
        let mut steps = match Steps::open(&mut input) {
            Ok((steps, VERSION)) => steps,
            Ok((_, other)) => bail!(
                "its format is version {other}, and this gpudog reads version {VERSION}. Use a newer gpudog"
            ),
            Err(fault) if start > 0 || fault.kind() == ErrorKind::UnexpectedEof => {
                return Ok((chapters, Some(fault)));
            }
            Err(_) => bail!("it is not a gpudog recording. `gpudog record FILE` makes one"),
        };
        let first_sample = match steps.first_sample() {
            Ok(at) => at,
            Err(fault) => return Ok((chapters, Some(fault))),
        };
        let fault = io::copy(&mut steps.lines, &mut io::sink()).err();
        drop(steps);
        // A wrong sum does not tell where in the chapter the wrong bytes are.
        let is_suspect = fault.as_ref().is_some_and(|it| it.to_string().contains("checksum"));
        let end = if fault.is_some() { file.metadata()?.len() } else { input.stream_position()? };
        let first_sample = first_sample.filter(|_| !is_suspect);
        chapters
            .extend(first_sample.map(|first_sample| Chapter { bytes: start..end, first_sample }));
        if fault.is_some() {
            return Ok((chapters, fault));
        }
    }
    Ok((chapters, None))
}
