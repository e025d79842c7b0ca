//! The routes of the pages, and who gets through to each.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Form, Router,
    extract::{ConnectInfo, FromRequestParts, Query, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    middleware,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use maud::{Markup, html};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};

use super::{
    BrowseError, BrowsePlan, BrowseRequest, Extract, Notation, Snapshot,
    access::Access,
    pages::{self, Medium},
};
use crate::model::Namespace;

const READS_AT_ONCE: usize = 2;
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'";

struct Site {
    snapshots: watch::Receiver<Snapshot>,
    access: Access,
    reads: Semaphore,
}

type Shared = State<Arc<Site>>;
type Peer = ConnectInfo<SocketAddr>;

/// Why a request gets no page.
enum Denial {
    NoToken,
    SignIn { was_refused: bool },
}

pub fn routes(snapshots: watch::Receiver<Snapshot>, is_loopback: bool) -> Router {
    let site = Site { snapshots, access: Access::new(is_loopback), reads: Semaphore::new(READS_AT_ONCE) };
    Router::new()
        .route("/", get(overview))
        .route("/collection", get(collection))
        .route("/archive", get(archive))
        .route("/archive/download", get(download))
        .route("/login", post(login))
        .route("/assets/style.css", get(([(header::CONTENT_TYPE, "text/css")], pages::STYLE)))
        .route("/assets/copy.js", get(([(header::CONTENT_TYPE, "text/javascript")], pages::SCRIPT)))
        .layer(middleware::map_response(harden))
        .with_state(Arc::new(site))
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn page(status: StatusCode, title: &str, body: Markup) -> Response {
    (status, Html(pages::frame(title, Medium::Served, body).into_string())).into_response()
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let off = "This page is off until token_file, token_env or token is set under [daemon].";
        match self {
            Self::NoToken => page(StatusCode::FORBIDDEN, "Off", pages::notice(off)),
            Self::SignIn { was_refused } => page(StatusCode::UNAUTHORIZED, "Sign in", pages::login(was_refused)),
        }
    }
}

impl Site {
    /// Documents always need the token. The other pages need it anywhere but on loopback.
    fn admit(&self, headers: &HeaderMap, shows_documents: bool) -> Result<Snapshot, Denial> {
        let snapshot = self.snapshots.borrow().clone();
        match &snapshot.token {
            _ if !shows_documents && self.access.is_local(headers) => Ok(snapshot),
            Some(token) if self.access.is_signed_in(token, headers) => Ok(snapshot),
            Some(_) => Err(Denial::SignIn { was_refused: false }),
            None => Err(Denial::NoToken),
        }
    }
}

/// A request for archived documents that has been let in.
struct ArchiveRequest {
    site: Arc<Site>,
    snapshot: Snapshot,
    peer: SocketAddr,
    request: BrowseRequest,
}

impl FromRequestParts<Arc<Site>> for ArchiveRequest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Response> {
        let snapshot = site.admit(&parts.headers, true).map_err(IntoResponse::into_response)?;
        let ConnectInfo(peer) = Peer::from_request_parts(parts, site).await.map_err(IntoResponse::into_response)?;
        let Query(request) = Query::<BrowseRequest>::try_from_uri(&parts.uri).map_err(IntoResponse::into_response)?;
        Ok(Self { site: site.clone(), snapshot, peer, request })
    }
}

impl ArchiveRequest {
    /// The filter is not logged, since it usually names a person.
    async fn read(&self, plan: BrowsePlan) -> Result<Extract, (StatusCode, String)> {
        let Self { site, snapshot, peer, request } = self;
        let busy = |_| (StatusCode::TOO_MANY_REQUESTS, "Other searches are running. Try again in a moment.".to_owned());
        let _permit = site.reads.try_acquire().map_err(busy)?;
        let live: Vec<_> = snapshot.work.keys().collect();
        let extract = request.read(&snapshot.config, &live, plan).await.map_err(|error| match error {
            BrowseError::Input { .. } => (StatusCode::BAD_REQUEST, error.to_string()),
            BrowseError::Archive(_) => (StatusCode::BAD_GATEWAY, error.to_string()),
        })?;
        let (documents, is_filtered) = (extract.documents.len(), !request.filter.is_empty());
        tracing::info!(%peer, collection = ?request.collection, from = ?request.from, to = ?request.to, is_filtered, documents, "the archive was read");
        Ok(extract)
    }
}

fn warnings(snapshot: &Snapshot, only: Option<&Namespace>) -> Markup {
    let failing = snapshot.work.iter().filter(|(namespace, _)| only.is_none_or(|only| only == *namespace));
    html! {
        @if !snapshot.is_mongodb_up { (pages::notice("MongoDB is not reachable, so any figures here are old.")) }
        @if !snapshot.was_reload_successful { (pages::notice("The last reload failed, and the old policy is still in force.")) }
        @for (namespace, error) in failing.filter_map(|(namespace, work)| Some((namespace, work.error.as_ref()?))).take(5) {
            (pages::notice(&format!("Work on {namespace} has stopped: {error}.")))
        }
    }
}

async fn overview(State(site): Shared, headers: HeaderMap) -> Result<Response, Denial> {
    let snapshot = site.admit(&headers, false)?;
    let body = snapshot.report.as_ref().map(|report| pages::overview(report, Medium::Served));
    let body = body.unwrap_or_else(|| pages::notice("The first audit has not finished."));
    Ok(page(StatusCode::OK, "Overview", html! { (warnings(&snapshot, None)) (body) }))
}

#[derive(Deserialize)]
struct Named {
    name: Namespace,
}

async fn collection(State(site): Shared, headers: HeaderMap, query: Query<Named>) -> Result<Response, Denial> {
    let name = query.0.name;
    let snapshot = site.admit(&headers, false)?;
    let report = snapshot.report.as_deref();
    let found = report.zip(report.and_then(|report| report.collections.iter().find(|one| one.namespace == name)));
    let Some((report, one)) = found else {
        return Ok(page(StatusCode::NOT_FOUND, "Not found", pages::notice("The last audit has no such collection.")));
    };
    let history = snapshot.history.get(&name).map_or(&[][..], Vec::as_slice);
    let body = pages::collection(report, one, history, Medium::Served);
    Ok(page(StatusCode::OK, &name.to_string(), html! { (warnings(&snapshot, Some(&name))) (body) }))
}

async fn archive(admitted: ArchiveRequest) -> Response {
    let request = &admitted.request;
    let read = if request.collection.is_empty() { None } else { Some(admitted.read(BrowsePlan::PAGE).await) };
    let status = read.as_ref().and_then(|read| read.as_ref().err()).map_or(StatusCode::OK, |(status, _)| *status);
    let result = read.map(|read| read.map_err(|(_, problem)| problem));
    page(status, "Archive", pages::browser(request, &admitted.snapshot.work.keys().collect::<Vec<_>>(), result))
}

/// It is gathered before it is sent, so that its name and a header can say if it was cut off.
async fn download(admitted: ArchiveRequest) -> Response {
    let (notation, extension, kind) = match admitted.request.bson {
        true => (Notation::Bson, "bson", "application/bson"),
        false => (Notation::Canonical, "jsonl", "application/x-ndjson"),
    };
    let extract = match admitted.read(BrowsePlan::download(notation)).await {
        Ok(extract) => extract,
        Err((status, problem)) => return page(status, "Archive", pages::notice(&problem)),
    };
    let is_complete = !extract.has_more && extract.notes.is_empty();
    let disposition =
        format!("attachment; filename=\"archive{}.{extension}\"", if is_complete { "" } else { "-INCOMPLETE" });
    let complete = if is_complete { "true" } else { "false" };
    let headers = [("content-type", kind), ("content-disposition", &disposition), ("retentiond-complete", complete)];
    (headers, extract.documents.concat()).into_response()
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
}

async fn login(State(site): Shared, ConnectInfo(peer): Peer, typed: Form<Credentials>) -> Result<Response, Denial> {
    let token = site.snapshots.borrow().token.clone().ok_or(Denial::NoToken)?;
    let cookie = site.access.cookie_for(&token, &typed.token);
    tracing::info!(%peer, accepted = cookie.is_some(), "a sign-in");
    let cookie = cookie.ok_or(Denial::SignIn { was_refused: true })?;
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/archive")).into_response())
}
