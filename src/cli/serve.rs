//! `gpudog serve`.

use std::net::SocketAddr;

use anyhow::Context;
use clap::Args;
use tokio::net::TcpListener;

use super::unattended::{SIGNALS_HELP, Unattended};
use super::{Common, Exit, metrics_server, output};
use crate::model::Focus;
use crate::report::prometheus;
use crate::session::Session;

#[derive(Args)]
#[command(after_help = SIGNALS_HELP)]
pub struct Options {
    /// Where to listen; 0.0.0.0:9410 opens it to the network, with no password
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9410", value_parser = parse_address)]
    listen: SocketAddr,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write a numeric address and a port, as 127.0.0.1:9410 or [::]:9410")
}

pub async fn run(options: &Options, common: &mut Common) -> anyhow::Result<Exit> {
    let mut service = Unattended::new()?;
    let listener = TcpListener::bind(options.listen).await.with_context(|| {
        format!("choose another address with --listen, as {} can't be used", options.listen)
    })?;
    common.read_only = true;
    let mut session = common.open(Focus::None)?;
    output::say(format_args!("Serving metrics at http://{}/metrics", listener.local_addr()?));
    let mut scrapes = metrics_server::start(listener);
    loop {
        tokio::select! {
            flow = service.handle_next(&mut session) => if flow.is_break() { break },
            Some(scrape) = scrapes.recv() => drop(scrape.send(page(&session))),
        }
    }
    session.close().await;
    Ok(Exit::Done)
}

fn page(session: &Session) -> String {
    let snapshot = session.snapshot();
    if session.is_released() {
        prometheus::text_without_readings(&snapshot, "released")
    } else if session.failure.is_some() {
        prometheus::text_without_readings(&snapshot, "unknown")
    } else {
        prometheus::text(&snapshot) + &prometheus::counters(&snapshot)
    }
}
