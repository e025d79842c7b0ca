//! One file's text, which turns spans into errors that quote it.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::secret_lines;
use crate::policy::{MAX_QUOTED_BYTES, PolicyError, clipped};

pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

impl SourceFile {
    /// Where its relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn line_number(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }

    fn line_around(&self, offset: usize) -> Range<usize> {
        let offset = self.text.floor_char_boundary(offset);
        let start = self.text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[offset..].find(['\r', '\n']).map_or(self.text.len(), |length| offset + length)
    }

    pub fn place(&self, span: &Range<usize>) -> String {
        let line = self.line_around(span.start);
        let column = self.text[line.start..self.text.floor_char_boundary(span.start)].chars().count() + 1;
        format!("{}:{}:{column}", self.path.display(), self.line_number(span.start))
    }

    pub fn error(&self, span: Range<usize>, problem: &str, fix: &str) -> PolicyError {
        let line = self.line_around(span.start);
        let text = &self.text[line.clone()];
        if secret_lines::may_hold_secret(&self.text[..line.start], text) {
            let (mut place, before) = (self.place(&span), &self.text[..self.text.floor_char_boundary(span.start)]);
            // An error at the start of a setting or a header is not about the value above it.
            let starts_anew = before[line.start..].trim().is_empty() && (text.contains('=') || text.contains('['));
            if let Some(key) = secret_lines::secret_key_at_end(before).filter(|_| !starts_anew) {
                place = format!("{place}, in `{key}`");
            }
            return PolicyError::at_place(&place, &secret_lines::without_value(problem), fix);
        }
        if text.len() > MAX_QUOTED_BYTES {
            return PolicyError::at_place(&self.place(&span), problem, fix);
        }
        let (problem, fix) = (clipped(problem), clipped(fix));
        let within = |offset: usize| text.floor_char_boundary(offset.saturating_sub(line.start));
        let path = self.path.display().to_string();
        let snippet = Snippet::source(text)
            .line_start(self.line_number(span.start))
            .path(&path)
            .annotation(AnnotationKind::Primary.span(within(span.start)..within(span.end)).label(fix));
        let rendered = Renderer::plain().render(&[Level::ERROR.primary_title(problem).element(snippet)]);
        let shown = rendered.trim_start_matches("error: ").to_owned();
        PolicyError { shown, ..PolicyError::at_place(&self.place(&span), problem, fix) }
    }
}
