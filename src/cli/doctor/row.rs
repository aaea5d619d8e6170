//! One line of the report, which its JSON calls a link.

use std::fmt::Display;
use std::io::{self, IsTerminal};

use serde::Serialize;

use crate::cli::output::{self, Colour};
use crate::engine::{Diagnostic, Finding};
use crate::model::Problem;

pub const WIDTH: usize = 100;
/// The result and the name come before the text.
const INDENT: usize = 25;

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
        let mut lines = wrapped(&format!("{reason}{}", self.evidence), WIDTH - INDENT).into_iter();
        let rest = format!("  {:<15} {}", self.name, lines.next().unwrap_or_default());
        output::say_coloured("", word, colour, rest.trim_end());
        let notes = [("detail", &self.detail), ("next", &self.hint)].into_iter();
        let notes = notes.filter_map(|(label, text)| Some(format!("{label}: {}", text.as_ref()?)));
        for line in lines.chain(notes.flat_map(|note| wrapped(&note, WIDTH - INDENT))) {
            output::say(format_args!("{:INDENT$}{line}", ""));
        }
    }
}

/// A terminal gets lines of at most `width`. Any other reader gets the text whole, so that it can
/// be searched.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    match io::stdout().is_terminal() {
        true => textwrap::wrap(text, width).into_iter().map(Into::into).collect(),
        false => vec![text.to_owned()],
    }
}
