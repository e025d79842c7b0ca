//! Patterns over collection names: `*` and `?`, with a backslash before one that is meant literally.

use std::{fmt, str::FromStr};

use super::namespace::{BadNamespace, Namespace};

/// The two halves match apart, so `*` in the database's half never crosses into the collection's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    database: Half,
    collection: Half,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Half {
    Literal(String),
    Glob(glob::Pattern),
}

impl Half {
    fn parse(text: &str) -> Result<Self, BadNamespace> {
        let (mut literal, mut glob, mut is_glob) = (String::new(), String::new(), false);
        let mut chars = text.chars().peekable();
        while let Some(next) = chars.next() {
            if matches!(next, '*' | '?') {
                is_glob = true;
                // The glob crate gives `**` a meaning for paths.
                if !(next == '*' && glob.ends_with('*')) {
                    glob.push(next);
                }
                continue;
            }
            let is_escapable = |c: &char| matches!(c, '*' | '?' | '\\' | '!' | '^') || c.is_whitespace();
            let plain = chars.next_if(|c| next == '\\' && is_escapable(c)).unwrap_or(next);
            literal.push(plain);
            glob.push_str(&glob::Pattern::escape(&plain.to_string()));
        }
        Ok(if is_glob { Self::Glob(glob.parse().map_err(|_| BadNamespace)?) } else { Self::Literal(literal) })
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Literal(literal) => literal == name,
            Self::Glob(glob) => glob.matches(name),
        }
    }

    /// Where only `*` can match the other's wildcards, matching its text is matching all that it stands for.
    fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Literal(name)) => self.matches(name),
            (Self::Glob(outer), Self::Glob(inner)) => {
                let is_plain = !outer.as_str().contains(['?', '[']) && !inner.as_str().contains('[');
                outer == inner || is_plain && outer.matches(inner.as_str())
            }
            (Self::Literal(_), Self::Glob(_)) => false,
        }
    }

    /// Two with wildcards are told apart only by what comes before the first and after the last.
    fn may_overlap(&self, other: &Self) -> bool {
        let (a, b) = match (self, other) {
            (Self::Literal(name), any) | (any, Self::Literal(name)) => return any.matches(name),
            (Self::Glob(a), Self::Glob(b)) => (a.as_str(), b.as_str()),
        };
        let is_plain = |(a, b): &(char, char)| !"*?[]".contains([*a, *b]);
        a.chars().zip(b.chars()).take_while(is_plain).all(|(a, b)| a == b)
            && a.chars().rev().zip(b.chars().rev()).take_while(is_plain).all(|(a, b)| a == b)
    }

    fn literal(&self) -> Option<&str> {
        if let Self::Literal(literal) = self { Some(literal) } else { None }
    }
}

impl Pattern {
    /// The text of the pattern that matches `namespace` and nothing else.
    pub fn escape(namespace: &Namespace) -> String {
        let escape = |name: &str| {
            let last = name.chars().count().saturating_sub(1);
            let mut text = String::new();
            for (index, c) in name.chars().enumerate() {
                let is_edge_space = c.is_whitespace() && (index == 0 || index == last);
                if matches!(c, '*' | '?' | '\\') || is_edge_space || index == 0 && matches!(c, '!' | '^') {
                    text.push('\\');
                }
                text.push(c);
            }
            text
        };
        format!("{}.{}", escape(&namespace.database), escape(&namespace.collection))
    }

    pub fn matches(&self, namespace: &Namespace) -> bool {
        self.database.matches(&namespace.database) && self.collection.matches(&namespace.collection)
    }

    /// For a pattern that was stored as text. One that cannot be read matches nothing.
    pub fn text_matches(text: &str, namespace: &Namespace) -> bool {
        text.parse::<Self>().is_ok_and(|pattern| pattern.matches(namespace))
    }

    /// True only if it is certain that this matches all that `other` does.
    pub fn contains(&self, other: &Self) -> bool {
        self.database.contains(&other.database) && self.collection.contains(&other.collection)
    }

    /// False only if it is certain that no name matches both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.database.may_overlap(&other.database) && self.collection.may_overlap(&other.collection)
    }

    pub fn matches_database(&self, database: &str) -> bool {
        self.database.matches(database)
    }

    /// The one collection that a pattern without wildcards names.
    pub fn literal(&self) -> Option<Namespace> {
        Some(Namespace::new(self.literal_database()?, self.literal_collection()?))
    }

    /// The database, if the pattern names exactly one.
    pub fn literal_database(&self) -> Option<&str> {
        self.database.literal()
    }

    /// The collection, if the pattern names exactly one in each database.
    pub fn literal_collection(&self) -> Option<&str> {
        self.collection.literal()
    }
}

/// Drops stray spaces, but not one that a backslash protects.
fn trim_unescaped(text: &str) -> &str {
    let text = text.trim_start();
    let trimmed = text.trim_end();
    let is_protected = (trimmed.len() - trimmed.trim_end_matches('\\').len()) % 2 == 1;
    if is_protected { &text[..text.ceil_char_boundary(trimmed.len() + 1)] } else { trimmed }
}

impl FromStr for Pattern {
    type Err = BadNamespace;
    fn from_str(text: &str) -> Result<Self, BadNamespace> {
        let written: Namespace = text.parse()?;
        let text = format!("{}.{}", trim_unescaped(&written.database), trim_unescaped(&written.collection));
        let Namespace { database, collection } = text.parse()?;
        Ok(Self { text, database: Half::parse(&database)?, collection: Half::parse(&collection)? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, namespace: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(&namespace.parse().unwrap())
    }

    #[test]
    fn a_star_stays_in_its_half() {
        assert!(matches("tenant_*.events", "tenant_7.events"));
        assert!(!matches("tenant_*.events", "tenant_7.old.events"));
        assert!(matches(" shop.** ", "shop.a/b.c"));
        assert!(!matches("shop.Events", "shop.events"));
    }

    #[test]
    fn brackets_are_plain_text() {
        assert!(matches("db.logs[1]*", "db.logs[1]"));
        assert!(!matches("db.logs[1]*", "db.logs1"));
    }

    #[test]
    fn an_escaped_name_matches_only_itself() {
        for name in ["a*", "a?", "a\\*", "a ", " a", "a\\", "!a", "^a", "a\\!"] {
            let namespace = Namespace::new("db", name);
            let pattern: Pattern = Pattern::escape(&namespace).parse().unwrap();
            assert!(pattern.matches(&namespace), "{name}");
            assert_eq!(pattern.literal_collection(), Some(name));
        }
    }
}
