//! The arguments and launch shape of a user's kernel, as they are typed.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::Bytes;

/// A buffer is held twice on the host while it is checked.
const MAX_BUFFER: Bytes = Bytes::gib(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberType {
    pub class: NumberClass,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberClass {
    Signed,
    Unsigned,
    Float,
}

impl NumberType {
    pub const fn new(class: NumberClass, bytes: usize) -> Self {
        Self { class, bytes }
    }

    /// The little-endian bytes of a number as typed, if this type can hold it.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, String> {
        let bits = 8 * self.bytes as u32;
        let integer = |range: std::ops::Range<i128>| {
            let value = match text.to_ascii_lowercase().strip_prefix("0x") {
                Some(hex) => i128::from_str_radix(hex, 16),
                None => text.parse(),
            };
            let value = value.ok().filter(|value| range.contains(value))?;
            Some(value.to_le_bytes()[..self.bytes].to_vec())
        };
        let encoded = match (self.class, self.bytes) {
            (NumberClass::Signed, _) => integer(-(1 << (bits - 1))..1 << (bits - 1)),
            (NumberClass::Unsigned, _) => integer(0..1 << bits),
            (NumberClass::Float, 4) => text.parse().ok().map(|x: f32| x.to_le_bytes().to_vec()),
            (NumberClass::Float, _) => text.parse().ok().map(|x: f64| x.to_le_bytes().to_vec()),
        };
        encoded.ok_or_else(|| format!("{text:?} does not fit the type {self}"))
    }

    /// Writes `index` as this type into `element`; narrow integers wrap.
    pub fn encode_index(self, index: u64, element: &mut [u8]) {
        match (self.class, self.bytes) {
            (NumberClass::Float, 4) => element.copy_from_slice(&(index as f32).to_le_bytes()),
            (NumberClass::Float, _) => element.copy_from_slice(&(index as f64).to_le_bytes()),
            _ => element.copy_from_slice(&index.to_le_bytes()[..self.bytes]),
        }
    }

    pub fn decode(self, element: &[u8]) -> String {
        let mut wide = [0; 8];
        wide[..self.bytes].copy_from_slice(element);
        let (bits, unused) = (u64::from_le_bytes(wide), 64 - 8 * self.bytes);
        match (self.class, self.bytes) {
            (NumberClass::Signed, _) => ((bits << unused).cast_signed() >> unused).to_string(),
            (NumberClass::Unsigned, _) => bits.to_string(),
            (NumberClass::Float, 4) => format!("{:?}", f32::from_bits(bits as u32)),
            (NumberClass::Float, _) => format!("{:?}", f64::from_bits(bits)),
        }
    }
}

impl FromStr for NumberType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let class = |letter| match letter {
            "i" => Some(NumberClass::Signed),
            "u" => Some(NumberClass::Unsigned),
            "f" => Some(NumberClass::Float),
            _ => None,
        };
        let lower = name.to_ascii_lowercase();
        match lower.split_at_checked(1).and_then(|(letter, bits)| Some((class(letter)?, bits))) {
            Some((class, "32")) => Ok(Self::new(class, 4)),
            Some((class, "64")) => Ok(Self::new(class, 8)),
            Some((class, "8")) if class != NumberClass::Float => Ok(Self::new(class, 1)),
            Some((class, "16")) if class != NumberClass::Float => Ok(Self::new(class, 2)),
            _ => Err(format!("{name:?} is not a type; use i8 to i64, u8 to u64, f32 or f64")),
        }
    }
}

impl fmt::Display for NumberType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.class {
            NumberClass::Signed => 'i',
            NumberClass::Unsigned => 'u',
            NumberClass::Float => 'f',
        };
        write!(f, "{letter}{}", 8 * self.bytes)
    }
}

/// What a buffer holds at the start, or should hold at the end.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// This number, as typed, in every element.
    Each(String),
    /// 0, 1, 2 and so on.
    Index,
    /// Raw little-endian elements.
    File(PathBuf),
}

impl From<&str> for Contents {
    fn from(text: &str) -> Self {
        match text.strip_prefix('@') {
            Some(path) => Self::File(path.into()),
            None if text.eq_ignore_ascii_case("index") => Self::Index,
            None => Self::Each(text.to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Scalar {
        of: NumberType,
        bytes: Vec<u8>,
    },
    Buffer {
        of: NumberType,
        count: usize,
        contents: Contents,
    },
    /// OpenCL's `__local` memory.
    Local(Bytes),
    /// A pointer to a 32-bit word whose lowest bit is set when the kernel should stop.
    AbortFlag,
    /// The index along x of a slice's first thread.
    Offset,
}

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let parts: Vec<&str> = rest.splitn(3, ':').collect();
        match (kind.to_ascii_lowercase().as_str(), &parts[..]) {
            ("abort", [""]) => Ok(Self::AbortFlag),
            ("offset", [""]) => Ok(Self::Offset),
            ("local", [size]) => Ok(Self::Local(size.parse()?)),
            ("buf", [of, count]) => Self::buffer(of, count, "0"),
            ("buf", [of, count, contents]) => Self::buffer(of, count, contents),
            (of, [value]) if of != "buf" && !value.is_empty() => {
                let of: NumberType = of.parse()?;
                Ok(Self::Scalar { of, bytes: of.encode(value)? })
            }
            _ => Err(format!(
                "{text:?} is not an argument; write TYPE:VALUE (i32:5), buf:TYPE:COUNT[:CONTENTS] \
                 (buf:f32:1024:1.5), local:SIZE, abort or offset"
            )),
        }
    }
}

impl Argument {
    fn buffer(of: &str, count: &str, contents: &str) -> Result<Self, String> {
        let of: NumberType = of.parse()?;
        let most = MAX_BUFFER.0 as usize / of.bytes;
        let count =
            (count.parse().ok().filter(|count| (1..=most).contains(count))).ok_or_else(|| {
                format!("a buffer holds 1 to {most} of {of} ({MAX_BUFFER}), not {count:?}")
            })?;
        let contents = Contents::from(contents);
        if let Contents::Each(number) = &contents {
            of.encode(number)?;
        }
        Ok(Self::Buffer { of, count, contents })
    }
}

/// What one buffer must hold when the kernel has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    /// Counted from 1.
    pub argument: usize,
    pub contents: Contents,
}

impl FromStr for Expectation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('=').and_then(|(argument, contents)| {
            let argument = argument.trim().parse().ok().filter(|&position| position > 0)?;
            Some(Self { argument, contents: contents.trim().into() })
        });
        parsed.ok_or_else(|| {
            format!("{text:?} is not N=CONTENTS; write 1=3.5, 1=index or 1=@FILE for argument 1")
        })
    }
}

/// A count along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent(pub [u32; 3]);

impl Extent {
    pub const fn line(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl FromStr for Extent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let counts = text.split([',', 'x', 'X']).map(|count| {
            count.trim().parse().ok().filter(|count| (1..=i32::MAX as u32).contains(count))
        });
        match counts.collect::<Option<Vec<u32>>>().as_deref() {
            Some(&[x]) => Ok(Self::line(x)),
            Some(&[x, y]) => Ok(Self([x, y, 1])),
            Some(&[x, y, z]) => Ok(Self([x, y, z])),
            _ => Err(format!("{text:?} is not one to three counts above 0, like 256 or 16,16")),
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|count| count.to_string()).join(","))
    }
}
