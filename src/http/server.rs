//! The listener, with the routes for metrics and health.

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{net::TcpListener, sync::watch};

use super::{Snapshot, metrics::Exposition, site};

type Latest = State<watch::Receiver<Snapshot>>;

pub async fn serve(listener: TcpListener, snapshots: watch::Receiver<Snapshot>) -> std::io::Result<()> {
    let exposition = Exposition::follow(snapshots.clone())?;
    let routes = Router::new()
        .route("/metrics", get(scrape).with_state(exposition))
        .route("/healthz", get(async |State(latest): Latest| answer(latest.borrow().unhealthy())))
        .route("/readyz", get(async |State(latest): Latest| answer(latest.borrow().unready())));
    let site = site::routes(snapshots.clone(), listener.local_addr()?.ip().is_loopback());
    let routes = routes.with_state(snapshots).merge(site);
    axum::serve(listener, routes.into_make_service_with_connect_info::<std::net::SocketAddr>()).await
}

async fn scrape(State(exposition): State<Exposition>) -> Response {
    match exposition.text() {
        Some(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        None => (StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be rendered; see the log\n").into_response(),
    }
}

fn answer(problem: Option<&str>) -> (StatusCode, String) {
    match problem {
        None => (StatusCode::OK, "ok\n".into()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
    }
}
