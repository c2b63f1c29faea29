//! The document of `gpudog --host … --json`.

use super::{list, local_document, object, snapshot, with_header_of};
use crate::present::fleet::Node;
use crate::session::Session;

pub fn document(nodes: &[Node], sessions: &[Session], demo: bool) -> String {
    let snapshots = list(sessions, Session::snapshot);
    let processes: Vec<Vec<_>> = list(&snapshots, |it| it.notable_processes().collect());
    let nodes = list(nodes, |Node { index, name, status, .. }| {
        let (error, node) = (sessions[*index].failure.as_ref(), &snapshots[*index]);
        let body = || with_header_of(node, snapshot::body(node, &processes[*index], None));
        object! { name, state: status.word(), error, snapshot: error.is_none().then(body) }
    });
    local_document(demo, object! { nodes })
}
