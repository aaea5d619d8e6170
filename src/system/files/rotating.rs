//! Credentials that are read from their files for each use, because they may be rotated under us.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::off_thread;
use crate::model::time::millis;
use crate::system::lock;

/// How long a read may take when there is nothing to fall back on, and when there is.
const FIRST_READ_TIMEOUT: Duration = millis(5500);
const REREAD_TIMEOUT: Duration = millis(500);

/// Keeps the last good value while its files are missing, empty, half replaced or hung.
#[derive(Debug)]
pub struct Rotating<T> {
    last_good: Mutex<Option<T>>,
    /// One read at a time, so that a hung disk holds one thread and not one for each call.
    reader: Arc<Semaphore>,
}

/// Every [`Rotating`] of this process, by its files. A last good value is kept here so that it
/// outlives a reload of the config.
pub struct RotatingByFiles<K, T>(Mutex<Vec<(K, Arc<Rotating<T>>)>>);

impl<K: Clone + PartialEq, T> RotatingByFiles<K, T> {
    #[expect(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(&self, files: &K) -> Arc<Rotating<T>> {
        let mut all = lock(&self.0);
        if let Some((_, known)) = all.iter().find(|(other, _)| other == files) {
            return known.clone();
        }
        let new =
            Arc::new(Rotating { last_good: Mutex::default(), reader: Arc::new(Semaphore::new(1)) });
        all.push((files.clone(), new.clone()));
        new
    }
}

impl<T: Clone + Send + 'static> Rotating<T> {
    /// Fails only if `read` has never succeeded. The error is then its own, or `None` if it hangs.
    pub async fn current(
        self: Arc<Self>,
        read: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, Option<String>> {
        let limit =
            if lock(&self.last_good).is_some() { REREAD_TIMEOUT } else { FIRST_READ_TIMEOUT };
        let this = self.clone();
        let reading = async move {
            let permit = this.reader.clone().acquire_owned().await;
            off_thread(move || {
                let _permit = permit;
                read().inspect(|value| *lock(&this.last_good) = Some(value.clone()))
            })
            .await
        };
        let why = match timeout(limit, reading).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(why)) => Some(why),
            Err(_) => None,
        };
        lock(&self.last_good).clone().ok_or(why)
    }
}
