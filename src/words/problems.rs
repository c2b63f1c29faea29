//! What an absent reading and a failed driver mean.

use crate::model::{Absent, Driver};

pub const HOW_TO_GET_ACCESS: &str = "Reading a process's memory takes root or CAP_SYS_PTRACE, or \
    its own user where Yama's kernel.yama.ptrace_scope is 0.";
pub const NOT_PROVED: &str =
    "`gpudog doctor --active` has not yet checked this reading on this driver and GPU.";

pub const NO_PIDFDS: &str = "A sandbox forbids pidfds here, or Linux is older than 5.3.";

impl Absent {
    /// What a table cell shows in place of the value.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unsupported => "n/a",
            Self::NoPermission => "denied",
            Self::Lost => "lost",
            Self::Stale => "stale",
            Self::Pending => "…",
            Self::OutsideNamespace | Self::NotRecorded => "?",
            Self::Failed => "error",
            Self::TurnedOff => "off",
            Self::Unrecognised => "can't tell",
            Self::InUse => "in use",
            Self::Asleep => "asleep",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unsupported => "not supported here",
            Self::NoPermission => "no permission",
            Self::Lost => "the GPU is lost",
            Self::Stale => "its source has stopped answering",
            Self::Pending => "not read yet",
            Self::OutsideNamespace => "outside this pid namespace",
            Self::Failed => "the query failed",
            Self::NotRecorded => "not recorded",
            Self::TurnedOff => "read-process-memory is off in the configuration",
            Self::Unrecognised => "the driver's memory has failed a check",
            Self::InUse => "a profiler holds the counters",
            Self::Asleep => "the GPU is asleep, and asking would wake it",
        }
    }
}

impl Driver {
    pub fn word(&self) -> &'static str {
        if let Self::Ready(_) = self { "ok" } else { self.stable_name() }
    }

    /// What is wrong and what to do, unless the driver works or may yet.
    pub fn trouble(&self) -> Option<(String, &'static str)> {
        let (problem, remedy) = match self {
            Self::Starting | Self::Ready(_) => return None,
            Self::Missing => (
                "No NVIDIA driver: libnvidia-ml.so.1 was not found.",
                "Install the driver or, in a container, pass the GPUs in.",
            ),
            Self::NotLoaded => (
                "NVIDIA's libraries are installed, but its kernel module is not loaded.",
                "Run `sudo modprobe nvidia`, and read `dmesg` if that fails.",
            ),
            Self::Mismatch => (
                "NVIDIA's libraries and kernel module are of different versions.",
                "The driver was upgraded and not reloaded: reboot, or reload the nvidia modules.",
            ),
            Self::NoPermission => (
                "This user may not talk to the NVIDIA driver.",
                "Check the permissions of /dev/nvidia*.",
            ),
            Self::Unresponsive => (
                "The NVIDIA driver does not answer.",
                "Look for NVRM lines in `dmesg`; the node may need a reboot.",
            ),
            Self::Unknown => (
                "A newer gpudog has recorded a state of the driver that this one does not know.",
                "Upgrade gpudog here.",
            ),
            Self::Failed(error) => {
                let problem = format!("The NVIDIA driver could not be opened: {error}.");
                return Some((problem, "Look for NVRM lines in `dmesg`."));
            }
        };
        Some((problem.to_owned(), remedy))
    }
}
