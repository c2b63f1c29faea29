//! A running `gpudog serve`, and just enough HTTP to ask it or a Prometheus.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::ChildStderr;

use super::node::Node;
use super::{PATIENCE, Running, wait_for};

pub struct Served {
    pub running: Running,
    pub address: String,
    /// Kept open, as a journal would.
    _messages: BufReader<ChildStderr>,
}

impl Served {
    pub fn start(node: &Node, options: &str) -> Self {
        let mut running =
            node.start(&format!("serve --listen 127.0.0.1:0 --interval 100ms {options}"));
        let (mut messages, mut line) =
            (BufReader::new(running.0.stderr.take().unwrap()), String::new());
        messages.read_line(&mut line).unwrap();
        let address = line.split('/').nth(2).unwrap_or_else(|| panic!("{line}")).to_owned();
        Self { running, address, _messages: messages }
    }

    pub fn page(&self) -> String {
        let response = ask(&self.address, "GET /metrics").unwrap();
        assert!(response.starts_with("HTTP/1.0 200"), "{response}");
        body(&response).to_owned()
    }

    /// The first page that has this line.
    #[track_caller]
    pub fn shows(&self, line: &str) -> String {
        let has_it = |page: &String| page.lines().any(|it| it == line);
        wait_for(|| Some(self.page()).filter(has_it), || format!("{line} in:\n{}", self.page()))
    }
}

pub fn ask(address: &str, request: &str) -> std::io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}

pub fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").map_or("", |(_, body)| body)
}

/// The beginning of a GPU's line.
pub fn of_gpu(gpu: u32, name: &str) -> String {
    format!("gpudog_gpu_{name}{{uuid=\"{}\"}}", Node::uuid(gpu))
}
