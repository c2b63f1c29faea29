//! `gpudog serve`.

use std::net::SocketAddr;

use anyhow::Context;
use clap::Args;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::{Common, Exit, output};
use crate::exporter;
use crate::model::Focus;
use crate::report::prometheus;
use crate::session::RESTART_DELAY;

#[derive(Args)]
#[command(
    after_help = "SIGUSR1 lets go of the driver, for a reset or an upgrade. SIGUSR2 takes it again."
)]
pub struct Options {
    /// Where to listen; 0.0.0.0:9410 opens it to the network, with no password
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9410", value_parser = parse_address)]
    listen: SocketAddr,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write a numeric address and a port, as 127.0.0.1:9410 or [::]:9410")
}

#[derive(Clone, Copy, PartialEq)]
enum Collector {
    Running,
    Released,
    RestartsAt(Instant),
}

pub async fn run(options: &Options, common: &mut Common) -> anyhow::Result<Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut release = signal(SignalKind::user_defined1())?;
    let mut retake = signal(SignalKind::user_defined2())?;
    let listener = TcpListener::bind(options.listen).await.with_context(|| {
        format!("choose another address with --listen, as {} can't be used", options.listen)
    })?;
    common.read_only = true;
    let mut session = common.open(Focus::None)?;
    output::say(format_args!("Serving metrics at http://{}/metrics", listener.local_addr()?));
    let (mut scrapes, mut collector) = (exporter::start(listener), Collector::Running);
    loop {
        let restart_at = if let Collector::RestartsAt(at) = collector { Some(at) } else { None };
        let outcome = tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = release.recv(), if !common.demo => {
                session.close().await;
                collector = Collector::Released;
                output::say("Let go of the driver. SIGUSR2 takes it again.");
                Ok(())
            }
            _ = retake.recv(), if !common.demo => {
                collector = Collector::Running;
                output::say("Taking the driver again.");
                session.resume()
            }
            () = sleep_until(restart_at.unwrap_or_else(Instant::now)), if restart_at.is_some() => {
                collector = Collector::Running;
                session.resume()
            }
            Some(scrape) = scrapes.recv() => {
                let snapshot = session.snapshot();
                let page = match collector {
                    Collector::Running => prometheus::text(&snapshot),
                    Collector::Released => prometheus::text_without_readings(&snapshot, "released"),
                    Collector::RestartsAt(_) => prometheus::text_without_readings(&snapshot, "unknown"),
                };
                scrape.send(page).ok();
                Ok(())
            }
            news = session.next() => news.map(drop),
        };
        if let Err(error) = outcome {
            output::say(format_args!("gpudog: {error:#}. Starting it again in 2 s."));
            session.mourn(&error);
            collector = Collector::RestartsAt(Instant::now() + RESTART_DELAY);
        }
    }
    session.close().await;
    Ok(Exit::Done)
}
