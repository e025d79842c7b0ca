//! The routes of the pages, and who gets through to each.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Form, Router,
    extract::{ConnectInfo, FromRequestParts, Query, State},
    http::{HeaderValue, StatusCode, Uri, header, request::Parts},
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
const REFRESH_SECONDS: &str = "30";
const PAGES: [&str; 4] = ["/", "/collection", "/archive", "/archive/download"];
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
    SignIn { was_refused: bool, next: String },
}

pub fn routes(snapshots: watch::Receiver<Snapshot>, is_loopback: bool) -> Router {
    let site = Site { snapshots, access: Access::new(is_loopback), reads: Semaphore::new(READS_AT_ONCE) };
    Router::new()
        .route("/", get(overview))
        .route("/collection", get(collection))
        .route("/archive", get(archive))
        .route("/archive/download", get(download))
        .route("/login", post(login).get(Redirect::to("/archive")))
        .route("/logout", post(logout).get(Redirect::to("/archive")))
        .route("/assets/style.css", get(([(header::CONTENT_TYPE, "text/css")], pages::STYLE)))
        .route("/assets/copy.js", get(([(header::CONTENT_TYPE, "text/javascript")], pages::SCRIPT)))
        .fallback(async || not_found("There is no such page."))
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

fn not_found(text: &str) -> Response {
    page(StatusCode::NOT_FOUND, "Not found", html! { (pages::notice(text)) a href="/" { "Go to the overview" } })
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let off = "This page is off until token_file, token_env or token is set under [daemon].";
        match self {
            Self::NoToken => page(StatusCode::FORBIDDEN, "Off", pages::notice(off)),
            Self::SignIn { was_refused, next } => {
                page(StatusCode::UNAUTHORIZED, "Sign in", pages::login(was_refused, &next))
            }
        }
    }
}

/// A request that has been let in.
struct Visit {
    snapshot: Snapshot,
    is_signed_in: bool,
}

impl Site {
    /// Documents always need the token. The other pages need it anywhere but on loopback.
    fn admit(&self, request: &Parts, shows_documents: bool) -> Result<Visit, Denial> {
        let (snapshot, headers) = (self.snapshots.borrow().clone(), &request.headers);
        let is_signed_in = snapshot.token.as_ref().is_some_and(|token| self.access.is_signed_in(token, headers));
        match &snapshot.token {
            _ if is_signed_in || !shows_documents && self.access.is_local(headers) => {
                Ok(Visit { snapshot, is_signed_in })
            }
            Some(_) => Err(Denial::SignIn { was_refused: false, next: request.uri.to_string() }),
            None => Err(Denial::NoToken),
        }
    }
}

impl Visit {
    fn page(&self, title: &str, body: Markup) -> Response {
        let body = html! { (warnings(&self.snapshot)) (body) @if self.is_signed_in { (pages::sign_out()) } };
        ([("refresh", REFRESH_SECONDS)], page(StatusCode::OK, title, body)).into_response()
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
        let Visit { snapshot, .. } = site.admit(parts, true).map_err(IntoResponse::into_response)?;
        let ConnectInfo(peer) = Peer::from_request_parts(parts, site).await.map_err(IntoResponse::into_response)?;
        let bad = |_| page(StatusCode::BAD_REQUEST, "Archive", pages::notice("This address is damaged. Search again."));
        let Query(request) = Query::<BrowseRequest>::try_from_uri(&parts.uri).map_err(bad)?;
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

fn warnings(snapshot: &Snapshot) -> Markup {
    let has_old_figures = snapshot.report.is_some() && snapshot.is_audit_stale();
    html! {
        @if let Some(outage) = &snapshot.outage { (pages::notice(&format!("All work has stopped: {outage}."))) }
        @if has_old_figures { (pages::notice("The figures here are old, until the next audit has finished.")) }
        @if let Some(cause) = &snapshot.reload_error { (pages::notice(&format!("The last reload failed, and the old policy is still in force: {cause}"))) }
    }
}

async fn overview(State(site): Shared, request: Parts) -> Result<Response, Denial> {
    let visit = site.admit(&request, false)?;
    let body = visit.snapshot.report.as_ref().map(|report| pages::overview(report, Some(&visit.snapshot)));
    Ok(visit.page("Overview", body.unwrap_or_else(|| pages::notice("The first audit has not finished."))))
}

#[derive(Deserialize)]
struct Named {
    name: Namespace,
}

async fn collection(State(site): Shared, request: Parts) -> Result<Response, Denial> {
    let visit = site.admit(&request, false)?;
    let Ok(Query(Named { name })) = Query::try_from_uri(&request.uri) else {
        return Ok(not_found("This page needs a collection, as in `/collection?name=shop.orders`."));
    };
    let report = visit.snapshot.report.as_deref();
    let found = report.zip(report.and_then(|report| report.collections.iter().find(|one| one.namespace == name)));
    let Some((report, one)) = found else { return Ok(not_found("The last audit has no such collection.")) };
    Ok(visit.page(&name.to_string(), pages::collection(report, one, Some(&visit.snapshot))))
}

async fn archive(admitted: ArchiveRequest) -> Response {
    let request = &admitted.request;
    let read = if request.collection.is_empty() { None } else { Some(admitted.read(BrowsePlan::PAGE).await) };
    let status = read.as_ref().and_then(|read| read.as_ref().err()).map_or(StatusCode::OK, |(status, _)| *status);
    let result = read.map(|read| read.map_err(|(_, problem)| problem));
    let body = pages::browser(request, &admitted.snapshot.work.keys().collect::<Vec<_>>(), result);
    page(status, "Archive", html! { (body) (pages::sign_out()) })
}

/// It is gathered before it is sent, so that its name and a header can say if it was cut off.
async fn download(admitted: ArchiveRequest, uri: Uri) -> Response {
    let (notation, extension, kind) = match admitted.request.bson {
        true => (Notation::Bson, "bson", "application/bson"),
        false => (Notation::Canonical, "jsonl", "application/x-ndjson"),
    };
    let extract = match admitted.read(BrowsePlan::download(notation)).await {
        Ok(extract) => extract,
        Err((status, problem)) => return page(status, "Archive", pages::notice(&problem)),
    };
    let is_complete = !extract.has_more && extract.notes.is_empty();
    if admitted.request.ask && !is_complete {
        return page(StatusCode::OK, "Archive", pages::cut_download(&extract, uri.query().unwrap_or_default()));
    }
    let disposition =
        format!("attachment; filename=\"archive{}.{extension}\"", if is_complete { "" } else { "-INCOMPLETE" });
    let complete = if is_complete { "true" } else { "false" };
    let headers = [("content-type", kind), ("content-disposition", &disposition), ("retentiond-complete", complete)];
    (headers, extract.documents.concat()).into_response()
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
    #[serde(default)]
    next: String,
}

async fn login(State(site): Shared, ConnectInfo(peer): Peer, typed: Form<Credentials>) -> Result<Response, Denial> {
    let token = site.snapshots.borrow().token.clone().ok_or(Denial::NoToken)?;
    let cookie = site.access.sign_in(&token, &typed.token);
    tracing::info!(%peer, accepted = cookie.is_some(), "a sign-in");
    let cookie = cookie.ok_or_else(|| Denial::SignIn { was_refused: true, next: typed.next.clone() })?;
    // Only to a page of ours, whatever the form says.
    let next = typed.next.parse::<Uri>().ok().filter(|next| PAGES.contains(&next.path()));
    let next = next.as_ref().and_then(Uri::path_and_query).map_or("/archive", |next| next.as_str());
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

async fn logout(State(site): Shared, request: Parts) -> Result<Response, Denial> {
    let token = site.snapshots.borrow().token.clone().ok_or(Denial::NoToken)?;
    let cookie = site.access.sign_out(&token, &request.headers);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/archive")).into_response())
}
