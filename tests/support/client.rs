//! The tests' HTTP client.

use ureq::Agent;

use super::PATIENCE;

pub struct Response {
    pub status: u16,
    pub content_type: String,
    pub body: String,
}

/// It uses no proxy and follows no redirect, and any status is an answer.
pub fn http_client() -> Agent {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
    config.timeout_global(Some(PATIENCE)).build().into()
}

pub fn get(port: u16, path: &str, query: &[(&str, &str)]) -> Result<Response, ureq::Error> {
    let request = http_client().get(format!("http://127.0.0.1:{port}{path}"));
    let mut response = request.query_pairs(query.iter().copied()).call()?;
    Ok(Response {
        status: response.status().as_u16(),
        content_type: response.body().mime_type().unwrap_or_default().to_owned(),
        body: response.body_mut().read_to_string()?,
    })
}
