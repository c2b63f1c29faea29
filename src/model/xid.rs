//! NVIDIA's Xid errors: how they are logged, what they mean, and what they call for.

use super::{GpuId, PciAddress, Pid, Text};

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

/// After NVIDIA's catalogue.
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
    /// From a message of the kernel's, in any of the forms that drivers have given it.
    pub fn parse(message: &str) -> Option<Self> {
        let message = message.split_once("NVRM: ")?.1;
        let Some(rest) = message.strip_prefix("Xid (") else {
            let names_gpu = message.starts_with("GPU ") && message.contains("fallen off the bus");
            let pci_address = message.split(' ').find_map(pci_address).filter(|_| names_gpu);
            return Some(Self {
                code: FALLEN_OFF_THE_BUS,
                pci_address: Some(pci_address?),
                ..Self::default()
            });
        };
        let (place, rest) = rest.split_once("): ")?;
        let mut fields = rest.split(", ");
        let code = fields.next()?.trim_end_matches(',').trim().parse().ok()?;
        // Only the first two, as the free text after them may hold anything.
        let fields: Vec<&str> = fields.take(2).collect();
        let value = |key| {
            fields
                .iter()
                .find_map(|field| field.strip_prefix(key))
                .map(|it| it.trim_matches(['\'', ',']))
        };
        Some(Self {
            code,
            pci_address: Some(place.split(' ').find_map(pci_address)?),
            pid: value("pid=").and_then(|pid| pid.parse().ok()).filter(|&pid| pid > 0).map(Pid),
            process_name: value("name=").filter(|name| *name != "<unknown>").map(Text::from),
            ..Self::default()
        })
    }

    pub fn meaning(&self) -> &'static str {
        match self.code {
            8 => "the GPU stopped processing, as when a watchdog ends a kernel",
            13 => "a kernel raised an exception",
            31 => "a kernel used an address that it may not",
            43 => "the GPU stopped a program's work after that program's error",
            45 => "the driver cleaned up after another error, or a killed program",
            48 => "a double-bit ECC error",
            62 => "an internal microcontroller halted",
            63 => "bad memory was marked for repair",
            64 => "bad memory could not be marked for repair",
            74 | 144..=150 => "an NVLink error",
            FALLEN_OFF_THE_BUS => "the GPU fell off the bus",
            92 => "many single-bit ECC errors",
            94 => "a memory error, contained to one program",
            95 => "a memory error that was not contained",
            109 => "a context switch timed out",
            119 => "the GPU's firmware did not answer",
            120 => "the GPU's firmware failed",
            140 => "an ECC error that could not be recovered from",
            154 => "the driver changed the recovery that it asks for",
            _ => "an error that gpudog does not know",
        }
    }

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

    /// Where not all can be kept the lightest goes, so that no storm pushes out a grave one.
    pub fn weight(&self) -> u8 {
        match self.remedy() {
            XidRemedy::ResetGpu | XidRemedy::RebootNode => 2,
            _ => u8::from(!self.can_be_provoked()),
        }
    }

    /// Whether a faulting or trapping kernel can cause it.
    pub fn can_be_provoked(&self) -> bool {
        matches!(self.code, 13 | 31 | 43 | 45)
    }
}

fn pci_address(word: &str) -> Option<Text> {
    let address = word.trim_start_matches("PCI:").trim_end_matches([':', ',']);
    PciAddress::parse(address).map(PciAddress::with_function)
}
