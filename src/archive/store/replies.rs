//! Reads a bucket's refusals as they arrive. `object_store` has most statuses and all error codes only in its text.

use async_trait::async_trait;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    },
    signer::Method,
};

/// Those that the library would misjudge.
#[derive(Debug, thiserror::Error)]
pub enum BucketRefusal {
    /// It has the status of a missing file.
    #[error("the bucket does not exist")]
    NoBucket,
    /// S3 asks for another try while a write to the same name is under way. It has the status of a file that exists.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    NotUnderstood(String),
}

#[derive(Debug)]
pub struct ReplyReading;

impl HttpConnector for ReplyReading {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(ReplyReader(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct ReplyReader(HttpClient);

/// The library tries again after an error of the kind `Request`.
#[async_trait]
impl HttpService for ReplyReader {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_put = request.method() == Method::PUT;
        let (head, body) = match self.0.execute(request).await {
            // MinIO resets a connection after it refuses a write. All of ours are safe to repeat.
            Err(error) if is_put && error.kind() == HttpErrorKind::Interrupted => {
                return Err(HttpError::new(HttpErrorKind::Request, error));
            }
            Ok(reply) if reply.status().as_u16() >= 400 => reply.into_parts(),
            other => return other,
        };
        let code = error_code(&body.bytes().await.unwrap_or_default()).unwrap_or_default();
        let text = format!("{}: {code}", head.status);
        Err(match (head.status.as_u16(), code.as_str()) {
            (_, "NoSuchBucket" | "ContainerNotFound") => {
                HttpError::new(HttpErrorKind::Unknown, BucketRefusal::NoBucket)
            }
            (_, "ConditionalRequestConflict" | "OperationAborted") => {
                HttpError::new(HttpErrorKind::Request, BucketRefusal::Busy(text))
            }
            (400 | 501, _) => HttpError::new(HttpErrorKind::Unknown, BucketRefusal::NotUnderstood(text)),
            // The rest of the body can echo signed headers, and the library would quote it.
            _ => return Ok(HttpResponse::from_parts(head, code.into())),
        })
    }
}

/// The `Code` element, which all three providers put in the body of a refusal.
pub fn error_code(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let code = text.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() < 64 && code.chars().all(char::is_alphanumeric)).then(|| code.to_owned())
}
