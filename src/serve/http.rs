//! How the service listens, authenticates, drains and stops.

use super::error::{ApiError, Code};
use super::routes;
use super::service::{Service, Shutdown};
use super::token::Token;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, ORIGIN};
use axum::middleware;
use axum::serve::ListenerExt;
use rustix::net::sockopt;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

/// Keepalive probes detect a client whose machine is gone, and keep a NAT mapping open.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
/// How long clients get to read the last results.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves requests until the service has drained, or its episodes have been cancelled.
pub async fn listen(
    listener: TcpListener,
    service: Arc<Service>,
    token: Option<Token>,
) -> io::Result<()> {
    let routes = routes::protected()
        .route_layer(middleware::map_request_with_state(Arc::new(token), authorize))
        .merge(routes::public())
        .method_not_allowed_fallback(async || {
            Code::WrongMethod.with("the route has no such method")
        })
        .fallback(async || {
            Code::NoRoute.with("there is no such route; GET /openapi.json lists them")
        })
        .with_state(service.clone());
    // The server keeps listening while it drains, so that `/health` can report that.
    let drained = CancellationToken::new();
    let server = axum::serve(listener.tap_io(configure_socket), routes.into_make_service())
        .with_graceful_shutdown(drained.clone().cancelled_owned());
    let draining = async {
        let Shutdown { drain, cancel } = &service.shutdown;
        drain.cancelled().await;
        while !service.is_idle() && !cancel.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        drained.cancel();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        served = server => served,
        () = draining => Ok(()),
    }
}

fn configure_socket(connection: &mut TcpStream) {
    let _ = connection.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(&*connection, true);
    let _ = sockopt::set_tcp_keepidle(&*connection, KEEPALIVE_IDLE);
}

async fn authorize(
    State(token): State<Arc<Option<Token>>>,
    request: Request,
) -> Result<Request, ApiError> {
    match (&*token, request.headers().get(AUTHORIZATION)) {
        (Some(token), Some(given)) if token.accepts(given.as_bytes()) => Ok(request),
        (Some(_), _) => {
            Err(Code::Unauthorized
                .with("send `Authorization: Bearer TOKEN`, with the service's token"))
        }
        // Any web page can make a browser post to loopback.
        (None, _) if request.headers().contains_key(ORIGIN) => {
            Err(Code::BadRequest.with("with --no-auth, requests from a web page are rejected"))
        }
        (None, _) => Ok(request),
    }
}
