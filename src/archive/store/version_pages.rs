//! One page of each provider's listing of versions, read into one form.

use serde::Deserialize;

use crate::policy::Provider;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectVersion {
    /// As the bucket names it, with the archive's own folder.
    pub key: String,
    pub state: VersionState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VersionState {
    Current,
    /// A delete removes it, given this parameter and value.
    Old(&'static str, String),
    /// Nothing removes it before its time.
    SoftDeleted,
}

pub(super) struct Page {
    pub versions: Vec<ObjectVersion>,
    /// The parameters that ask for the next page. Empty on the last.
    pub next: Vec<(&'static str, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Page {
    #[serde(default)]
    version: Vec<S3Version>,
    /// What a store answers that takes the request for a plain listing.
    #[serde(default)]
    contents: Vec<serde::de::IgnoredAny>,
    is_truncated: bool,
    next_key_marker: Option<String>,
    next_version_id_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Version {
    key: String,
    version_id: String,
    is_latest: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzurePage {
    blobs: AzureBlobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct AzureBlobs {
    #[serde(default, rename = "Blob")]
    each: Vec<AzureBlob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzureBlob {
    name: String,
    snapshot: Option<String>,
    version_id: Option<String>,
    is_current_version: Option<bool>,
    deleted: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GooglePage {
    #[serde(default)]
    items: Vec<GoogleObject>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GoogleObject {
    name: String,
    generation: String,
    time_deleted: Option<String>,
    soft_delete_time: Option<String>,
}

fn given(name: &'static str, value: Option<String>) -> Option<(&'static str, String)> {
    value.filter(|value| !value.is_empty()).map(|value| (name, value))
}

/// Without an id, the delete would take the current file.
fn old(name: &'static str, id: String) -> Option<VersionState> {
    given(name, Some(id)).map(|(name, id)| VersionState::Old(name, id))
}

impl Page {
    /// `None` if it is no such listing.
    pub fn read(provider: Provider, body: &[u8]) -> Option<Self> {
        match provider {
            Provider::S3 => Self::of_s3(quick_xml::de::from_reader(body).ok()?),
            Provider::Azure => Self::of_azure(quick_xml::de::from_reader(body).ok()?),
            Provider::Google => Self::of_google(serde_json::from_slice(body).ok()?),
        }
    }

    fn of_s3(page: S3Page) -> Option<Self> {
        let mut next = Vec::new();
        if page.is_truncated {
            next.push(given("key-marker", page.next_key_marker)?);
            next.extend(given("version-id-marker", page.next_version_id_marker));
        }
        let versions = page.version.into_iter().map(|one| {
            let state = if one.is_latest { VersionState::Current } else { old("versionId", one.version_id)? };
            Some(ObjectVersion { key: one.key, state })
        });
        page.contents.is_empty().then_some(Self { versions: versions.collect::<Option<_>>()?, next })
    }

    fn of_azure(page: AzurePage) -> Option<Self> {
        let versions = page.blobs.each.into_iter().map(|blob| {
            let state = match (given("snapshot", blob.snapshot), given("versionid", blob.version_id)) {
                _ if blob.deleted == Some(true) => VersionState::SoftDeleted,
                (Some((name, id)), _) => VersionState::Old(name, id),
                (None, Some((name, id))) if blob.is_current_version != Some(true) => VersionState::Old(name, id),
                _ => VersionState::Current,
            };
            ObjectVersion { key: blob.name, state }
        });
        Some(Self { versions: versions.collect(), next: Vec::from_iter(given("marker", page.next_marker)) })
    }

    fn of_google(page: GooglePage) -> Option<Self> {
        let versions = page.items.into_iter().map(|object| {
            let state = match (object.soft_delete_time, object.time_deleted) {
                (Some(_), _) => VersionState::SoftDeleted,
                (None, Some(_)) => old("generation", object.generation)?,
                (None, None) => VersionState::Current,
            };
            Some(ObjectVersion { key: object.name, state })
        });
        let next = Vec::from_iter(given("pageToken", page.next_page_token));
        Some(Self { versions: versions.collect::<Option<_>>()?, next })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Query = Vec<(&'static str, String)>;

    fn states(provider: Provider, body: &str) -> Option<(Vec<VersionState>, Query)> {
        let page = Page::read(provider, body.as_bytes())?;
        Some((page.versions.into_iter().map(|version| version.state).collect(), page.next))
    }

    #[test]
    fn an_s3_listing_is_read_across_its_delete_markers_or_not_at_all() {
        let version = |id, is_latest| {
            format!("<Version><Key>k</Key><VersionId>{id}</VersionId><IsLatest>{is_latest}</IsLatest></Version>")
        };
        let page = |rest: &str| {
            let entries = version("2", true) + "<DeleteMarker><Key>k</Key></DeleteMarker>" + &version("null", false);
            states(Provider::S3, &format!("<ListVersionsResult>{entries}{rest}</ListVersionsResult>"))
        };
        assert_eq!(
            page("<IsTruncated>true</IsTruncated><NextKeyMarker>k</NextKeyMarker><NextVersionIdMarker/>"),
            Some((
                vec![VersionState::Current, VersionState::Old("versionId", "null".into())],
                vec![("key-marker", "k".into())]
            ))
        );
        let last = "<IsTruncated>false</IsTruncated>";
        for rest in ["<IsTruncated>true</IsTruncated>".into(), version("", false) + last, format!("<Contents/>{last}")]
        {
            assert_eq!(page(&rest), None, "{rest}");
        }
    }

    #[test]
    fn azure_has_versions_snapshots_and_soft_deleted_blobs() {
        let blobs = [
            "",
            "<VersionId>2</VersionId><IsCurrentVersion>true</IsCurrentVersion>",
            "<VersionId>1</VersionId>",
            "<Snapshot>3</Snapshot>",
            "<VersionId>0</VersionId><Deleted>true</Deleted>",
        ];
        let blobs = blobs.map(|rest| format!("<Blob><Name>k</Name>{rest}<Properties/></Blob>")).concat();
        let body = format!("\u{feff}<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>");
        let (version, snapshot) =
            (VersionState::Old("versionid", "1".into()), VersionState::Old("snapshot", "3".into()));
        let expected = vec![VersionState::Current, VersionState::Current, version, snapshot, VersionState::SoftDeleted];
        assert_eq!(states(Provider::Azure, &body), Some((expected, Vec::new())));
    }
}
