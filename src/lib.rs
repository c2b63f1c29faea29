//! The inside of the `gpudog` binary.
//!
//! This library exists for that binary and its tests, and may change in any release. The stable
//! interface is the command line and its formats.

pub mod actions;
pub mod cli;
pub mod config;
pub mod exporter;
pub mod feed;
pub mod findings;
pub mod grouping;
pub mod history;
pub mod hosts;
pub mod metrics;
pub mod model;
pub mod placement;
pub mod recording;
pub mod report;
pub mod runner;
pub mod session;
pub mod sources;
pub mod story;
pub mod typed_file;
pub mod ui;
pub mod watch;
