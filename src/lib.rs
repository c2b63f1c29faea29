//! The inside of the `gpudog` binary.
//!
//! This library exists for that binary and its tests, and may change in any release. The stable
//! interface is the command line and its formats.

mod actions;
pub mod analysis;
pub mod cli;
mod collector;
pub mod config;
pub mod feed;
pub mod model;
pub mod os;
mod peers;
pub mod present;
pub mod recording;
mod report;
pub mod runner;
mod session;
pub mod sources;
pub mod ui;
mod watch;
pub mod wire;
pub mod words;
