//! What a collector and its front end say besides records, and what each may send the other.

use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

use super::codec::Wire;
use super::delta::Decoder;
use super::macros::object;
use super::versions::{REVISION, Revision, VERSION};
use crate::model::{CommandId, Request, Settings};

/// The collector's first line.
pub struct Greeting {
    version: u32,
    /// The first release gave none.
    pub revision: Option<Revision>,
}

object! { Greeting { version = "gpudog_feed", revision = "revision" } }

impl Greeting {
    pub const CURRENT: Self = Self { version: VERSION, revision: Some(REVISION) };

    pub fn decoder(&self) -> io::Result<Decoder> {
        Decoder::for_version(self.version).ok_or_else(|| {
            io::Error::other(format!(
                "its feed is of version {}, and this gpudog reads version {VERSION}. Install the same gpudog at both ends",
                self.version
            ))
        })
    }
}

/// The front end's first line.
pub struct Opening {
    pub settings: Settings,
    /// Whether the front end sends heartbeats, and wants samples as changes.
    pub is_remote: bool,
    pub revision: Option<Revision>,
}

object! { Opening { settings = "settings", is_remote = "is_remote", revision = "revision" } }

/// Removes what a reader of this revision does not know. None if nothing is left.
pub fn downgrade<T: Wire>(mut message: T, reader: Option<Revision>) -> Option<T> {
    let reader = reader.unwrap_or(0);
    (reader >= REVISION || message.retain(&mut |it| it.since <= reader)).then_some(message)
}

/// A request counts only if all of it is understood: a command must not run without some option
/// of it. The error has the id of such a command, which still needs its outcome.
pub fn understand(line: &Value) -> Result<Request, Option<CommandId>> {
    let request = Request::deserialize(line).ok().filter(|request| extends(&json!(request), line));
    request.ok_or_else(|| CommandId::deserialize(&line["command"]["id"]).ok())
}

/// Whether `new` is `old`, but for fields that it has gained.
pub fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| extends(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}
