//! The pieces that views are made of.

pub mod gauge;
pub mod graph;
pub mod table;
