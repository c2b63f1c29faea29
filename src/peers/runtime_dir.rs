//! The folder that holds the sockets and files shared by the gpudogs of one node.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The most users whose files are read at a time.
pub const MAX_USERS: usize = 256;

/// All users share it, so that root finds everyone's files. A job's own /tmp would hide them.
pub fn folder() -> PathBuf {
    std::env::var_os("GPUDOG_RUNTIME_DIR").map_or("/dev/shm".into(), PathBuf::from)
}

/// This user's file of one kind.
pub fn own_file(prefix: &str) -> PathBuf {
    folder().join(format!("{prefix}{}", rustix::process::geteuid().as_raw()))
}

pub fn file_names(prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder()).into_iter().flatten().flatten();
    let names = entries.flat_map(|entry| entry.file_name().into_string());
    names.filter(|name| name.starts_with(prefix)).collect()
}

/// Does not follow links or block, because anyone can put a link or a pipe in the folder.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}
