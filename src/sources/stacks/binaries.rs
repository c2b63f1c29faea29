//! The binaries that a process has mapped: their tables for unwinding, and their symbols.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use framehop::{ExplicitModuleSectionInfo, Module};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

use crate::model::{Frame, KernelName, Pid, clipped};
use crate::os::Root;
use crate::os::memory::{self, Backing};

/// libtorch's table is a fifth of this.
const MAX_SECTION: u64 = 256 << 20;
const MAX_NAME: usize = 200;

pub struct Binary {
    path: String,
    /// The same file, as gpudog can open it from outside the process's container.
    outer_path: PathBuf,
    pub addresses: Range<u64>,
}

pub fn mapped(pid: Pid) -> Vec<Binary> {
    let (folder, mut all) = (Root::real().process(pid), Vec::<Binary>::new());
    let visit = |mapping: memory::Mapping, path: &str| match all.last_mut() {
        _ if mapping.backing != Backing::File => {}
        Some(last) if last.path == path => last.addresses.end = mapping.addresses.end,
        _ => {
            let outer_path = folder.join(format!("root{path}"));
            all.push(Binary { path: path.to_owned(), outer_path, addresses: mapping.addresses });
        }
    };
    memory::read_map(&folder, visit).ok();
    all
}

impl Binary {
    /// `work` also gets the address at which the file expects its start.
    fn parsed<T>(
        &self,
        work: impl FnOnce(&object::File<&ReadCache<File>>, u64) -> Option<T>,
    ) -> Option<T> {
        // The process's owner can put a device or a pipe at that path.
        self.outer_path.metadata().ok().filter(std::fs::Metadata::is_file)?;
        let cache = ReadCache::new(File::open(&self.outer_path).ok()?);
        let file = object::File::parse(&cache).ok()?;
        let base = file.segments().next()?.address();
        work(&file, base)
    }

    pub fn module(&self) -> Option<Module<Vec<u8>>> {
        self.parsed(|file, base_svma| {
            let section = |name| file.section_by_name(name);
            let range =
                |name| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
            let data = |name| {
                Some(section(name).filter(|it| it.size() < MAX_SECTION)?.data().ok()?.to_vec())
            };
            let sections = ExplicitModuleSectionInfo {
                base_svma,
                text_svma: range(".text"),
                got_svma: range(".got"),
                eh_frame_svma: range(".eh_frame"),
                eh_frame: data(".eh_frame"),
                eh_frame_hdr_svma: range(".eh_frame_hdr"),
                eh_frame_hdr: data(".eh_frame_hdr"),
                ..ExplicitModuleSectionInfo::default()
            };
            Some(Module::new(
                self.path.clone(),
                self.addresses.clone(),
                self.addresses.start,
                sections,
            ))
        })
    }

    /// One frame for each of these addresses in it. A function with no symbol is named by its offset.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Frame> {
        let offsets: Vec<_> = addresses.iter().map(|it| it - self.addresses.start).collect();
        let mut names = vec![None; offsets.len()];
        self.parsed(|file, base| {
            for symbol in file
                .dynamic_symbols()
                .chain(file.symbols())
                .filter(|it| it.kind() == SymbolKind::Text)
            {
                let start = symbol.address().wrapping_sub(base);
                for (offset, name) in offsets.iter().zip(&mut names) {
                    if name.is_none() && offset.wrapping_sub(start) < symbol.size() {
                        *name =
                            symbol.name().ok().map(|it| KernelName::Symbol(it.into()).concise());
                    }
                }
            }
            Some(())
        });
        let frame = |(name, offset): (Option<String>, _)| Frame {
            function: clipped(&name.unwrap_or_else(|| format!("{offset:#x}")), MAX_NAME).into(),
            file: self.path.as_str().into(),
            line: None,
            is_library: self.path.contains(".so") || self.path.contains("/bin/python"),
        };
        names.into_iter().zip(offsets).map(frame).collect()
    }
}
