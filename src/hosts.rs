//! Names of nodes as users list them, with ranges such as `node[01-12,20]`.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::path::Path;

use anyhow::{anyhow, ensure};

use crate::model::clipped;
use crate::typed_file;

/// Each takes a process and three descriptors, of which a user usually has 1,024.
pub const MOST_HOSTS: usize = 200;
const LONGEST_NAME: usize = 300;

/// `host`, `user@host` or `ssh://user@host:port`. It holds nothing that ssh could take for an
/// option, or a shell for a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(String);

impl HostName {
    fn new(name: String) -> Result<Self, String> {
        let rest = name.strip_prefix("ssh://").unwrap_or(&name);
        let is_plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || "_:".contains(first))
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-:".contains(it))
        };
        if rest.split('@').all(is_plain) {
            return Ok(Self(name));
        }
        Err(format!("{name:?} is not a host; write it like node7, me@node7 or node[01-12]"))
    }
}

impl Deref for HostName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// In the order given, each once.
#[derive(Default)]
pub struct Hosts {
    pub names: Vec<HostName>,
    seen: BTreeSet<String>,
}

fn too_many() -> String {
    format!("that makes over {MOST_HOSTS} hosts. For more, use `gpudog serve` and Prometheus")
}

impl Hosts {
    /// Patterns, with commas or spaces between them.
    pub fn add(&mut self, list: &str) -> Result<(), String> {
        let mut is_in_range = false;
        let separates = |character: char| {
            is_in_range = (is_in_range || character == '[') && character != ']';
            !is_in_range && (character == ',' || character.is_whitespace())
        };
        for pattern in list.split(separates).filter(|it| !it.is_empty()) {
            for name in expand(pattern)? {
                // A user's name has a case, and a host's has none.
                let (user, host) = name.rsplit_once('@').unwrap_or(("", &name));
                if self.seen.insert(format!("{user}@{}", host.to_ascii_lowercase())) {
                    self.names.push(HostName::new(name)?);
                }
            }
            if self.names.len() > MOST_HOSTS {
                return Err(too_many());
            }
        }
        Ok(())
    }

    pub fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let text = typed_file::read(path)?;
        let mut is_empty = true;
        for (line, number) in text.lines().zip(1..) {
            let list = line.split('#').next().unwrap_or_default();
            is_empty &= list.trim().is_empty();
            self.add(list).map_err(|why| anyhow!("{}, line {number}: {why}", path.display()))?;
        }
        ensure!(!is_empty, "{} names no host. Write one on each line.", path.display());
        Ok(())
    }
}

fn expand(pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > LONGEST_NAME {
        return Err(format!("{:?} is over {LONGEST_NAME} bytes long", clipped(pattern, 40)));
    }
    let Some((before, rest)) = pattern.split_once('[') else { return Ok(vec![pattern.to_owned()]) };
    let mistake = || format!("{pattern:?} has a bad range; write it like node[01-12,20]");
    let (ranges, after) = rest.split_once(']').ok_or_else(mistake)?;
    let (endings, mut names) = (expand(after)?, Vec::new());
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.trim().len();
        let [first, last] = [first, last].map(|number| number.trim().parse::<u32>().ok());
        let (first, last) = first.zip(last).filter(|(a, b)| a <= b).ok_or_else(mistake)?;
        for number in first..=last {
            names.extend(endings.iter().map(|ending| format!("{before}{number:0width$}{ending}")));
            if names.len() > MOST_HOSTS {
                return Err(too_many());
            }
        }
    }
    Ok(names)
}
