//! `archive restore`: puts archived documents into a collection.

use jiff::tz::TimeZone;

use super::{
    find::look_up,
    scope::{IdentityOption, Scope},
};
use crate::{
    archive::{ArchiveSet, CollectionArchive, Found, Selection},
    cli::{Exit, Failure, FormatOption, connect, database_name, progress},
    model::{BareM, Matcher, Moment, Namespace, Pattern, Period, parse_length},
    retention::{InPlace, Listed, Operator, Restore, RestoreError, Restored, TrailWriter, WorkError, mistakes},
};

const EPOCH: Moment = Moment::from_millis(0);
const IDS_IN_TEXT: usize = 20;

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The archived collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// The collection to restore into; it is created if it does not exist
    #[arg(long, value_name = "NS", required_unless_present_any = ["into_database", "in_place"])]
    into: Option<Namespace>,
    /// Restore the documents with their children and GridFS files into this database, each collection under its own name
    #[arg(long, value_name = "DB", conflicts_with = "into", value_parser = database_name)]
    into_database: Option<String>,
    /// Put the documents back where they came from, with their children, as far as the policy would keep them
    #[arg(long, conflicts_with_all = ["into", "into_database"])]
    in_place: bool,
    /// With --in-place: restore expired documents too, and keep them this long, such as 30d
    #[arg(long, value_name = "DURATION", requires = "in_place", conflicts_with_all = ["into", "into_database"], value_parser = keep_time)]
    keep: Option<Period>,
    /// Only the document with this _id: Extended JSON or as mongosh prints it, a bare string, or the digits of an ObjectId or UUID
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    id: Option<String>,
    #[command(flatten)]
    identity: IdentityOption,
    /// Only documents that match this query, in Extended JSON or as in mongosh
    #[arg(long = "where", value_name = "JSON", value_parser = Matcher::parse)]
    filter: Option<Matcher>,
    #[command(flatten)]
    scope: Scope,
    /// The reason, for the audit trail
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
    /// Count what would be restored, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: FormatOption,
}

fn keep_time(text: &str) -> Result<Period, String> {
    let length = parse_length(text, BareM::Refused).map_err(|error| error.to_string())?;
    Some(Period::new(length, &TimeZone::UTC, None))
        .filter(|keep| keep.end(EPOCH) > EPOCH)
        .ok_or_else(|| "it must be longer than zero".into())
}

impl RestoreArgs {
    fn target(&self) -> Namespace {
        let database = self.into_database.as_ref().unwrap_or(&self.collection.database);
        self.into.clone().unwrap_or_else(|| Namespace::new(database, &self.collection.collection))
    }
}

pub async fn run(args: &RestoreArgs) -> Result<Exit, Failure> {
    let config = &args.identity.apply(args.scope.place.config.load()?);
    let (range, filter) = (args.scope.range()?, args.filter.clone());
    let mut selection = Selection { range, filter, all_versions: false, latest_export_first: true };
    let archives = args.scope.place.archives_with_batches(config, &args.collection).await?;
    // Before anything is written, and so whether or not it will find something.
    if let Some(mistake) = mistakes::in_search(&archives, &selection, false).await? {
        return Err(mistake.into());
    }
    if let Some(id) = &args.id {
        let (narrowed, found) = look_up(ArchiveSet::around(&archives, config).await, &selection, id).await?;
        let unread =
            found.iter().find_map(|one| if let Found::Damaged { damage, .. } = one { Some(damage) } else { None });
        let unread = unread.map(|damage| format!(", though one batch could not be read: {damage}")).unwrap_or_default();
        selection =
            narrowed.ok_or_else(|| Failure::incomplete(format!("no archived document has this _id{unread}")))?;
    }
    let (mongo, mut report, bar) = (&connect(config).await?, Restored::default(), progress("batches"));
    let now = mongo.server().await?.now;
    report.kept_until = args.keep.as_ref().map(|keep| keep.end(now));
    let in_place = match args.in_place {
        true => Some(InPlace::observe(mongo, config, &args.collection, &archives, report.kept_until).await?),
        false => None,
    };
    let (into, in_place) = (args.target(), in_place.as_ref());
    let restore = Restore { mongo, config, into, selection, in_place, is_dry_run: args.dry_run };
    report.notes.extend(args.dry_run.then(|| "this was a dry run, and nothing was written".to_owned()));
    report.notes.extend(args.scope.written_off(config, &args.collection).await?);
    let missed = args.scope.place.unlisted(config, &args.collection).await?;
    report.notes.extend_from_slice(&missed);
    if !args.dry_run {
        if let Some(until) = report.kept_until {
            report.hold = hold_expired(args, &restore, &archives, until).await?;
        }
        report.notes.extend(record(args, TrailWriter { mongo, config, reason: &args.reason }).await);
    }
    let restored = match args.into {
        None => restore.run_family(&archives, &mut report, &|| bar.inc(1)).await,
        Some(_) => restore.run(ArchiveSet::around(&archives, config).await, &mut report, &|| bar.inc(1)).await,
    };
    restored.map_err(|error| match report.restored {
        0 => Failure::incomplete(error),
        done => Failure::incomplete(format!(
            "{error}; at least {done} documents were restored, and it is safe to run this again"
        )),
    })?;
    bar.finish_and_clear();
    let printed = args.format.print(&report, || {
        let own = args.into.is_none().then(|| format!("{}: ", args.target().escaped()));
        own.unwrap_or_default() + &describe(&report, if args.dry_run { "would be restored" } else { "restored" })
    });
    let is_in_vain = report.restored + report.already_present == 0;
    if report.left_to_ttl.count > 0 && (report.restored == 0 || args.keep.is_some()) {
        return Err(Failure::incomplete(format!(
            "{} documents are not restored, since a TTL would remove them again, which --keep cannot prevent; restore them --into another collection, or first lengthen the TTL with `retentiond apply`",
            report.left_to_ttl.count
        )));
    }
    if report.expired.count > 0 && is_in_vain {
        return Err(Failure::incomplete(
            "nothing is restored, since the policy would delete it again; correct its `retain`, or add --keep 30d",
        ));
    }
    let exit = if report.is_whole() && missed.is_empty() { Exit::Fine } else { Exit::Incomplete };
    exit.after(printed)
}

/// Before they are back, so that no daemon meets them unheld. Gives the hold's name, if one is needed.
async fn hold_expired(
    args: &RestoreArgs,
    restore: &Restore<'_>,
    archives: &[CollectionArchive],
    until: Moment,
) -> Result<Option<String>, Failure> {
    let condition = restore.condition_to_keep(ArchiveSet::around(archives, restore.config).await).await;
    let Some(condition) = condition.map_err(|error: RestoreError| Failure::incomplete(error))? else { return Ok(None) };
    let operator = Operator::sign_in(restore.mongo, restore.config, &args.reason).await?;
    let pattern = Pattern::escape(&args.collection).parse().map_err(Failure::usage)?;
    let name = format!("restore-{}", operator.signature.at);
    let mut hold = operator.new_hold(&name, &[pattern], &condition, true);
    hold.until = Some(until);
    operator.place_hold(hold).await?.ok_or(WorkError::Interrupted)?;
    Ok(Some(name))
}

/// The filter may name a person, so the trail says only that there was one.
async fn record(args: &RestoreArgs, trail: TrailWriter<'_>) -> Option<String> {
    let mut detail = format!("into {}", args.target().escaped());
    detail.extend(args.into_database.as_ref().map(|_| ", with its children"));
    detail.extend(args.in_place.then_some(", in place"));
    detail.extend(args.scope.from.map(|from| format!(", from {from}")));
    detail.extend(args.scope.to.map(|to| format!(", before {to}")));
    detail.extend((args.filter.is_some() || args.id.is_some()).then_some(", with a filter"));
    trail.record_if_in_use("restore", &args.collection, detail).await
}

fn describe(report: &Restored, restored: &str) -> String {
    let listed = |Listed { count, ids, .. }: &Listed, what: &str| {
        let ids: String = ids.iter().take(IDS_IN_TEXT).map(|id| format!("  _id {id}\n")).collect();
        let more = Some(count.saturating_sub(IDS_IN_TEXT as u64)).filter(|more| *more > 0);
        let more = more.map(|more| format!("  and {more} more\n")).unwrap_or_default();
        if *count == 0 { String::new() } else { format!("{count} {what}:\n{ids}{more}") }
    };
    let mut text = format!("{} {restored}, {} already present\n", report.restored, report.already_present);
    text += &listed(&report.conflicts, "in conflict with a live document, and not restored");
    text += &listed(
        &report.collisions,
        "colliding with another archived document of the same _id; `archive find` gives each, or restore them elsewhere with --from and --to",
    );
    text +=
        &listed(&report.expired, "left out, since the policy would delete them again; --keep 30d restores them too");
    text += &listed(
        &report.left_to_ttl,
        "left out, since a TTL would remove them again; after a longer `retain`, run `apply` first",
    );
    if let Some((hold, until)) = report.hold.as_ref().zip(report.kept_until) {
        text += &format!("The hold {hold:?} keeps the expired ones until {until}.\n");
    }
    text.extend(report.damaged.iter().map(|damage| format!("not read: {damage}\n")));
    for child in &report.children {
        text += &format!("{}: {}", child.into.escaped(), describe(&child.report, restored));
    }
    let incomplete = report.incomplete_files;
    text.extend(
        (incomplete > 0).then(|| format!("{incomplete} GridFS files lack chunks, which the archive does not have\n")),
    );
    text.extend(report.notes.iter().map(|note| format!("note: {note}\n")));
    text
}
