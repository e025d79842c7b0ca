//! What is wrong with a policy file: the problem, its place, and the fix.

/// Of a line or a message. Nobody types more, and nobody would read it.
pub(super) const MAX_QUOTED_BYTES: usize = 1000;

pub(super) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// Ready to print after `error: `.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(pub(super) String);

pub(super) type Checked<T> = Result<T, PolicyError>;

impl PolicyError {
    pub fn at_place(place: &str, problem: &str, fix: &str) -> Self {
        Self(format!("{}\n  --> {place}\n   = help: {}", clipped(problem), clipped(fix)))
    }
}
