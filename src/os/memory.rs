//! Another process's memory map, and reads of its memory that neither pause nor change it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Root;
use crate::model::Pid;

/// What a range of addresses is mapped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Heap,
    /// Private memory that can be written.
    Anonymous,
    /// The main thread's stack.
    Stack,
    File,
    /// Host memory that NVIDIA's driver shares with the process, from `/dev/nvidiactl`.
    NvidiaHost,
    /// `/dev/nvidiaM`: a GPU's registers and memory.
    NvidiaDevice(u32),
    NvidiaUnified,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub backing: Backing,
}

impl Mapping {
    /// Also returns the path.
    pub fn parse(line: &str) -> Option<(Self, &str)> {
        let mut fields = line.splitn(6, ' ');
        let ((start, end), mode) = (fields.next()?.split_once('-')?, fields.next()?);
        let path = fields.nth(3).unwrap_or_default().trim().trim_end_matches(" (deleted)");
        let backing = match path.rsplit_once("/dev/nvidia").map(|(_, rest)| rest) {
            Some("ctl") if mode == "rw-s" => Backing::NvidiaHost,
            Some("-uvm") => Backing::NvidiaUnified,
            Some(minor) => minor.parse().map_or(Backing::Other, Backing::NvidiaDevice),
            None if path == "[heap]" => Backing::Heap,
            None if path == "[stack]" => Backing::Stack,
            None if mode == "rw-p" && (path.is_empty() || path.starts_with("[anon:")) => {
                Backing::Anonymous
            }
            // Devices are mapped shared, and libraries private.
            None if path.starts_with('/') && mode.starts_with('r') && mode.ends_with('p') => {
                if path.starts_with("/dev/") { Backing::Other } else { Backing::File }
            }
            None => Backing::Other,
        };
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some((Self { addresses: address(start)?..address(end)?, backing }, path))
    }

    pub fn size(&self) -> u64 {
        self.addresses.end.saturating_sub(self.addresses.start)
    }
}

/// Passes each mapping and its path to `visit`. It blocks while the process holds its map's lock.
pub fn read_map(process: &Path, mut visit: impl FnMut(Mapping, &str)) -> io::Result<()> {
    for line in BufReader::new(File::open(process.join("maps"))?).split(b'\n') {
        if let Some((mapping, path)) = Mapping::parse(&String::from_utf8_lossy(&line?)) {
            visit(mapping, path);
        }
    }
    Ok(())
}

/// A process's memory. Tests put bytes of their own behind it.
pub trait Memory {
    /// Sorted by address.
    fn mappings(&self) -> &[Mapping];

    /// Fills the whole buffer, with no look at the mappings.
    fn read_unchecked(&self, address: u64, buffer: &mut [u8]) -> io::Result<()>;

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let all = self.mappings();
        let next = all.get(all.partition_point(|it| it.addresses.end <= address))?;
        next.addresses.contains(&address).then_some(next)
    }

    /// Reads within one mapping, and never a device's: that can move memory or crash the node.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        use Backing::{Anonymous, File, Heap, NvidiaHost, Stack};
        match self.mapping_at(address) {
            Some(Mapping { addresses, backing: Heap | Anonymous | Stack | File | NvidiaHost })
                if buffer.len() as u64 <= addresses.end - address =>
            {
                self.read_unchecked(address, buffer)
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

/// A real process, with its map as it was when this was opened.
pub struct ProcessMemory {
    pid: Pid,
    mappings: Vec<Mapping>,
}

impl ProcessMemory {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let mut mappings = Vec::new();
        read_map(&Root::real().process(pid), |mapping, _| {
            mappings.extend((mapping.backing != Backing::Other).then_some(mapping));
        })?;
        Ok(Self { pid, mappings })
    }
}

impl Memory for ProcessMemory {
    fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// `/proc/PID/mem` must not be used: on a driver's mapping it crashes some kernels.
    fn read_unchecked(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        let pid = libc::c_long::from(self.pid.0);
        // The C library's function of this name is replaced by the one in `checked_reads`.
        let call = libc::SYS_process_vm_readv;
        // SAFETY: the call writes only to `buffer`, and the kernel checks the remote addresses.
        match unsafe {
            libc::syscall(call, pid, &raw const local, 1usize, &raw const remote, 1usize, 0usize)
        } {
            ..0 => Err(io::Error::last_os_error()),
            read if read as usize == buffer.len() => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Tells which of a process's pages are in RAM, so that a search brings in no others.
pub struct PageMap(File);

impl PageMap {
    pub fn open(pid: Pid) -> io::Result<Self> {
        File::open(Root::real().process(pid).join("pagemap")).map(Self)
    }

    /// The runs of resident pages that are shared with another process, or else those that are not.
    pub fn resident(&self, addresses: Range<u64>, shared: bool) -> io::Result<Vec<Range<u64>>> {
        const PRESENT: u64 = 1 << 63;
        const EXCLUSIVE: u64 = 1 << 56;
        let page = rustix::param::page_size() as u64;
        let mut entries = vec![0u64; ((addresses.end - addresses.start) / page) as usize];
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut entries), addresses.start / page * 8)?;
        let is_wanted = |entry: &u64| entry & PRESENT != 0 && (entry & EXCLUSIVE == 0) == shared;
        let (mut start, mut runs) = (addresses.start, Vec::new());
        for run in entries.chunk_by(|a, b| is_wanted(a) == is_wanted(b)) {
            let end = start + run.len() as u64 * page;
            runs.extend(is_wanted(&run[0]).then_some(start..end));
            start = end;
        }
        Ok(runs)
    }
}
