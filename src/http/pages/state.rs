//! What the daemon is doing with a collection, in the words of `status`.

use maud::{Markup, html};

use super::parts::prose;
use crate::{
    audit::{Report, Severity},
    http::Snapshot,
    model::Namespace,
    retention::WorkState,
};

pub struct RowState {
    work: WorkState,
    finding: Option<Severity>,
    is_waived: bool,
    /// MongoDB has failed since the figures were taken, or the rows of `status` could not be read.
    is_unknown: bool,
    lines: Vec<String>,
}

impl RowState {
    /// `finding` is the collection's worst. `live` is `None` where there is no daemon.
    pub fn of(name: &Namespace, finding: Option<Severity>, report: &Report, live: Option<&Snapshot>) -> Self {
        let (work, is_down) =
            (live.and_then(|live| live.work.get(name)), live.is_some_and(|live| live.audited.is_none()));
        let is_unknown = is_down || work.is_some() && live.is_some_and(|live| live.status_at.is_none());
        let (mut state, mut lines) = (WorkState::Idle, Vec::new());
        if let Some(work) = work.filter(|_| !is_down) {
            for row in work.rows.iter() {
                state = state.max(row.state);
                lines.extend(row.blocked_by.iter().map(|one| one.text.clone()).chain(row.progress()));
            }
            // The error is that of the last turn, and the one under way may be deleting again.
            if let Some(error) = work.error.as_ref().filter(|_| state != WorkState::Draining) {
                state = WorkState::Failing;
                lines.extend(lines.iter().all(|known| !error.contains(known.as_str())).then(|| error.clone()));
            }
        }
        let waived = report.waived.iter().filter(|waived| waived.finding.namespace.as_ref() == Some(name));
        let is_waived = waived.clone().next().is_some();
        lines.extend(
            waived.map(|one| format!("{} is waived until {}: {}", one.finding.code.name(), one.until, one.reason)),
        );
        Self { work: state, finding, is_waived, is_unknown, lines }
    }

    /// Work that fails counts as an error, and work that has stopped as a warning.
    pub fn severity(&self) -> Option<Severity> {
        self.finding.max(match self.work {
            WorkState::Failing => Some(Severity::Error),
            WorkState::Paused | WorkState::Waiting | WorkState::Braked => Some(Severity::Warning),
            WorkState::Held | WorkState::Draining => Some(Severity::Info),
            WorkState::Idle => None,
        })
    }

    pub fn badges(&self) -> Markup {
        let class = match self.work {
            WorkState::Failing => "error",
            WorkState::Draining => "active",
            _ => "warning",
        };
        let mut badges = Vec::from_iter((self.work != WorkState::Idle).then(|| (class, self.work.into())));
        badges.extend(self.finding.map(|severity| (severity.name(), severity.name())));
        badges.extend(self.is_waived.then_some(("info", "waived")));
        if badges.is_empty() {
            badges.push(if self.is_unknown { ("info", "unknown") } else { ("fine", "fine") });
        }
        html! { @for (class, name) in badges { span class={ "badge " (class) } { (name) } " " } }
    }

    pub fn lines(&self) -> Markup {
        html! { @for line in &self.lines { small.why { (prose(line)) } } }
    }
}
