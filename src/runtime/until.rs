//! Waiting for one thing, but not past another.

/// The result of `work`, unless `give_up` comes first. Work that need not wait never starts `give_up`.
pub async fn until<T>(give_up: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = give_up => None,
    }
}
