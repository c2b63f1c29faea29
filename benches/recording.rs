//! Measures a recording of a busy node, for a tenth of a day and for a whole one.

mod busy;
#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::time::{Duration, Instant};

use gpudog::model::{Record, Timestamp};
use gpudog::recording::{Policy, Recording, Writer};
use support::cost::peak_resident_mib;
use support::node::Node;
use support::terminal::Terminal;

fn measure(seconds: u32) -> anyhow::Result<()> {
    let (node, mut busy) = (Node::real(), busy::BusyNode::new(Timestamp(1_800_000_000_000)));
    let path = node.path("busy.zst");
    let (mut writer, began) = (Writer::create(&path, Policy::default())?, Instant::now());
    writer.write(Record::Inventory(busy.inventory.clone()))?;
    for number in 0..seconds {
        writer.write(busy.next_sample())?;
        // As often as a recorder does.
        if number % 2 == 1 {
            writer.flush()?;
        }
    }
    writer.finish()?;
    let megabytes = path.metadata()?.len() as f64 / 1e6;
    println!(
        "{seconds} samples: {megabytes:.1} MB, {:.2?} each to make and write",
        began.elapsed() / seconds
    );

    let (first, last) = Recording::open(&path)?.span;
    let began = Instant::now();
    let terminal = Terminal::open(&node, &format!("replay {} --at 1s", path.display()), 160, 50);
    terminal.shows("H100");
    println!("  opens in {:.2?}", began.elapsed());
    let seek = |key, to: Timestamp| {
        let began = Instant::now();
        terminal.press(key).shows(&to.date_and_time());
        began.elapsed()
    };
    println!("  seeks to its end at once in {:.2?}", seek(">", last));
    while terminal.text().contains("still being read") {
        std::thread::sleep(Duration::from_millis(50));
    }
    println!("  has all its past after {:.1?}", began.elapsed());
    seek("<", first);
    println!("  then seeks there in {:.2?}", seek(">", last));
    println!("  takes at most {:.0} MiB", peak_resident_mib(terminal.program.pid()));
    drop(terminal);

    let began = Instant::now();
    node.run(&format!("doctor --from {}", path.display())).exits(0);
    println!("  doctor reads it in {:.1?}", began.elapsed());
    Ok(())
}

fn main() -> anyhow::Result<()> {
    [8_640, 86_400].into_iter().try_for_each(measure)
}
