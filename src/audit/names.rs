//! Which names of fields stand for the same thing.

use std::collections::BTreeSet;

/// `otpExpires_at` has otp, expires and at.
pub fn words(name: &str) -> Vec<String> {
    let (mut words, mut last) = (vec![String::new()], ' ');
    for letter in name.chars() {
        words.extend((!letter.is_alphanumeric() || letter.is_uppercase() && !last.is_uppercase()).then(String::new));
        words
            .last_mut()
            .into_iter()
            .for_each(|word| word.extend(letter.to_lowercase().filter(|c| c.is_alphanumeric())));
        last = letter;
    }
    words.into_iter().filter(|word| !word.is_empty()).collect()
}

fn plain(path: &str) -> String {
    path.rsplit('.').next().unwrap_or(path).to_lowercase().replace(['_', '-'], "")
}

/// `verified`, `isVerified` and `emailVerified`.
pub fn is_same_flag(wanted: &str, present: &str) -> bool {
    let stem = |path: &str| {
        let mut words = words(path.rsplit('.').next().unwrap_or(path));
        words.retain(|word| !["is", "has", "was"].contains(&word.as_str()));
        words
    };
    let (wanted, present) = (stem(wanted), stem(present));
    let (one, other) = (wanted.concat(), present.concat());
    !wanted.is_empty() && (present.ends_with(&wanted) || strsim::osa_distance(&one, &other) <= one.len() / 5)
}

/// Only another spelling of the same name: to offer `createdAt` for `expiresAt` would destroy what was meant to stay.
pub fn near_miss<'a>(wanted: &str, present: &'a BTreeSet<String>) -> Option<&'a String> {
    let stem = |path: &str| {
        let (name, suffixes) = (plain(path), ["timestamp", "datetime", "date", "time", "at", "on"]);
        let stem = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix));
        stem.filter(|stem| !stem.is_empty()).unwrap_or(&name).to_owned()
    };
    let distance = |path: &str| {
        let whole = strsim::osa_distance(&plain(wanted), &plain(path));
        let is_a_slip = whole == 1 && plain(wanted).len() >= 5;
        if is_a_slip { 0 } else { strsim::osa_distance(&stem(wanted), &stem(path)) }
    };
    let (allowed, distances) = (stem(wanted).len() / 5, present.iter().map(|path| (distance(path), path)));
    distances.filter(|(distance, path)| *distance <= allowed && *path != wanted).min().map(|(_, path)| path)
}

/// Whether every document would have a field of this name.
pub fn is_for_all(path: &str) -> bool {
    let name = plain(path);
    ["creat", "insert", "timestamp"].iter().any(|start| name.starts_with(start))
        || ["ts", "time", "date"].contains(&&*name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_the_same_name_spelt_otherwise() {
        let is_offered = |wanted, present: &str| near_miss(wanted, &[present.to_owned()].into()).is_some();
        for present in ["createdAt", "created_at", "CreatedOn", "meta.createdDate", "craetedDate", "createdDat"] {
            assert!(is_offered("createdDate", present), "{present}");
        }
        assert!(!is_offered("expiredAt", "createdAt"));
        assert!(!is_offered("createdAt", "updatedAt"));
    }

    #[test]
    fn a_flag_is_known_by_its_words() {
        assert_eq!(words("user.OTP_expiresAt"), ["user", "otp", "expires", "at"]);
        assert!(
            ["isVerified", "email_verified", "verifed", "a.verified"].iter().all(|one| is_same_flag("verified", one))
        );
        assert!(!is_same_flag("deleted", "deletedAt") && !is_same_flag("active", "inactive"));
    }
}
