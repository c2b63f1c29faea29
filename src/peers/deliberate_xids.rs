//! Notes that a gpudog leaves when it causes an Xid on purpose, for any other that sees that Xid.
//!
//! Anyone can leave one, so a note never covers an Xid that says something of the GPU itself.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use super::runtime_dir::{self, MAX_USERS};
use crate::model::{GpuId, Timestamp, Xid};
use crate::os::clock;

const PREFIX: &str = "gpudog-xids-";
const MAX_NOTES: usize = 256;
/// From a note to its Xid: the making of a context may come between.
const WINDOW: Duration = Duration::from_secs(10);
/// The log's times are worked out from the uptime.
const SLACK: Duration = Duration::from_secs(1);

fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(runtime_dir::open(path, File::options().read(true))?.take(64 << 10))
}

/// Before the kernel runs. Without the note its Xid is just not marked, so no failure matters.
pub fn note(gpu: &GpuId, process_name: &str) {
    let path =
        runtime_dir::folder().join(format!("{PREFIX}{}", rustix::process::geteuid().as_raw()));
    let earlier = read(&path).unwrap_or_default();
    let kept = earlier.lines().skip(earlier.lines().count().saturating_sub(MAX_NOTES - 1));
    let text: String = kept
        .chain([&*format!("{} {gpu} {process_name}", clock::wall().0)])
        .flat_map(|it| [it, "\n"])
        .collect();
    let draft = path.with_extension(std::process::id().to_string());
    if let Ok(mut file) = File::create_new(&draft) {
        let written = file
            .write_all(text.as_bytes())
            .and_then(|()| file.set_permissions(fs::Permissions::from_mode(0o644)));
        written.and_then(|()| fs::rename(&draft, &path)).or_else(|_| fs::remove_file(&draft)).ok();
    }
}

pub fn mark(xids: &mut [(Timestamp, Xid)]) {
    if !xids.iter().any(|(_, xid)| xid.can_be_deliberate()) {
        return;
    }
    let files = fs::read_dir(runtime_dir::folder()).into_iter().flatten().flatten();
    let files =
        files.filter(|file| file.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let texts: Vec<String> = files.take(MAX_USERS).flat_map(|file| read(&file.path())).collect();
    let (wall, now) = (clock::wall(), clock::now());
    let notes = texts.iter().flat_map(|text| text.lines().take(MAX_NOTES)).filter_map(|line| {
        let mut words = line.splitn(3, ' ');
        // One from the future would never expire.
        let noted = words.next()?.parse().ok().map(Timestamp).filter(|&at| at <= wall + SLACK)?;
        Some((now - wall.since(noted), words.next()?, words.next()?))
    });
    let notes: Vec<_> = notes.collect();
    for (at, xid) in xids.iter_mut().filter(|(_, xid)| xid.can_be_deliberate()) {
        xid.is_deliberate = notes.iter().any(|&(noted, gpu, name)| {
            (noted - SLACK..=noted + WINDOW).contains(at)
                && xid.gpu.as_ref().and_then(GpuId::uuid) == Some(gpu)
                && xid.process_name.as_deref().is_none_or(|logged| logged == name)
        });
    }
}
