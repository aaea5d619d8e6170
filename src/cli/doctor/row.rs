//! One line of the report, which its JSON calls a link.

use std::fmt::Display;

use serde::Serialize;

use crate::cli::output::{self, Colour};
use crate::engine::{Diagnostic, Finding};
use crate::model::Problem;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Row {
    pub name: &'static str,
    pub result: Grade,
    pub reason: Option<String>,
    pub evidence: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl Row {
    pub fn of(link: Diagnostic, problems: &[Problem]) -> Self {
        let problem = problems.iter().find(|problem| link.reasons.contains(&problem.reason));
        Self::new(
            link.name,
            match (link.finding, problem) {
                (own @ Finding::Failed(_), _) | (own, None) => own,
                (_, Some(problem)) => Finding::Failed(problem.clone()),
            },
        )
    }

    pub fn new(name: &'static str, finding: Finding) -> Self {
        let row = |result, evidence, hint| Self {
            name,
            result,
            reason: None,
            evidence,
            detail: None,
            hint,
        };
        match finding {
            Finding::Ok(evidence) => row(Grade::Ok, evidence, None),
            Finding::Skipped => row(Grade::Skipped, String::new(), None),
            Finding::Warning { evidence, hint } => row(Grade::Warning, evidence, Some(hint)),
            Finding::Failed(problem) => Self::named(name, Grade::Failed, &problem),
        }
    }

    /// The row of a problem or a warning.
    pub fn named(name: &'static str, result: Grade, problem: &Problem<impl Display>) -> Self {
        Self {
            name,
            result,
            reason: Some(problem.reason.to_string()),
            evidence: problem.message.clone(),
            detail: problem.detail.clone(),
            hint: Some(problem.hint.clone()),
        }
    }

    pub fn shows(&self, reason: &str) -> bool {
        self.reason.as_deref() == Some(reason)
    }

    pub fn print(&self) {
        let (word, colour) = match self.result {
            Grade::Ok => ("ok     ", Colour::Green),
            Grade::Warning => ("warning", Colour::Yellow),
            Grade::Failed => ("failed ", Colour::Red),
            Grade::Skipped => ("skipped", Colour::Dim),
        };
        let reason = self.reason.as_ref().map(|reason| format!("{reason}: ")).unwrap_or_default();
        let rest = format!("  {:<15} {reason}{}", self.name, self.evidence);
        output::say_coloured("", word, colour, rest.trim_end());
        for (label, text) in [("detail", &self.detail), ("next", &self.hint)] {
            text.iter().for_each(|text| output::say(format_args!("{:25}{label}: {text}", "")));
        }
    }
}
