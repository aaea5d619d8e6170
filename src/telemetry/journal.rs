//! Keeps a target's history, and tells the log and the metrics of each incident and withheld repair.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Metrics;
use crate::model::history::{Change, History};
use crate::model::time::{millis, secs};
use crate::model::{Repair, TargetStatus};
use crate::system::files::{StateFile, write_state};
use crate::system::lock;

/// The agent's own file gets the disk first, and a burst of changes makes one write.
const SAVE_DELAY: Duration = millis(500);
/// A withheld repair is asked for on each turn. It is news again after a break of this length.
const SAME_WISH: Duration = secs(5 * 60);

#[derive(Default)]
struct Contents {
    /// It is absent in a single pass, which keeps no history.
    history: Option<History>,
    is_unsaved: bool,
    /// When each withheld repair was last asked for.
    wishes: BTreeMap<Repair, Instant>,
}

pub struct Journal {
    target: String,
    metrics: Metrics,
    contents: Mutex<Contents>,
    changed: Notify,
    /// Holds the last error, and is locked during a save.
    saving: Mutex<Option<String>>,
}

impl Journal {
    pub fn new(target: &str, metrics: Metrics) -> Self {
        let (contents, changed, saving) = Default::default();
        Self { target: target.to_owned(), metrics, contents, changed, saving }
    }

    /// It may block. An incident that an earlier process left open goes on.
    pub fn open(&self, file: &StateFile<History>) {
        if lock(&self.contents).history.is_none() {
            let history = file.load().unwrap_or_default();
            lock(&self.contents).history = Some(history);
        }
    }

    pub fn note_repair(&self, repair: Repair) {
        let (name, now, contents) = (&self.target, Instant::now(), &mut *lock(&self.contents));
        let Some(history) = &mut contents.history else { return };
        if repair.withheld {
            contents.wishes.retain(|_, at| now < *at + SAME_WISH);
            if contents.wishes.insert(repair.clone(), now).is_some() {
                return;
            }
            tracing::info!(name, action = repair.kind.name(), "{name}: {repair}");
            self.metrics.withheld(repair.kind);
        }
        if history.note_repair(repair, SystemTime::now().into()) {
            self.mark_unsaved(contents);
        }
    }

    pub fn note_status(&self, status: &TargetStatus) {
        let (name, contents) = (&self.target, &mut *lock(&self.contents));
        let Some(history) = &mut contents.history else { return };
        match history.note_status(status, SystemTime::now().into()) {
            Change::None => return,
            Change::Noted => {}
            Change::Ended(incident) => {
                let cause = incident.main_reason();
                let length = incident.ended.map(|end| end.since(incident.began).as_secs_f64());
                tracing::info!(name, cause, seconds = length, "{name}: incident over: {incident}");
                self.metrics.incident(cause);
                contents.wishes.retain(|_, _| !incident.outage);
            }
        }
        self.mark_unsaved(contents);
    }

    fn mark_unsaved(&self, contents: &mut Contents) {
        contents.is_unsaved = true;
        self.changed.notify_one();
    }

    pub async fn keep_saving(self: &Arc<Self>, file: &Arc<StateFile<History>>) -> Infallible {
        loop {
            self.changed.notified().await;
            sleep(SAVE_DELAY).await;
            self.save(file).await;
        }
    }

    /// After a failure, the next change tries again.
    pub async fn save(self: &Arc<Self>, file: &Arc<StateFile<History>>) {
        let (this, file) = (self.clone(), file.clone());
        let save = move || {
            let last_error = &mut *lock(&this.saving);
            let Some(history) = this.take_unsaved() else { return };
            let error = file.save(&history).err().map(|problem| problem.message);
            if let Some(why) = error.as_ref().filter(|_| error != *last_error) {
                tracing::warn!(name = this.target, "cannot save the history: {why}");
            }
            *last_error = error;
        };
        if lock(&self.contents).is_unsaved {
            write_state(save).await
        }
    }

    fn take_unsaved(&self) -> Option<History> {
        let contents = &mut *lock(&self.contents);
        std::mem::take(&mut contents.is_unsaved).then(|| contents.history.clone())?
    }
}
