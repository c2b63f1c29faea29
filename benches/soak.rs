//! Takes 100,000 fast samples, and fails unless memory, descriptors and threads stay flat.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

fn main() {
    let checkpoints = support::soak::run(100_000);
    for checkpoint in &checkpoints {
        println!("{checkpoint:?}");
    }
    support::soak::assert_flat(&checkpoints);
}
