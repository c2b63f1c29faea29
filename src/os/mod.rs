//! Linux itself: files, processes, clocks, and reads that may block.

mod blocking_pool;
pub mod child;
pub mod clock;
pub mod files;
pub mod pidfd;
pub mod process_tree;
pub mod scheduler;
pub mod stat;
pub mod tasks;

pub use blocking_pool::BlockingPool;
pub use files::Root;
