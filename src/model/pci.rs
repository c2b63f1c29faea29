//! PCI addresses, in the one spelling by which the drivers' and the kernel's devices are joined.

use std::fmt;

use super::Text;

/// Domain, bus and device. A GPU is always function 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PciAddress(pub [u32; 3]);

impl PciAddress {
    /// Reads `domain:bus:device[.function]`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers =
            text.split('.').next()?.split(':').map(|hex| u32::from_str_radix(hex, 16).ok());
        numbers.collect::<Option<Vec<_>>>()?.try_into().ok().map(Self)
    }

    /// As /sys spells it.
    pub fn with_function(self) -> Text {
        format!("{self}.0").into()
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device] = self.0;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}")
    }
}
