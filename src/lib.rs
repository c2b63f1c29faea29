//! The inside of the `gpudog` binary.
//!
//! This library exists for that binary and its tests, and may change in any release. The stable
//! interface is the command line and its formats.

pub mod actions;
pub mod cli;
pub mod config;
mod exporter;
pub mod feed;
pub mod findings;
mod grouping;
mod history;
pub mod hosts;
mod metrics;
pub mod model;
mod placement;
pub mod recording;
mod report;
pub mod runner;
mod session;
pub mod sources;
pub mod story;
mod typed_file;
pub mod ui;
mod watch;
pub mod wire;
