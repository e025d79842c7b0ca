//! Small SVG charts that stretch with the page.

use std::time::Duration;

use bytesize::ByteSize;
use maud::{Markup, html};

use super::parts::time;
use crate::{
    audit::{CollectionReport, Savings, rough_duration},
    model::Moment,
    mongo::read::observe::Count,
};

const LANE_HEIGHT: usize = 42;

/// Age runs from now on the left. `None` where there is no retention to draw.
pub fn ages(one: &CollectionReport, now: Moment) -> Option<Markup> {
    let (ages, retain) = (&one.ages, one.ages.retain?);
    let late = one.oldest_overdue_age.unwrap_or_default();
    let archived = ages.archived.map(|range| (now.since(range.to), now.since(range.from)));
    let held_until = ages.held.and_then(|held| held.oldest).map(|oldest| now.since(oldest));
    let ends = [Some(retain + late), archived.map(|(_, oldest)| oldest), ages.ttl, held_until];
    let oldest = ends.into_iter().flatten().max()?;
    let scale = oldest.mul_f64(1.15).max(Duration::from_secs(1));
    let overdue = one.overdue.map_or_else(|| "unknown".to_owned(), |count| count.to_string());
    // Each with its class, its label and the ages that it spans.
    let mut lanes = vec![
        ("fine", format!("Live: kept for {}", rough_duration(retain)), Duration::ZERO, retain),
        ("error", format!("Overdue: {overdue}"), retain, retain + late),
    ];
    if let Some(held) = ages.held {
        lanes.push(("held", format!("Held past retention: {}", held.documents), retain, held_until.unwrap_or(retain)));
    }
    if let Some((young, old)) = archived {
        let label = format!("Archived: {} to {} old", rough_duration(young), rough_duration(old));
        lanes.push(("archived", label, young, old));
    }
    let share = |age: Duration| 100.0 * age.as_secs_f64() / scale.as_secs_f64();
    let percent = |share: f64| format!("{share:.2}%");
    let height = lanes.len() * LANE_HEIGHT;
    Some(html! {
        svg height=(height) role="img" aria-label="The collection's data by age" {
            @for (index, (class, label, young, old)) in lanes.iter().enumerate() {
                @let top = index * LANE_HEIGHT;
                text.label y=(top + 12) { (label) }
                rect.track y=(top + 18) width="100%" height="14" rx="3" {}
                @if old > young { rect class=(class) x=(percent(share(*young))) y=(top + 18) width=(percent(share(*old - *young).max(0.6))) height="14" rx="3" {} }
                @if let Some(x) = ages.ttl.map(|ttl| percent(share(ttl))) { line x1=(x) x2=(x) y1=(top + 15) y2=(top + 35) {} }
            }
        }
        div.axis {
            span { "now" }
            span { @if let Some(ttl) = ages.ttl { "┃ TTL removes at " (rough_duration(ttl)) } }
            span { (rough_duration(scale)) " old" }
        }
    })
}

/// Overdue documents at each recent audit. `None` until there are two.
pub fn backlog(history: &[(Moment, u64)]) -> Option<Markup> {
    let [(first, _), .., (last, _)] = *history else { return None };
    let most = history.iter().map(|(_, count)| *count).max()?;
    let span = last.since(first).as_secs_f64().max(1.0);
    let point = |(at, count): &(Moment, u64)| {
        let (x, y) = (100.0 * at.since(first).as_secs_f64() / span, 100.0 * *count as f64 / most.max(1) as f64);
        format!("{x:.2},{:.2}", 100.0 - y)
    };
    let points = history.iter().map(point).collect::<Vec<_>>().join(" ");
    Some(html! {
        small { "Overdue documents at each audit. The most: " (Count::exactly(most)) }
        svg height="90" viewBox="0 -4 100 108" preserveAspectRatio="none" role="img" aria-label="Overdue documents over time" {
            polygon.archived points={ "0,100 " (points) " 100,100" } {}
            polyline.archived points=(points) {}
        }
        div.axis { span { (time(first)) } span { (time(last)) } }
    })
}

/// For each retention, the share of the collection that it would free.
pub fn savings(one: &Savings) -> Markup {
    let percent = |bytes: u64| 100.0 * bytes as f64 / one.live_bytes.max(1) as f64;
    html! {
        strong { (one.namespace) } " " small { (ByteSize(one.live_bytes)) ", by " code { (one.time_field) } }
        svg height=(one.estimates.len() * LANE_HEIGHT) role="img" aria-label="What each retention would free" {
            @for (index, freed) in one.estimates.iter().enumerate() {
                @let (top, share) = (index * LANE_HEIGHT + 6, percent(freed.bytes));
                text.label y=(top + 12) { (freed.retain_days) " days would free " (ByteSize(freed.bytes)) (format!(" ({share:.0}%)")) }
                rect.track y=(top + 18) width="100%" height="14" rx="3" {}
                rect.archived y=(top + 18) width=(format!("{share:.2}%")) height="14" rx="3" {}
            }
        }
    }
}
