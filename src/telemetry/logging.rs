//! Sends log lines to standard error.

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{self, FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::LogQueue;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Without a `queue`, each line is written at once.
pub fn start(format: LogFormat, level: LevelFilter, queue: Option<LogQueue>) {
    let writer = queue
        .map_or(BoxMakeWriter::new(std::io::stderr), |queue| BoxMakeWriter::new(move || queue));
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match (format, stderr_is_journald()) {
        (LogFormat::Text, false) => lines.boxed(),
        (LogFormat::Text, true) => {
            lines.without_time().with_level(false).map_event_format(WithPriority).boxed()
        }
        (LogFormat::Json, false) => lines.json().flatten_event(true).boxed(),
        (LogFormat::Json, true) => {
            lines.json().flatten_event(true).map_event_format(WithPriority).boxed()
        }
    };
    // Only our own events: we cannot vouch that a library's are free of secrets.
    let ours = Targets::new().with_target("rejoin", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// The variable alone proves nothing: it is inherited by children whose output is redirected.
fn stderr_is_journald() -> bool {
    let Ok(stream) = std::env::var("JOURNAL_STREAM") else { return false };
    rustix::fs::fstat(std::io::stderr())
        .is_ok_and(|stderr| stream == format!("{}:{}", stderr.st_dev, stderr.st_ino))
}

/// Starts each line with its syslog priority, which journald takes off and records.
struct WithPriority<F>(F);

impl<S, N, F> FormatEvent<S, N> for WithPriority<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "<3>",
            Level::WARN => "<4>",
            Level::INFO => "<6>",
            _ => "<7>",
        })?;
        self.0.format_event(context, writer, event)
    }
}
