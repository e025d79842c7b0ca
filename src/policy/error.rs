//! What is wrong with a policy file: the problem, its place, and the fix.

/// Of a line or a message. Nobody types more, and nobody would read it.
pub(super) const MAX_QUOTED_BYTES: usize = 1000;

pub(super) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// Ready to print after `error: `.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{shown}")]
pub struct PolicyError {
    pub(super) shown: String,
    /// For a report or a page. It quotes no line of the file.
    pub in_one_line: String,
}

pub(super) type Checked<T> = Result<T, PolicyError>;

impl PolicyError {
    pub fn at_place(place: &str, problem: &str, fix: &str) -> Self {
        let (problem, fix) = (clipped(problem), clipped(fix));
        let in_one_line = format!("{problem} ({place}); {fix}");
        Self { shown: format!("{problem}\n  --> {place}\n   = help: {fix}"), in_one_line }
    }
}
