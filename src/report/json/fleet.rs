//! The document of `gpudog --host … --json`.

use serde::Serialize;

use super::snapshot;
use crate::model::Text;
use crate::os::clock;
use crate::present::fleet;
use crate::session::Session;
use crate::sources::host_name;

#[derive(Serialize)]
struct Fleet<'a, Body> {
    nodes: Vec<Node<'a, Body>>,
}

#[derive(Serialize)]
struct Node<'a, Body> {
    name: &'a str,
    state: &'static str,
    error: Option<&'a Text>,
    snapshot: Option<super::Document<'a, Body>>,
}

pub fn document(nodes: &[fleet::Node], sessions: &[Session], demo: bool) -> String {
    let snapshots: Vec<_> = sessions.iter().map(Session::snapshot).collect();
    let processes: Vec<Vec<_>> =
        snapshots.iter().map(|it| it.notable_processes().collect()).collect();
    let nodes = nodes.iter().map(|fleet::Node { index, name, status, .. }| {
        let (error, seen) = (sessions[*index].failure.as_ref(), &snapshots[*index]);
        let body = || super::Document::of(seen, snapshot::body(seen, &processes[*index], None));
        Node { name, state: status.word(), error, snapshot: error.is_none().then(body) }
    });
    super::stamped(&host_name(), clock::now(), demo, Fleet { nodes: nodes.collect() })
}
