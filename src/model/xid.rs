//! NVIDIA's Xid errors: what is known of one, and what it calls for.

use super::{GpuId, Pid, Text};

pub const FALLEN_OFF_THE_BUS: u64 = 79;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Xid {
    pub code: u64,
    /// None if the driver does not list a GPU at that address.
    pub gpu: Option<GpuId>,
    /// Only the kernel's log has this and the process.
    pub pci_address: Option<Text>,
    pub pid: Option<Pid>,
    pub process_name: Option<Text>,
    /// Whether a gpudog caused it on purpose.
    pub is_deliberate: bool,
}

/// What NVIDIA's catalogue of Xids recommends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidRemedy {
    Nothing,
    FollowOther,
    RestartApplication,
    CheckNvLink,
    LookItUp,
    ResetGpu,
    RebootNode,
}

impl Xid {
    pub fn remedy(&self) -> XidRemedy {
        match self.code {
            8 | 13 | 31 | 94 => XidRemedy::RestartApplication,
            43 | 63 | 92 => XidRemedy::Nothing,
            48 | 62 | 64 | 95 | 109 | 119 | 120 | 140 => XidRemedy::ResetGpu,
            FALLEN_OFF_THE_BUS => XidRemedy::RebootNode,
            74 | 144..=150 => XidRemedy::CheckNvLink,
            45 | 154 => XidRemedy::FollowOther,
            _ => XidRemedy::LookItUp,
        }
    }

    /// Where not all can be kept the lowest goes, so that a flood never pushes out a serious one.
    pub fn weight(&self) -> u8 {
        match self.remedy() {
            XidRemedy::ResetGpu | XidRemedy::RebootNode => 2,
            _ => u8::from(!self.can_be_deliberate()),
        }
    }

    /// Whether a faulting or trapping kernel can cause it.
    pub fn can_be_deliberate(&self) -> bool {
        matches!(self.code, 13 | 31 | 43 | 45)
    }
}
