//! A request that is still on its way.

use redis::{RedisResult, Value};
use tokio::net::TcpStream;

use super::Request;
use super::resp::{self, Frames};
use crate::wait::patiently;

/// A request taken by [`Fault::Hold`](super::Fault::Hold), to be delivered late.
///
/// It keeps for itself the server's end of the connection that it came on, so it runs as the same
/// user, in the same database and, the first time, under the same `WATCH`.
#[derive(Debug)]
pub struct Held {
    request: Request,
    server: TcpStream,
}

impl Held {
    pub(super) fn new(request: Request, server: TcpStream) -> Self {
        Self { request, server }
    }

    /// What the client sent.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Has the server run the request, again if called again, and returns its last reply.
    ///
    /// # Errors
    ///
    /// If the server replies with an error or has closed the connection, or the proxy is gone.
    pub async fn deliver(&mut self) -> RedisResult<Value> {
        patiently("a held request is answered", async {
            self.request.write_to(&mut self.server).await?;
            let mut frames = Frames::new(&mut self.server);
            let mut missing = self.request.commands().len();
            loop {
                let frame = frames.next().await?;
                missing -= usize::from(!resp::is_push(&frame));
                if missing == 0 {
                    return redis::parse_redis_value(&frame)?.extract_error();
                }
            }
        })
        .await
    }
}
