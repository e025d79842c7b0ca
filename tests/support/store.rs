//! The stores that an archive can lie in: a folder, a real MinIO, a real Azurite and a mock of Google's.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Archive, Process, Scenario, free_port, gcs_mock, temp_folder, tools, wait_until};

pub const BUCKET: &str = "archive";
/// MinIO's user and Azurite's account.
pub const STORE_USER: &str = "tester";
/// In Base64, for Azure's sake.
pub const STORE_SECRET: &str = "c2VjcmV0LW9mLXRoZS10ZXN0LXN0b3Jl";
pub const KMS_KEY: &str = "test-key";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Minio,
    Azurite,
    GcsMock,
}

struct Running {
    port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Service {
    /// Starts it on first use. All tests share it.
    pub fn port(self) -> u16 {
        static MINIO: LazyLock<Running> = LazyLock::new(start_minio);
        static AZURITE: LazyLock<Running> = LazyLock::new(start_azurite);
        static GCS: LazyLock<u16> = LazyLock::new(|| gcs_mock::start(BUCKET, STORE_SECRET));
        match self {
            Self::Minio => MINIO.port,
            Self::Azurite => AZURITE.port,
            Self::GcsMock => *GCS,
        }
    }

    fn endpoint(self, port: u16) -> String {
        let account = if self == Self::Azurite { STORE_USER } else { "" };
        format!("http://127.0.0.1:{port}/{account}").trim_end_matches('/').to_owned()
    }

    pub fn credentials(self) -> String {
        match self {
            Self::Minio => format!("access_key_id = '{STORE_USER}'\nsecret_access_key = '{STORE_SECRET}'\n"),
            Self::Azurite => format!("account_name = '{STORE_USER}'\naccount_key = '{STORE_SECRET}'\n"),
            Self::GcsMock => format!("bearer_token = '{STORE_SECRET}'\n"),
        }
    }

    fn client(self) -> Box<dyn ObjectStore> {
        let (endpoint, http) = (self.endpoint(self.port()), ClientOptions::new().with_allow_http(true));
        match self {
            Self::Minio => {
                let store = AmazonS3Builder::new().with_access_key_id(STORE_USER).with_secret_access_key(STORE_SECRET);
                Box::new(
                    store.with_endpoint(endpoint).with_bucket_name(BUCKET).with_client_options(http).build().unwrap(),
                )
            }
            Self::Azurite => {
                let store = MicrosoftAzureBuilder::new().with_account(STORE_USER).with_access_key(STORE_SECRET);
                let store = store.with_endpoint(endpoint).with_container_name(BUCKET);
                Box::new(store.with_client_options(http).build().unwrap())
            }
            Self::GcsMock => {
                let store = GoogleCloudStorageBuilder::new().with_bearer_token(STORE_SECRET).with_base_url(&endpoint);
                Box::new(store.with_bucket_name(BUCKET).with_client_options(http).build().unwrap())
            }
        }
    }
}

fn start_minio() -> Running {
    let (port, folder) = (free_port(), temp_folder());
    let mut command = Command::new(tools::installed("minio", "minio"));
    command.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")]).arg(folder.path().join("data"));
    command.env_clear().env("HOME", folder.path()).envs([
        ("MINIO_ROOT_USER", STORE_USER),
        ("MINIO_ROOT_PASSWORD", STORE_SECRET),
        ("MINIO_KMS_SECRET_KEY", &format!("{KMS_KEY}:{}=", "A".repeat(43))),
        ("MINIO_UPDATE", "off"),
        ("MINIO_BROWSER", "off"),
    ]);
    let credential = AwsCredential { key_id: STORE_USER.into(), secret_key: STORE_SECRET.into(), token: None };
    let process = with_bucket(&mut command, &format!("{}/{BUCKET}", Service::Minio.endpoint(port)), |request| {
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(request, None).unwrap();
    });
    Running { port, _process: process, _folder: folder }
}

fn start_azurite() -> Running {
    let (port, folder) = (free_port(), temp_folder());
    let mut command = Command::new(tools::installed("azurite", "node"));
    command.arg(tools::installed("azurite", "azurite-blob")).current_dir(folder.path());
    command.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string(), "--blobKeepAliveTimeout", "600"]);
    command.args(["--inMemoryPersistence", "--disableTelemetry", "--silent", "--skipApiVersionCheck"]);
    command.env_clear().env("AZURITE_ACCOUNTS", format!("{STORE_USER}:{STORE_SECRET}"));
    let credential = AzureCredential::AccessKey(AzureAccessKey::try_new(STORE_SECRET).unwrap());
    let url = format!("{}/{BUCKET}?restype=container", Service::Azurite.endpoint(port));
    let process = with_bucket(&mut command, &url, |request| {
        AzureAuthorizer::new(&credential, STORE_USER).try_authorize(request).unwrap();
    });
    Running { port, _process: process, _folder: folder }
}

/// Starts a server, and returns once it has created the bucket at `url`.
fn with_bucket(command: &mut Command, url: &str, sign: impl Fn(&mut HttpRequest)) -> Process {
    let mut process = Process::spawn(command);
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    wait_until("the store creates a bucket", || {
        assert!(process.is_running(), "the store exited: {}{}", process.stdout(), process.stderr());
        let mut request = ureq::http::Request::put(url).body(HttpRequestBody::empty()).unwrap();
        sign(&mut request);
        matches!(agent.run(request.map(|_| Vec::<u8>::new())), Ok(_) | Err(ureq::Error::StatusCode(409)))
    });
    process
}

impl Scenario {
    /// Puts `cold` of the next policy file in a folder of the shared bucket, reached through `port`.
    pub fn use_store(&mut self, service: Service, port: u16, options: &str) {
        let scheme = match service {
            Service::Minio => "s3",
            Service::Azurite => "az",
            Service::GcsMock => "gs",
        };
        // A loaded machine can be slower than the default allows.
        let timeout = if options.contains("timeout") { "" } else { "timeout = '1m'" };
        self.archive_settings = format!(
            "url = '{scheme}://{BUCKET}/{}'\n[archives.cold.options]\nendpoint = '{}'\nallow_http = 'true'\n{timeout}\n{options}",
            self.database.name(),
            service.endpoint(port),
        );
    }

    /// The files of `cold`, seen with none of the product's code. `None` is the folder.
    pub fn stored(&self, service: Option<Service>) -> Stored {
        let files: Box<dyn ObjectStore> = match service {
            Some(service) => Box::new(PrefixStore::new(service.client(), self.database.name())),
            None => Box::new(LocalFileSystem::new_with_prefix(self.archive().root()).unwrap()),
        };
        Stored { files, copies: temp_folder() }
    }
}

pub struct Stored {
    files: Box<dyn ObjectStore>,
    copies: TempDir,
}

impl Stored {
    /// In order.
    pub fn paths(&self) -> Vec<String> {
        let listing = self.files.list(None).map_ok(|file| file.location.to_string()).try_collect();
        let mut paths: Vec<String> = RUNTIME.block_on(listing).unwrap();
        paths.sort();
        paths
    }

    pub fn get(&self, path: &str) -> Vec<u8> {
        RUNTIME.block_on(async { self.files.get(&Path::parse(path).unwrap()).await?.bytes().await }).unwrap().into()
    }

    pub fn put(&self, path: &str, bytes: Vec<u8>) {
        RUNTIME.block_on(self.files.put(&Path::parse(path).unwrap(), bytes.into())).unwrap();
    }

    /// A copy of all that is there now.
    pub fn download(&self) -> Archive {
        let root = self.copies.path().join(rand::random::<u64>().to_string());
        for path in self.paths() {
            fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
            fs::write(root.join(&path), self.get(&path)).unwrap();
        }
        Archive::at(root)
    }
}
