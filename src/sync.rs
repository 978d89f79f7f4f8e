//! The one way to take a lock.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What the library's locks guard stays sound through a panic, which stops the instance anyway.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
