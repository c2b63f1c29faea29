//! JSON lines: the one encoding of everything that crosses a pipe or a socket.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const VERSION: u32 = 1;
/// A sample with 100,000 threads on show takes a third of this.
const LONGEST_LINE: u64 = 32 << 20;

/// The first line of a feed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    gpudog_feed: u32,
}

impl Greeting {
    pub const CURRENT: Self = Self { gpudog_feed: VERSION };

    pub fn check(&self) -> io::Result<()> {
        match self.gpudog_feed {
            VERSION => Ok(()),
            other => Err(io::Error::other(format!(
                "its feed is of version {other}, and this gpudog reads version {VERSION}. Install the same gpudog at both ends"
            ))),
        }
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn write(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    output.write_all(&encode(message)?)
}

/// None at the end of the input.
pub fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    decode(&line)
}

/// Returns the message with its line. Safe to cancel: what has been read of a line waits in `line`
/// for the next call.
pub async fn read_async<T: DeserializeOwned>(
    input: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
) -> io::Result<Option<(T, Vec<u8>)>> {
    input.take(LONGEST_LINE - line.len() as u64).read_until(b'\n', line).await?;
    let line = std::mem::take(line);
    Ok(decode(&line)?.map(|message| (message, line)))
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<Option<T>> {
    match line.last() {
        Some(b'\n') => Ok(Some(serde_json::from_slice(line)?)),
        _ if line.len() as u64 >= LONGEST_LINE => Err(io::Error::other("a line is over 32 MiB")),
        // A line cut short is where its writer died.
        _ => Ok(None),
    }
}
