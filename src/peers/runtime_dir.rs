//! The folder in which the gpudogs of one node leave things for each other.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Of whose files one look takes notice.
pub const MAX_USERS: usize = 256;

/// One for all users, so that root finds everyone's. A job's own /tmp would hide it.
pub fn folder() -> PathBuf {
    std::env::var_os("GPUDOG_RUNTIME_DIR").map_or("/dev/shm".into(), PathBuf::from)
}

/// Anyone can plant a link or a pipe there.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}
