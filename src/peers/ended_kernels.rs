//! How the gpudogs of one node learn of each other's kernels that have ended.
//!
//! `gpudog run` exits as soon as it has killed a program, before a peer could ask it. So each user
//! has a file of ended kernels, which only that user and root can read. Its contents are untrusted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::runtime_dir::{self, MAX_USERS, open};
use crate::model::{EndedKernel, MAX_TIME, MIN_SHOWN_KERNEL, Pid};
use crate::wire::lines;

const PREFIX: &str = "gpudog-endings-";
/// The file is emptied at this size, about a thousand kernels, because it is held in memory.
const MAX_SIZE: u64 = 256 << 10;

/// Failures are ignored: the kernel then just goes uncounted.
pub fn note(kernel: &EndedKernel) {
    let user = rustix::process::geteuid().as_raw();
    let append = || {
        let path = runtime_dir::own_file(PREFIX);
        let mut file = open(&path, File::options().append(true).create(true).mode(0o600))?;
        let found = file.metadata()?;
        // Another user may have taken the name, or linked it to some other file of ours.
        if !found.is_file() || found.uid() != user || found.nlink() != 1 {
            return Ok(());
        }
        let line = lines::encode(kernel)?;
        // Going past `ulimit -f` would end this process.
        let max_size = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        let max_size = max_size.map_or(MAX_SIZE, |max_size| max_size.min(MAX_SIZE));
        if line.len() as u64 > max_size {
            return Ok(());
        }
        if found.len() + line.len() as u64 > max_size {
            file.set_len(0)?;
        }
        file.write_all(&line)
    };
    if kernel.elapsed >= MIN_SHOWN_KERNEL || kernel.is_overdue {
        append().ok();
    }
}

/// How far each file has been read. It is None before the first read, which skips old entries.
#[derive(Default)]
pub(super) struct EndedKernelReader(Option<BTreeMap<PathBuf, u64>>);

impl EndedKernelReader {
    pub fn read(&mut self, names: &[String]) -> Vec<EndedKernel> {
        let (earlier, mut kernels) = (self.0.take(), Vec::new());
        let names = names.iter().filter(|name| name.starts_with(PREFIX)).take(MAX_USERS);
        let offsets = names.filter_map(|name| {
            let path = runtime_dir::folder().join(name);
            let length = path.symlink_metadata().ok()?.len();
            let start = earlier.as_ref().map_or(length, |offsets| {
                offsets.get(&path).copied().filter(|&offset| offset <= length).unwrap_or(0)
            });
            let text = if start < length { read_from(&path, start).ok()? } else { Vec::new() };
            let whole_lines =
                text.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n"));
            kernels.extend(whole_lines.clone().flat_map(serde_json::from_slice::<EndedKernel>));
            Some((path, start + whole_lines.map(|line| line.len() as u64).sum::<u64>()))
        });
        self.0 = Some(offsets.collect());
        kernels.retain(|kernel| kernel.id.collector != Pid::own() && kernel.elapsed <= MAX_TIME);
        kernels
    }
}

fn read_from(path: &Path, start: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut text) = (open(path, File::options().read(true))?, Vec::new());
    file.seek(SeekFrom::Start(start))?;
    file.take(MAX_SIZE).read_to_end(&mut text)?;
    Ok(text)
}
