//! The requests to a bucket that `object_store` has no call for, signed with its credentials and its authorizers.

use bytes::Bytes;
use object_store::{
    Result,
    aws::{AwsAuthorizer, AwsCredentialProvider},
    azure::{AzureAuthorizer, AzureCredentialProvider},
    client::{HttpClient, HttpRequest, HttpRequestBody},
    gcp::GcpCredentialProvider,
    signer::{HeaderMap, HeaderValue, Method, Url},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::replies::error_code;
use crate::policy::{StoreBucket, StoreSettings};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATHS: &AsciiSet = &RESERVED.remove(b'/');

pub enum Signer {
    S3(AwsCredentialProvider),
    Azure(AzureCredentialProvider),
    Google(GcpCredentialProvider),
}

pub struct Signed {
    http: HttpClient,
    signer: Signer,
    /// S3's region, or Azure's account.
    realm: String,
    bucket_url: String,
    listing_url: String,
}

pub struct StoreReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl StoreReply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Without the body, which can echo signed headers.
    pub fn summary(&self) -> String {
        let status = self.status;
        error_code(&self.body).map_or_else(|| format!("status {status}"), |code| format!("status {status}, {code}"))
    }
}

impl Signed {
    /// The library keeps its addresses to itself, so they are formed here as it forms them.
    pub fn new(bucket: &StoreBucket, settings: &StoreSettings, signer: Signer, http: HttpClient) -> Self {
        let name = &bucket.name;
        let realm = settings.get("account_name").or(settings.get("region")).unwrap_or("us-east-1").to_owned();
        let is_in_host = settings.get("virtual_hosted_style_request").is_some();
        let service = match (settings.get("endpoint"), &signer) {
            (Some(endpoint), _) => endpoint.trim_end_matches('/').to_owned(),
            (None, Signer::S3(_)) if is_in_host => format!("https://{name}.s3.{realm}.amazonaws.com"),
            (None, Signer::S3(_)) => format!("https://s3.{realm}.amazonaws.com"),
            (None, Signer::Azure(_)) => format!("https://{realm}.blob.core.windows.net"),
            (None, Signer::Google(_)) => "https://storage.googleapis.com".to_owned(),
        };
        let bucket_url = if is_in_host { service.clone() } else { format!("{service}/{name}") };
        let listing_url = match signer {
            // Only the JSON API lists what is soft-deleted.
            Signer::Google(_) => format!("{service}/storage/v1/b/{name}/o"),
            _ => bucket_url.clone(),
        };
        Self { http, signer, realm, bucket_url, listing_url }
    }

    /// A request about the file `key`, or else for a listing.
    pub async fn send(&self, method: Method, key: Option<&str>, query: &[(&str, &str)]) -> Result<StoreReply> {
        let mut url = match key {
            Some(key) => format!("{}/{}", self.bucket_url, utf8_percent_encode(key, RESERVED_IN_PATHS)),
            None => self.listing_url.clone(),
        };
        for (position, (name, value)) in query.iter().enumerate() {
            url += &format!("{}{name}={}", if position == 0 { '?' } else { '&' }, utf8_percent_encode(value, RESERVED));
        }
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = method;
        *request.uri_mut() = Url::parse(&url).map_err(generic)?.as_str().parse().map_err(generic)?;
        match &self.signer {
            Signer::S3(provider) => {
                let credential = provider.get_credential().await?;
                AwsAuthorizer::new(&credential, "s3", &self.realm).try_authorize(&mut request, None)?;
            }
            Signer::Azure(provider) => {
                let credential = provider.get_credential().await?;
                AzureAuthorizer::new(&credential, &self.realm).try_authorize(&mut request)?;
            }
            Signer::Google(provider) => {
                let bearer = format!("Bearer {}", provider.get_credential().await?.bearer);
                request.headers_mut().insert("authorization", HeaderValue::try_from(bearer).map_err(generic)?);
            }
        }
        let (head, body) = self.http.execute(request).await.map_err(generic)?.into_parts();
        let body = body.bytes().await.map_err(generic)?;
        Ok(StoreReply { status: head.status.as_u16(), headers: head.headers, body })
    }
}

fn generic(error: impl std::error::Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic { store: "bucket", source: Box::new(error) }
}
