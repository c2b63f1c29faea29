//! What gpudog prints: one format, or one command's text, a file.

pub mod csv;
pub mod doctor;
pub mod json;
pub mod placement;
pub mod prometheus;
pub mod run;
pub mod table;
