//! Guesses the name that was meant.

/// The name that was probably meant: one that is spelt almost alike, or else the same one in another place.
pub fn nearest<'a>(written: &str, names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_' || c == '-', "");
    let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    let wanted = plain(written);
    let allowed = (last(&wanted).len() / 3).clamp(1, 3);
    let distance = |name: &'a String| match strsim::osa_distance(&plain(name), &wanted) {
        close if close <= allowed => Some((close, name)),
        _ => (last(&plain(name)) == last(&wanted)).then_some((usize::MAX, name)),
    };
    names.into_iter().filter(|name| *name != written).filter_map(distance).min().map(|(_, name)| name.clone())
}
