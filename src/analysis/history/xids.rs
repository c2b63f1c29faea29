//! The Xids that are known of, from NVML's events and the kernel's log together.

use std::time::Duration;

use crate::model::{FALLEN_OFF_THE_BUS, Inventory, Timestamp, Xid};

const MAX_XIDS: usize = 1024;

#[derive(Clone)]
pub struct LoggedXid {
    pub at: Timestamp,
    pub xid: Xid,
    /// Whether its second report has come.
    is_paired: bool,
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct Xids(pub Vec<LoggedXid>);

impl Xids {
    /// Returns whether it is new, and not the other source's report of a known one. An event is
    /// stamped when it is fetched, which may be an `interval` late.
    pub(super) fn add(&mut self, at: Timestamp, xid: &Xid, interval: Duration) -> bool {
        let slack = interval + Duration::from_secs(2);
        let duplicate = self.0.iter_mut().find(|known| {
            let is_near = known.at.since(at).max(at.since(known.at)) <= slack;
            let is_other_source = known.xid.pci_address.is_some() != xid.pci_address.is_some();
            let is_same_place = if is_other_source {
                known.xid.gpu == xid.gpu
            } else {
                known.xid.pci_address == xid.pci_address && known.xid.gpu == xid.gpu
            };
            // Falling off the bus is logged in two forms, and can happen only once.
            let may_pair = (is_other_source && !known.is_paired) || xid.code == FALLEN_OFF_THE_BUS;
            is_near && known.xid.code == xid.code && is_same_place && may_pair
        });
        if let Some(duplicate) = duplicate {
            duplicate.is_paired = true;
            if duplicate.xid.pci_address.is_none() {
                duplicate.xid = xid.clone();
            }
            return false;
        }
        if self.0.len() == MAX_XIDS {
            self.0.remove((0..MAX_XIDS).min_by_key(|&at| self.0[at].xid.weight()).unwrap_or(0));
        }
        let position = self.0.partition_point(|known| known.at <= at);
        self.0.insert(position, LoggedXid { at, xid: xid.clone(), is_paired: false });
        true
    }
}

/// "GPU 0 logged Xid 31 for sim (pid 7)", and what it means.
pub fn describe_xid(xid: &Xid, inventory: &Inventory) -> (String, String) {
    let place = match (&xid.gpu, &xid.pci_address) {
        (Some(gpu), _) => inventory.gpu_label(gpu),
        (None, address) => {
            format!("The GPU at {}", address.as_deref().unwrap_or("an unknown address"))
        }
    };
    let process = match (&xid.process_name, xid.pid) {
        (Some(name), Some(pid)) => format!(" for {name} (pid {pid})"),
        (None, Some(pid)) => format!(" for pid {pid}"),
        (name, None) => name.as_ref().map_or(String::new(), |name| format!(" for {name}")),
    };
    let suffix = if xid.is_deliberate { " gpudog caused it on purpose." } else { "" };
    (format!("{place} logged Xid {}{process}", xid.code), format!("{}.{suffix}", xid.meaning()))
}
