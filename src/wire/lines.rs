//! JSON lines: the one encoding of everything that crosses a pipe or a socket.

use std::io::{self, BufRead, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// A sample with 100,000 threads on show takes a third of this.
const MAX_LINE: u64 = 32 << 20;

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
    Ok(read_raw(input)?.map(|line| serde_json::from_slice(&line)).transpose()?)
}

pub fn read_raw(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    input.take(MAX_LINE).read_until(b'\n', &mut line)?;
    complete(line)
}

/// Safe to cancel: what has been read of a line waits in `partial` for the next call.
pub async fn read_raw_async(
    input: &mut (impl AsyncBufRead + Unpin),
    partial: &mut Vec<u8>,
) -> io::Result<Option<Vec<u8>>> {
    input.take(MAX_LINE - partial.len() as u64).read_until(b'\n', partial).await?;
    complete(std::mem::take(partial))
}

fn complete(line: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    match line.last() {
        Some(b'\n') => Ok(Some(line)),
        _ if line.len() as u64 >= MAX_LINE => Err(io::Error::other("a line is over 32 MiB")),
        // A line that is cut short is where its writer died.
        _ => Ok(None),
    }
}
