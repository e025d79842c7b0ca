//! Metrics and health, served from the last snapshot. No request reaches MongoDB.

mod metrics;
mod snapshot;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{net::TcpListener, sync::watch};

pub use snapshot::{Snapshot, Work};

type Latest = State<watch::Receiver<Snapshot>>;

pub async fn serve(listener: TcpListener, snapshots: watch::Receiver<Snapshot>) -> std::io::Result<()> {
    let routes =
        Router::new().route("/metrics", get(scrape)).route("/healthz", get(health)).route("/readyz", get(readiness));
    axum::serve(listener, routes.with_state(snapshots)).await
}

async fn scrape(State(latest): Latest) -> Response {
    let snapshot = latest.borrow().clone();
    match metrics::render(&snapshot) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn health(State(latest): Latest) -> (StatusCode, &'static str) {
    answer(latest.borrow().unhealthy())
}

async fn readiness(State(latest): Latest) -> (StatusCode, &'static str) {
    answer(latest.borrow().unready())
}

fn answer(problem: Option<&'static str>) -> (StatusCode, &'static str) {
    problem.map_or((StatusCode::OK, "ok\n"), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem))
}
