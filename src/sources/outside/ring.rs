//! Finds segments in one channel's ring of commands, reading as little of it as possible.

use super::failure::Failure;
use super::methods::{Kind, Release, Segment, Stop, search_releases};
use crate::os::memory::Memory;

pub const RING_BYTES: u64 = 4 << 20;
pub const RING_WORDS: usize = RING_BYTES as usize / 4;
/// Reads while decoding grow from the first size to the second, which holds any packet. They
/// grow further only for one segment, as a large graph's first launch needs.
const MIN_WINDOW: usize = 1 << 10;
const MAX_WINDOW: usize = 1 << 16;
/// A search reads this much at a time. It overlaps the reads so that no release is cut.
const CHUNK: usize = 1 << 15;
const OVERLAP: usize = 6;
/// How far the count may rise in one segment, should a kind of release be unknown.
const MAX_STEP: u32 = 16;
/// A stream has this many done words, so no more of its launches run or are chained at once.
const RECENT: u32 = 8;
/// Arguments may look like a release, so a search tries a few.
const MAX_TRIES: usize = 4;
/// After more segments than this, a search is quicker than decoding them all.
const MAX_FOLLOWED: u32 = 32;
/// This holds a whole launch with the largest usual arguments.
const PROBE: usize = 1 << 11;

/// The place after the release of `count`, where the next segment begins unless the ring wraps.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    offset: usize,
    pub count: u32,
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub address: u64,
    pub words: usize,
    /// The address of the channel's progress record.
    pub record: u64,
}

impl Ring {
    fn read(self, memory: &dyn Memory, offset: usize, length: usize) -> Result<Vec<u32>, Failure> {
        let mut words = vec![0u32; length.min(self.words - offset)];
        if !words.is_empty() {
            memory.read(self.address + 4 * offset as u64, bytemuck::cast_slice_mut(&mut words))?;
        }
        Ok(words)
    }

    /// The channel's releases in each chunk that it has used, with the chunk's offset.
    pub fn releases(
        self,
        memory: &dyn Memory,
    ) -> impl Iterator<Item = Result<(usize, Vec<Release>), Failure>> {
        let chunk = move |offset| {
            let words = self.read(memory, offset, CHUNK + OVERLAP)?;
            let releases: Vec<_> = search_releases(&words, self.record).collect();
            // Setting up a context takes more than a chunk, so a later one may have no release.
            let is_used = !releases.is_empty() || offset > 0 && words.iter().any(|&it| it != 0);
            Ok(is_used.then_some((offset, releases)))
        };
        (0..self.words).step_by(CHUNK).map(chunk).map_while(Result::transpose)
    }

    /// Passes each segment after `cursor` to `visit`, until that returns false or the counts cease
    /// to rise, as they do where the previous lap's commands lie. Returns how far it got.
    pub fn follow(
        self,
        memory: &dyn Memory,
        mut cursor: Cursor,
        mut visit: impl FnMut(&Segment, Cursor) -> bool,
    ) -> Result<Cursor, Failure> {
        let (mut offset, mut window, mut has_wrapped) = (cursor.offset, MIN_WINDOW, false);
        loop {
            let words = self.read(memory, offset, window)?;
            let mut used = 0;
            let stop = loop {
                let segment = match Segment::parse(&words[used..], self.record) {
                    Ok(segment) if is_next(cursor.count, segment.release.count) => segment,
                    Ok(_) => break Stop::Invalid,
                    Err(stop) => break stop,
                };
                used += segment.release.end;
                cursor = Cursor { offset: offset + used, count: segment.release.count };
                if !visit(&segment, cursor) {
                    return Ok(cursor);
                }
            };
            let has_more = offset + words.len() < self.words;
            (offset, window) = match stop {
                Stop::Truncated if has_more && used == 0 => (offset, 4 * window),
                Stop::Truncated if has_more => (offset + used, MAX_WINDOW.min(4 * window)),
                _ if std::mem::replace(&mut has_wrapped, true) => return Ok(cursor),
                _ => (0, MIN_WINDOW),
            };
        }
    }

    /// A place shortly before the segment with this count, if the ring's start has a release.
    fn bisect(self, memory: &dyn Memory, count: u32) -> Result<Option<Cursor>, Failure> {
        let first_after = |offset: usize| {
            let release = search_releases(&self.read(memory, offset, PROBE)?, self.record).next();
            Ok::<_, Failure>(release.map(|it| Cursor { offset: offset + it.end, count: it.count }))
        };
        let Some(first) = first_after(0)? else { return Ok(None) };
        // Measured from the first, the counts rise through this lap and then through the last one.
        let is_before =
            |it: &Cursor| it.count.wrapping_sub(first.count) <= count.wrapping_sub(first.count);
        let (mut best, mut low, mut high) = (first, 0, self.words / PROBE);
        while high - low > 1 {
            let middle = low.midpoint(high);
            match first_after(middle * PROBE)?.filter(is_before) {
                Some(cursor) => (best, low) = (cursor, middle),
                None => high = middle,
            }
        }
        Ok((count.wrapping_sub(best.count) <= PROBE as u32).then_some(best))
    }

    /// Applies `decode` to the last few segments up to the one with this count, and gives the place
    /// after each. It leaves out those up to `known`. Empty if it is not a compute channel's ring.
    pub fn recent<T>(
        self,
        memory: &dyn Memory,
        known: Option<Cursor>,
        count: u32,
        decode: impl Fn(&Segment) -> T,
    ) -> Result<Vec<(T, Cursor)>, Failure> {
        let from = |start: Cursor| {
            let mut found = Vec::new();
            let end = self.follow(memory, start, |segment, cursor| {
                let behind = count.wrapping_sub(cursor.count);
                found.extend((behind < RECENT).then(|| (decode(segment), cursor)));
                behind.cast_signed() > 0
            })?;
            Ok::<_, Failure>((end.count == count && !found.is_empty()).then_some(found))
        };
        if let Some(near) = known.filter(|it| count.wrapping_sub(it.count) <= MAX_FOLLOWED)
            && let Some(found) = from(near)?
        {
            return Ok(found);
        }
        if let Some(start) = self.bisect(memory, count.wrapping_sub(RECENT))?
            && let Some(found) = from(start)?
        {
            return Ok(found);
        }
        // Just after a wrap, the earlier segments are at the ring's far end.
        let (mut is_compute, mut fewer) = (known.is_some(), None);
        for chunk in self.releases(memory) {
            let (offset, releases) = chunk?;
            is_compute |= releases.iter().any(|it| it.kind != Kind::Other);
            for before in releases.iter().filter(|it| is_next(it.count, count)).take(MAX_TRIES) {
                match from(Cursor { offset: offset + before.end, count: before.count })? {
                    Some(found) if count.wrapping_sub(before.count) >= RECENT => return Ok(found),
                    found => fewer = fewer.or(found),
                }
            }
        }
        match fewer.or(from(Cursor { offset: 0, count: count.wrapping_sub(1) })?) {
            None if is_compute => Err(Failure::Commands),
            found => Ok(found.unwrap_or_default()),
        }
    }
}

fn is_next(earlier: u32, later: u32) -> bool {
    (1..=MAX_STEP).contains(&later.wrapping_sub(earlier))
}
