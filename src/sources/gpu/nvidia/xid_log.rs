//! Xids as NVIDIA's driver writes them to the kernel's log.

use crate::model::{FALLEN_OFF_THE_BUS, PciAddress, Pid, Text, Xid};

impl Xid {
    /// Parses a kernel log message, in any of the forms that driver versions have used.
    pub fn parse(message: &str) -> Option<Self> {
        let message = message.split_once("NVRM: ")?.1;
        let Some(rest) = message.strip_prefix("Xid (") else {
            let names_gpu = message.starts_with("GPU ") && message.contains("fallen off the bus");
            let pci_address = Some(message.split(' ').find_map(pci_address).filter(|_| names_gpu)?);
            return Some(Self { code: FALLEN_OFF_THE_BUS, pci_address, ..Self::default() });
        };
        let (place, rest) = rest.split_once("): ")?;
        let mut fields = rest.split(", ");
        let code = fields.next()?.trim_end_matches(',').trim().parse().ok()?;
        // Only the first two fields are used, as the free text after them may hold anything.
        let fields: Vec<&str> = fields.take(2).collect();
        let field = |key| fields.iter().find_map(|field| field.strip_prefix(key));
        let value = |key| field(key).map(|it| it.trim_matches(['\'', ',']));
        Some(Self {
            code,
            pci_address: Some(place.split(' ').find_map(pci_address)?),
            pid: value("pid=").and_then(|pid| pid.parse().ok()).filter(|&pid| pid > 0).map(Pid),
            process_name: value("name=").filter(|name| *name != "<unknown>").map(Text::from),
            ..Self::default()
        })
    }
}

fn pci_address(word: &str) -> Option<Text> {
    let address = word.trim_start_matches("PCI:").trim_end_matches([':', ',']);
    PciAddress::parse(address).map(PciAddress::with_function)
}
