//! Decodes a channel's commands: packets of methods, as NVIDIA's class headers define them.
//!
//! The driver ends each piece of work with a semaphore release, which writes a count to the
//! channel's progress record. The words from one such release to the next are a segment.

/// Methods, by their byte offsets in the host, compute and copy classes.
const HOST_SEMAPHORE: u32 = 0x5c;
const UPLOAD_ADDRESS: u32 = 0x188;
const UPLOAD_DATA: u32 = 0x1b4;
const COPY_SEMAPHORE: u32 = 0x240;
const SEND_DESCRIPTOR: u32 = 0x2b4;
const INLINE_DESCRIPTOR_ADDRESS: u32 = 0x318;
const INLINE_DESCRIPTOR_DATA: u32 = 0x320;
const COPY_LENGTH: u32 = 0x418;
const COMPUTE_SEMAPHORE: u32 = 0x1b00;

/// The release that follows a launch does not wait for it, so it has this flag.
const FLUSH_DISABLE: u32 = 4;
/// A zero is a valid packet that does nothing, but this many of them are unused space.
const MAX_PADDING: usize = 64;

/// Why decoding has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// More words are needed.
    Truncated,
    /// These words are no commands.
    Invalid,
}

#[derive(Clone, Copy)]
struct Packet<'a> {
    method: u32,
    data: &'a [u32],
}

impl<'a> Packet<'a> {
    fn parse(words: &'a [u32]) -> Result<Self, Stop> {
        let (&header, rest) = words.split_first().ok_or(Stop::Truncated)?;
        let length = match header >> 29 {
            // Increasing, non-increasing, and increasing once.
            1 | 3 | 5 if header & 0x1000 == 0 => (header >> 16 & 0x1fff) as usize,
            // Immediate data, and the packets that do nothing or set a mask of subdevices.
            4 => 0,
            0 if header >> 18 == 0 => 0,
            _ => return Err(Stop::Invalid),
        };
        Ok(Self { method: 4 * (header & 0xfff), data: rest.get(..length).ok_or(Stop::Truncated)? })
    }

    /// `before` is where the packet starts.
    fn release(self, before: usize, record: u64) -> Option<Release> {
        let (target, count, kind) = match (self.method, self.data) {
            (COMPUTE_SEMAPHORE, &[high, low, count, flags]) if flags.trailing_zeros() >= 2 => {
                let kind = if flags & FLUSH_DISABLE == 0 { Kind::Compute } else { Kind::Launch };
                (address(high, low), count, kind)
            }
            (HOST_SEMAPHORE, &[low, high, count, _, flags]) if flags & 7 == 1 => {
                (address(high, low), count, Kind::Other)
            }
            (COPY_SEMAPHORE, &[high, low, count]) => (address(high, low), count, Kind::Other),
            _ => return None,
        };
        (target == record).then_some(Release { count, kind, end: before + 1 + self.data.len() })
    }
}

fn address(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// By the compute engine, as a kernel or a graph begins.
    Launch,
    /// By the compute engine, after other work.
    Compute,
    Other,
}

/// A release to one progress record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub count: u32,
    pub kind: Kind,
    /// The index of the word after it.
    pub end: usize,
}

/// Finds releases without knowing where packets begin. That gives a place to decode from.
pub fn search_releases(words: &[u32], record: u64) -> impl Iterator<Item = Release> {
    let mentions = (1..words.len()).filter(move |&index| words[index] == record as u32);
    mentions.filter_map(move |index| {
        let at = |start: usize| Packet::parse(&words[start..]).ok()?.release(start, record);
        at(index - 1).or_else(|| at(index.checked_sub(2)?))
    })
}

/// The word that holds `value` while a launch runs. The GPU raises it at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DoneWord {
    pub address: u64,
    pub value: u32,
}

pub struct Segment<'a> {
    words: &'a [u32],
    pub release: Release,
    /// Only a launch has one.
    pub done: Option<DoneWord>,
    /// Whether the GPU takes it up, and counts it, while the launch before it still runs.
    pub is_chained: bool,
}

impl<'a> Segment<'a> {
    /// Decodes up to the first release to `record`. A packet must begin at the first word.
    pub fn parse(words: &'a [u32], record: u64) -> Result<Self, Stop> {
        let (mut index, mut zeros, mut destination, mut done, mut sent) = (0, 0, None, None, 0);
        loop {
            let packet = Packet::parse(&words[index..])?;
            zeros = if words[index] == 0 { zeros + 1 } else { 0 };
            if zeros > MAX_PADDING {
                return Err(Stop::Invalid);
            }
            if let Some(release) = packet.release(index, record) {
                let done = done.filter(|_| release.kind == Kind::Launch);
                return Ok(Self { words: &words[..index], release, done, is_chained: sent > 1 });
            }
            match (packet.method, packet.data) {
                (UPLOAD_ADDRESS, &[high, low]) => destination = Some(address(high, low)),
                (UPLOAD_DATA, &[value]) => {
                    (done, sent) = (destination.map(|address| DoneWord { address, value }), 0);
                }
                (UPLOAD_DATA, _) => done = None,
                (SEND_DESCRIPTOR, _) => sent += 1,
                _ => {}
            }
            index += 1 + packet.data.len();
        }
    }

    fn packets(&self) -> impl Iterator<Item = Packet<'a>> {
        let mut rest = self.words;
        std::iter::from_fn(move || {
            let packet = Packet::parse(rest).ok()?;
            rest = &rest[1 + packet.data.len()..];
            Some(packet)
        })
    }

    /// Whether it moves data, in a copy channel.
    pub fn is_copy(&self) -> bool {
        self.packets().any(|packet| packet.method == COPY_LENGTH)
    }

    /// Each block of data that it sends to the GPU: descriptors and arguments.
    pub fn uploads(&self) -> impl Iterator<Item = &'a [u32]> {
        self.packets().filter_map(|Packet { method, data }| match method {
            UPLOAD_DATA | INLINE_DESCRIPTOR_DATA => Some(data),
            INLINE_DESCRIPTOR_ADDRESS => data.get(2..),
            _ => None,
        })
    }
}
