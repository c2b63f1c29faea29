//! The HTTP server of `gpudog serve`. It asks the main loop for each page.

use std::collections::VecDeque;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::report::prometheus;

const MAX_CLIENTS: usize = 128;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// A request for the page, which is sent back through this channel.
pub type Scrape = oneshot::Sender<String>;

pub fn start(listener: TcpListener) -> mpsc::Receiver<Scrape> {
    let (scrapes, receiver) = mpsc::channel(MAX_CLIENTS);
    tokio::spawn(async move {
        let mut clients = VecDeque::<JoinHandle<()>>::new();
        loop {
            let accepted = listener.accept().await;
            clients.retain(|client| !client.is_finished());
            // The oldest client is dropped, so that idle clients can't keep a scraper out.
            if (clients.len() >= MAX_CLIENTS || accepted.is_err())
                && let Some(oldest) = clients.pop_front()
            {
                oldest.abort();
            }
            match accepted {
                Ok((stream, _)) => {
                    clients.push_back(tokio::spawn(serve_client(stream, scrapes.clone())));
                }
                // The process is out of file descriptors, and this loop would otherwise spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            tokio::task::yield_now().await;
        }
    });
    receiver
}

async fn serve_client(stream: TcpStream, scrapes: mpsc::Sender<Scrape>) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service_fn(|it| respond(it, &scrapes)));
    tokio::time::timeout(CLIENT_TIMEOUT, connection).await.ok();
}

async fn respond<T>(
    request: Request<T>,
    scrapes: &mpsc::Sender<Scrape>,
) -> anyhow::Result<Response<String>> {
    let response = Response::builder().header(CONTENT_TYPE, prometheus::CONTENT_TYPE);
    Ok(if ![Method::GET, Method::HEAD].contains(request.method()) {
        let refusal = response.status(StatusCode::METHOD_NOT_ALLOWED).header(ALLOW, "GET, HEAD");
        refusal.body("gpudog serve is read-only. Use GET.\n".into())?
    } else if request.uri().path() == "/metrics" {
        let (scrape, page) = oneshot::channel();
        scrapes.send(scrape).await?;
        response.body(page.await?)?
    } else {
        response.status(StatusCode::NOT_FOUND).body("The metrics are at /metrics.\n".into())?
    })
}
