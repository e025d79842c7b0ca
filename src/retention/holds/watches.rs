//! TTL goes on through a rename, and so must the watch on it: the first check under the new name is held against the
//! last under the old one.

use bson::Uuid;

use super::{lineages::Lineages, origins::is_half_built};
use crate::mongo::{
    Mongo, MongoError,
    control::{ChangesRead, Control, Identified, StreamStart, TtlWatch},
    read::{ClusterTime, StreamScope},
};

/// Where a collection's watch stood when it lost its name.
struct LastWatch {
    checks: Vec<(String, TtlWatch)>,
    position: Option<StreamStart>,
}

pub async fn carry_watches(mongo: &Mongo, control: &Control, lineages: &Lineages) -> Result<(), MongoError> {
    let (mut certain, mut possible) = (Vec::new(), Vec::new());
    // All are read before any is written, since one collection may have taken the name of another.
    for (renames, read) in [(&lineages.renames, &mut certain), (&lineages.possible_renames, &mut possible)] {
        for (from, to) in renames {
            let (checks, position) = (control.watches_of(from).await?, stream_position(control, from).await?);
            read.push((from, to, LastWatch { checks, position }));
        }
    }
    for (_, to, LastWatch { checks, position }) in certain {
        let start = position.zip(Uuid::parse_str(&to.uuid).ok());
        for (key, watch) in checks {
            let is_unfollowed = watch.is_unfollowed || start.is_none();
            control.save_watch(&key, &TtlWatch { is_unfollowed, ..moved(watch, to) }).await?;
        }
        if let Some((StreamStart { namespace, read }, collection_uuid)) = start {
            let start = StreamStart { namespace, read: ChangesRead { collection_uuid, ..read } };
            control.save_stream_start(&start).await?;
        }
    }
    // Their streams are not joined: after a wrong guess, one collection's documents would be archived as another's.
    for (from, to, LastWatch { checks, position }) in possible.into_iter().filter(|(.., last)| !last.checks.is_empty())
    {
        let has_arrived = async { has_arrived(mongo, to, position?.read.through).await }.await;
        // Under the same name, a drop is far more likely than a way there and back.
        if !has_arrived.unwrap_or(from.namespace != to.namespace) {
            continue;
        }
        for (key, watch) in checks {
            let watch = TtlWatch { is_unfollowed: true, was_seen: false, tied: 0, ..moved(watch, to) };
            control.save_watch(&key, &watch).await?;
        }
    }
    Ok(())
}

fn moved(watch: TtlWatch, to: &Identified) -> TtlWatch {
    TtlWatch { namespace: to.namespace.clone(), collection_uuid: to.uuid.clone(), ..watch }
}

/// How far the collection's changes have been read.
async fn stream_position(control: &Control, collection: &Identified) -> Result<Option<StreamStart>, MongoError> {
    let Ok(uuid) = Uuid::parse_str(&collection.uuid) else { return Ok(None) };
    let read = control.changes_read(&collection.namespace, uuid, |_| true).await?;
    let read = read.map(|read| StreamStart { namespace: collection.namespace.clone(), read });
    Ok(read.into_iter().chain(control.stream_start(uuid).await?).max_by_key(|start| start.read.through))
}

/// Whether the collection got its name by a rename after `since`. `None` if the server does not show it.
async fn has_arrived(mongo: &Mongo, collection: &Identified, since: ClusterTime) -> Option<bool> {
    let (scope, now) = (StreamScope::Collection(collection.namespace.clone()), mongo.cluster_time().await.ok()??);
    let changes = mongo.name_changes(&scope, since, now).await.ok()??;
    Some(changes.iter().any(|change| change.to.as_ref() == Some(&collection.namespace) && !is_half_built(&change.from)))
}
