//! Decodes launch descriptors, which NVIDIA's headers call QMDs.

use super::methods::{DoneWord, Segment};

/// A field's lowest bit, and its width in bits.
type Field = (usize, u32);

struct Layout {
    /// A byte with the major version in its high half, and the values that it may have.
    version: (Field, &'static [u32]),
    /// The field that says what the grid counts, if it can count anything but blocks.
    kind: Option<Field>,
    /// For each release, its enabling bit and its first bit.
    releases: [(usize, usize); 3],
    /// The width of an address's high word.
    high_width: u32,
    grid: [Field; 3],
    block: [Field; 3],
    /// The low and high parts of the program's address, and how far left to shift it.
    program: (Field, Field, u32),
}

const LAYOUTS: [Layout; 3] = [
    // Ampere and Ada, from clc6c0qmd.h. No GPU has confirmed it.
    Layout {
        version: ((576, 8), &[0x30]),
        kind: None,
        releases: [(823, 768), (951, 896), (1719, 1664)],
        high_width: 8,
        grid: [(384, 32), (416, 16), (448, 16)],
        block: [(592, 16), (608, 16), (624, 16)],
        program: ((1536, 32), (1568, 17), 0),
    },
    // Hopper's 4.0 and Blackwell's 4.1, from clcbc0qmd.h and clcdc0qmd.h. No GPU has confirmed 4.1.
    Layout {
        version: ((576, 8), &[0x40, 0x41]),
        kind: Some((23, 3)),
        releases: [(320, 640), (336, 768), (352, 896)],
        high_width: 25,
        grid: [(1024, 32), (1056, 16), (1088, 16)],
        block: [(1152, 16), (1168, 16), (1184, 8)],
        program: ((1216, 32), (1248, 25), 0),
    },
    // Blackwell's 5.0, from clcdc0qmd.h. No GPU has confirmed it.
    Layout {
        version: ((464, 8), &[0x50]),
        kind: Some((151, 3)),
        releases: [(288, 480), (304, 768), (320, 896)],
        high_width: 25,
        grid: [(1248, 32), (1280, 16), (1312, 16)],
        block: [(1088, 16), (1104, 16), (1120, 8)],
        program: ((1024, 32), (1056, 21), 4),
    },
];

/// The kinds below this one are no kernels. Those above it count clusters of blocks.
const GRID_OF_BLOCKS: u32 = 2;
const MIN_WORDS: usize = 64;
const MAX_THREADS_IN_BLOCK: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The address of the kernel's code on the GPU.
    pub program: u64,
    pub grid: Option<[u32; 3]>,
    pub block: [u32; 3],
}

/// What a segment has launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launched {
    Kernel(Descriptor),
    /// No descriptor raises its done word. One that it has may belong to its first node.
    Graph,
    /// Something raises its done word, but is no descriptor of a known layout.
    Unrecognised,
}

impl Launched {
    pub fn by(segment: &Segment, done: DoneWord) -> Self {
        let (low, next) = (done.address as u32, done.value.wrapping_add(1));
        let mut launched = Self::Graph;
        for words in segment.uploads().filter(|words| words.len() >= MIN_WORDS) {
            if let Some(kernel) = LAYOUTS.iter().find_map(|layout| layout.decode(words, done)) {
                return Self::Kernel(kernel);
            }
            if words.windows(4).any(|it| it[0] == low && it[1..].contains(&next)) {
                launched = Self::Unrecognised;
            }
        }
        launched
    }
}

impl Layout {
    /// None unless it has this version, raises `done` by one, and has a shape that can be launched.
    fn decode(&self, words: &[u32], done: DoneWord) -> Option<Descriptor> {
        let get = |(bit, width): Field| words[bit / 32] >> (bit % 32) & u32::MAX >> (32 - width);
        let wide = |low, high| u64::from(get(high)) << 32 | u64::from(get(low));
        let raises_done = |&(enable, first): &(usize, usize)| {
            get((enable, 1)) == 1
                && wide((first, 32), (first + 32, self.high_width)) == done.address
                && get((first + 64, 32)) == done.value.wrapping_add(1)
        };
        let (kind, (low, high, shift)) = (self.kind.map_or(GRID_OF_BLOCKS, get), self.program);
        let (grid, block, program) = (self.grid.map(get), self.block.map(get), wide(low, high));
        let threads: u64 = block.into_iter().map(u64::from).product();
        let is_valid = self.version.1.contains(&get(self.version.0))
            && self.releases.iter().any(raises_done)
            && kind >= GRID_OF_BLOCKS
            && (1..=MAX_THREADS_IN_BLOCK).contains(&threads)
            && !grid.contains(&0)
            && program != 0;
        let grid = (kind == GRID_OF_BLOCKS).then_some(grid);
        is_valid.then_some(Descriptor { program: program << shift, grid, block })
    }
}
