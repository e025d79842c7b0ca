//! Readers for each kind of value in the policy file. All forgive stray spaces.

use std::{env, fmt::Display, ops::Range, path::PathBuf, time::Duration};

use itertools::Itertools;
use toml::{Spanned, Value};

use super::{
    SourceFile,
    file::{Quantity, RawCount, Text},
};
use crate::{
    model::{
        BareM, DurationError, Length, TimeFormat, TimeFormats, format_duration, is_field_path, may_name_position,
        parse_length,
    },
    policy::{Checked, PolicyError, SUFFIXES, Secret, SecretOrigin, SecretSource},
};

impl SourceFile {
    pub fn refuse_if(&self, is_wrong: bool, span: Range<usize>, problem: &str, fix: &str) -> Checked<()> {
        if is_wrong { Err(self.error(span, problem, fix)) } else { Ok(()) }
    }

    /// For a parser whose error says how to write the value.
    pub fn parsed<T, E: Display>(
        &self,
        written: &Spanned<String>,
        problem: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Checked<T> {
        parse(written.get_ref()).map_err(|error| self.error(written.span(), problem, &error.to_string()))
    }

    pub fn choice<T: Copy>(&self, key: &str, written: &Spanned<String>, choices: &[(&str, T)]) -> Checked<T> {
        let text = written.get_ref().trim().replace(['-', ' '], "_");
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let fix = format!("write one of {}", choices.iter().map(|(name, _)| format!("\"{name}\"")).join(", "));
            self.error(written.span(), &format!("`{key}` has an unknown value"), &fix)
        })
    }

    pub fn choice_or_default<T: Copy + Default>(&self, key: &str, written: &Text, choices: &[(&str, T)]) -> Checked<T> {
        written.as_ref().map_or(Ok(T::default()), |text| self.choice(key, text, choices))
    }

    pub fn length(&self, key: &str, written: &Spanned<Value>, bare_m: BareM) -> Checked<Length> {
        let parsed = match written.get_ref() {
            Value::String(text) => parse_length(text, bare_m),
            Value::Integer(number) => parse_length(&number.to_string(), bare_m),
            Value::Float(number) => parse_length(&number.to_string(), bare_m),
            _ => Err(DurationError::Malformed),
        };
        parsed.map_err(|error| self.duration_error(key, written, &error))
    }

    fn duration_error(&self, key: &str, written: &Spanned<Value>, error: &DurationError) -> PolicyError {
        self.error(written.span(), &format!("`{key}` {error}"), &error.fix())
    }

    pub fn duration(&self, key: &str, written: &Quantity, bare_m: BareM) -> Checked<Option<Duration>> {
        let Some(written) = written else { return Ok(None) };
        let fixed = self.length(key, written, bare_m)?.without_months();
        fixed.map(Some).map_err(|error| self.duration_error(key, written, &error))
    }

    /// One name, or a list of them.
    pub fn time_formats(&self, written: &Quantity) -> Checked<TimeFormats> {
        let Some(written) = written else { return Ok(TimeFormats::DATE) };
        let names = written.get_ref().as_array().map_or(std::slice::from_ref(written.get_ref()), Vec::as_slice);
        let format = |name: &Value| {
            let name = Spanned::new(written.span(), name.as_str().unwrap_or_default().to_owned());
            self.choice("time_format", &name, &TimeFormat::NAMES)
        };
        let formats = TimeFormats::of(names.iter().map(format).collect::<Checked<Vec<_>>>()?);
        formats.ok_or_else(|| self.error(written.span(), "`time_format` is empty", "remove it, or name a format"))
    }

    pub fn at_least(&self, key: &str, written: &Quantity, least: Duration) -> Checked<Option<Duration>> {
        let duration = self.duration(key, written, BareM::Minutes)?;
        let (problem, fix) = (format!("`{key}` is too short"), format!("write \"{}\" or more", format_duration(least)));
        self.refuse_if(duration.is_some_and(|duration| duration < least), span_of(written), &problem, &fix)?;
        Ok(duration)
    }

    /// A whole number from 1 to `most`.
    pub fn count<T: TryFrom<i64>>(&self, key: &str, written: &RawCount, most: i64) -> Checked<Option<T>> {
        let Some(written) = written else { return Ok(None) };
        let count = Some(*written.get_ref()).filter(|count| (1..=most).contains(count));
        count.and_then(|count| T::try_from(count).ok()).map(Some).ok_or_else(|| {
            self.error(written.span(), &format!("`{key}` is out of range"), &format!("write a number from 1 to {most}"))
        })
    }

    pub fn field_path(&self, key: &str, written: &Spanned<String>) -> Checked<String> {
        let path = written.get_ref().trim();
        let (problem, fix) = if !is_field_path(path) {
            ("is not a field path", "write a name such as \"createdAt\" or \"meta.at\", with no $ in front")
        } else if may_name_position(path) {
            let fix = "name the whole array, as in \"items\" or \"items.sku\", or another field";
            ("has a number in its path, which may mean a position in an array", fix)
        } else {
            return Ok(path.to_owned());
        };
        Err(self.error(written.span(), &format!("`{key}` {problem}"), fix))
    }

    /// A secret given as `key`, `key_file` or `key_env`. Its place names the key, since no error shows its value.
    pub fn secret(&self, key: &str, spellings: [&Text; 3]) -> Checked<Option<SecretSource>> {
        let mut given = SUFFIXES.into_iter().zip(spellings).filter_map(|(suffix, text)| Some((suffix, text.as_ref()?)));
        let Some((suffix, written)) = given.next() else { return Ok(None) };
        if let Some((_, again)) = given.next() {
            let fix = format!("keep one of {key}, {key}_file and {key}_env");
            return Err(self.error(again.span(), &format!("`{key}` is given twice"), &fix));
        }
        let origin = match (suffix, written.get_ref().trim()) {
            ("_file", path) => SecretOrigin::File(self.secret_path(path)),
            ("_env", name) => SecretOrigin::Environment(name.to_owned()),
            _ => SecretOrigin::Inline(Secret::new(written.get_ref())),
        };
        Ok(Some(SecretSource { place: format!("{}, in `{key}{suffix}`", self.place(&written.span())), origin }))
    }

    /// Outside systemd a credential is looked for beside the policy file, so that commands work by hand too.
    fn secret_path(&self, written: &str) -> PathBuf {
        let prefixes = ["$CREDENTIALS_DIRECTORY/", "${CREDENTIALS_DIRECTORY}/"];
        let credential = prefixes.iter().find_map(|prefix| written.strip_prefix(prefix));
        match (credential, env::var_os("CREDENTIALS_DIRECTORY")) {
            (Some(name), Some(folder)) => PathBuf::from(folder).join(name),
            (name, _) => self.folder().join(name.unwrap_or(written)),
        }
    }
}

pub fn span_of<T>(written: &Option<Spanned<T>>) -> Range<usize> {
    written.as_ref().map_or(0..0, Spanned::span)
}
