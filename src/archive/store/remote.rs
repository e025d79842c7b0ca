//! Clients of object stores, and their errors in words that hold no secret.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    iter::successors,
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use object_store::{
    BackoffConfig, Certificate, ClientOptions, ObjectStore, PutMode, PutResult, RetryConfig,
    aws::{AmazonS3Builder, Checksum},
    azure::MicrosoftAzureBuilder,
    client::{HttpConnector, ReqwestConnector},
    gcp::GoogleCloudStorageBuilder,
    list::PaginatedListStore,
    path::Path,
};
use tokio::sync::OnceCell;

use super::{
    replies::{BucketRefusal, ReplyReading},
    signed::{Signed, Signer},
};
use crate::policy::{PolicyError, Provider, StoreBucket, StoreOptions, StoreSettings};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The next turn tries again, so these only have to bridge a hiccup.
const RETRIES: usize = 3;
const GCLOUD_SIGN_IN: &str = ".config/gcloud/application_default_credentials.json";

pub trait Client: ObjectStore + PaginatedListStore {}
impl<T: ObjectStore + PaginatedListStore> Client for T {}

pub struct Remote {
    pub bucket: StoreBucket,
    pub client: Arc<dyn Client>,
    /// The same for S3, without a checksum on writes. Object Lock demands one, and some compatible stores refuse it.
    unsummed: Option<Arc<dyn Client>>,
    prefers_unsummed: AtomicBool,
    pub signed: Signed,
    pub timeout: Duration,
    /// Set once the store has been seen to refuse an overwrite.
    pub probed: OnceCell<()>,
    settings: StoreSettings,
}

impl Remote {
    /// Keeps connections and tokens from turn to turn, until a setting or a secret changes. It sends no request.
    pub fn shared(archive: &str, bucket: &StoreBucket, options: &StoreOptions) -> Result<Arc<Self>, PolicyError> {
        static BY_ARCHIVE: Mutex<BTreeMap<String, Arc<Remote>>> = Mutex::new(BTreeMap::new());
        let settings = options.read()?;
        let mut clients = BY_ARCHIVE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(remote) = clients.get(archive).filter(|last| last.bucket == *bucket && last.settings == settings) {
            return Ok(remote.clone());
        }
        let remote = Arc::new(connect(bucket, options, &settings)?);
        clients.insert(archive.to_owned(), remote.clone());
        Ok(remote)
    }

    /// A write that the store does not understand is sent in the other form, which is then kept if it works.
    pub async fn put(&self, path: &Path, bytes: Bytes, mode: PutMode) -> object_store::Result<PutResult> {
        let is_unsummed = self.prefers_unsummed.load(Ordering::Relaxed);
        let (first, second) = match &self.unsummed {
            Some(unsummed) if is_unsummed => (unsummed, Some(&self.client)),
            unsummed => (&self.client, unsummed.as_ref()),
        };
        let (refusal, second) = match (first.put_opts(path, bytes.clone().into(), mode.clone().into()).await, second) {
            (Err(error), Some(second)) if is_not_understood(&error) => (error, second),
            (written, _) => return written,
        };
        match second.put_opts(path, bytes.into(), mode.into()).await {
            Err(error) if is_not_understood(&error) => Err(refusal),
            written => written.inspect(|_| self.prefers_unsummed.store(!is_unsummed, Ordering::Relaxed)),
        }
    }

    pub fn describe(&self, error: &object_store::Error) -> String {
        self.settings.redact(summary(error))
    }
}

fn connect(bucket: &StoreBucket, options: &StoreOptions, settings: &StoreSettings) -> Result<Remote, PolicyError> {
    // The store sets a deadline for each request by its size.
    let mut http = ClientOptions::new().with_timeout_disabled().with_allow_http(settings.get("allow_http").is_some());
    if let Some(pem) = settings.get("ca_certificate") {
        let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        let certificates = certificates.ok_or_else(|| {
            let fix = "name a PEM file in ca_certificate_file";
            options.error("ca_certificate", "the option `ca_certificate` holds no certificate", fix)
        })?;
        http = certificates.into_iter().fold(http, ClientOptions::with_root_certificate);
    }
    // The library prefers this file to the machine's identity, and cannot be told not to.
    let gcloud = env::var_os("HOME").map(|home| PathBuf::from(home).join(GCLOUD_SIGN_IN));
    if bucket.provider == Provider::Google
        && settings.get("instance_identity").is_some()
        && let Some(file) = gcloud.filter(|file| file.exists())
    {
        let problem = format!("the sign-in in {} would be used in place of this machine's identity", file.display());
        return Err(options.error("instance_identity", &problem, "run as another user, or give service_account_key"));
    }
    build(bucket, settings, http).map_err(|error| match settings.get("service_account_key") {
        // The parser would quote it.
        Some(_) => {
            let problem = "the option `service_account_key` is not a service account's key";
            options.error("service_account_key", problem, "name the JSON file from Google in service_account_key_file")
        }
        None => {
            let problem = format!("the store's options are not valid: {}", settings.redact(summary(&error)));
            options.error("url", &problem, "correct them")
        }
    })
}

/// No builder here starts from the environment.
fn build(bucket: &StoreBucket, settings: &StoreSettings, http: ClientOptions) -> object_store::Result<Remote> {
    // Google takes one write to a name each second, and `_head` can be written for each batch. The retries outlast that.
    let init_backoff = Duration::from_millis(if bucket.provider == Provider::Google { 400 } else { 200 });
    let backoff = BackoffConfig { init_backoff, max_backoff: Duration::from_secs(2), base: 3.0 };
    let retry = RetryConfig { backoff, max_retries: RETRIES, ..RetryConfig::default() };
    let mut passed = settings.iter().filter_map(|(name, value)| match (bucket.provider, name) {
        (_, "allow_http" | "ca_certificate" | "timeout" | "instance_identity") => None,
        (Provider::Azure, "metadata_endpoint") => Some(("msi_endpoint", value)),
        (Provider::Google, "endpoint") => Some(("base_url", value)),
        _ => Some((name, value)),
    });
    let (connection, mut unsummed) = (ReqwestConnector::default().connect(&http)?, None);
    let (signer, client): (_, Arc<dyn Client>) = match bucket.provider {
        Provider::S3 => {
            // Not every compatible store has the bulk request.
            let start = AmazonS3Builder::new().with_bucket_name(&bucket.name).with_disable_bulk_delete(true);
            let builder = passed.try_fold(start, |b, (name, value)| name.parse().map(|key| b.with_config(key, value)));
            let builder = builder?.with_client_options(http).with_http_connector(ReplyReading).with_retry(retry);
            let client = builder.clone().with_checksum_algorithm(Checksum::SHA256).build()?;
            unsummed =
                Some(Arc::new(builder.with_credentials(client.credentials().clone()).build()?) as Arc<dyn Client>);
            (Signer::S3(client.credentials().clone()), Arc::new(client))
        }
        Provider::Azure => {
            let start = MicrosoftAzureBuilder::new().with_container_name(&bucket.name);
            let builder = passed.try_fold(start, |b, (name, value)| name.parse().map(|key| b.with_config(key, value)));
            let client =
                builder?.with_client_options(http).with_http_connector(ReplyReading).with_retry(retry).build()?;
            (Signer::Azure(client.credentials().clone()), Arc::new(client))
        }
        Provider::Google => {
            let start = GoogleCloudStorageBuilder::new().with_bucket_name(&bucket.name);
            let builder = passed.try_fold(start, |b, (name, value)| name.parse().map(|key| b.with_config(key, value)));
            let client =
                builder?.with_client_options(http).with_http_connector(ReplyReading).with_retry(retry).build()?;
            (Signer::Google(client.credentials().clone()), Arc::new(client))
        }
    };
    let (signed, prefers_unsummed) = (Signed::new(bucket, settings, signer, connection), AtomicBool::new(false));
    let (timeout, bucket, settings) = (settings.timeout().unwrap_or(DEFAULT_TIMEOUT), bucket.clone(), settings.clone());
    Ok(Remote { bucket, client, unsummed, prefers_unsummed, signed, timeout, probed: OnceCell::new(), settings })
}

fn is_not_understood(error: &object_store::Error) -> bool {
    causes(error).any(|cause| matches!(cause.downcast_ref(), Some(BucketRefusal::NotUnderstood(_))))
}

pub fn is_missing_bucket(error: &object_store::Error) -> bool {
    causes(error).any(|cause| matches!(cause.downcast_ref(), Some(BucketRefusal::NoBucket)))
}

/// The error itself, then what led to it.
fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    successors(Some::<&(dyn Error + 'static)>(error), |&cause| cause.source())
}

/// For a message: the request without its query, which can be signed, and the first cause.
fn summary(error: &object_store::Error) -> String {
    let (text, cause) = (error.to_string(), causes(error).last().map(ToString::to_string).unwrap_or_default());
    match text.rsplit_once("Error performing ").and_then(|(_, rest)| rest.split_once(" in ")) {
        Some((request, _)) => format!("{}: {cause}", request.split('?').next().unwrap_or_default()),
        None => cause,
    }
}
