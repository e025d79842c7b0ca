//! What was found out lately, and is not worth asking again yet.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

const REMEMBERED_FOR: Duration = Duration::from_secs(60);

pub struct Recent<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Copy> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        locked(&self.0).get(key).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR).map(|(value, _)| *value)
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = locked(&self.0);
        entries.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        entries.insert(key, (value, Instant::now()));
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
