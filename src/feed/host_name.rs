//! The name of another node, checked so that it is safe to give to ssh.

use std::fmt;
use std::ops::Deref;

/// `host`, `user@host` or `ssh://user@host:port`. It holds nothing that ssh could take for an
/// option, or a shell for a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(String);

impl HostName {
    pub fn new(name: String) -> Result<Self, String> {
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
