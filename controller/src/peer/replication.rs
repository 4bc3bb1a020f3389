//! Which of Raft's appends go to a follower, and when. Nothing here changes what counts as committed.

use std::time::Duration;

use berth_raft_store::TypeConfig;
use futures_util::{Stream, StreamExt, stream};
use openraft::raft::AppendEntriesRequest;
use tokio::time::sleep;

/// Also the longest that a commit waits for a follower who is suddenly needed.
const TRAILING_PAUSE: Duration = Duration::from_millis(10);

type Append = AppendEntriesRequest<TypeConfig>;

/// Spares a round all work that no reply waits for. The next append must be taken only after the last was answered.
///
/// - A stream's first append passes as it is. A heartbeat is a stream of one.
/// - Later ones leave it to the heartbeats to say what is committed. Nobody reads from a follower, so it may as well
///   apply many entries in one go, and a commit costs no message.
/// - A follower whose entries were committed without it gets the next ones after a pause, to sync them together.
pub fn economize(mut appends: impl Stream<Item = Append> + Unpin) -> impl Stream<Item = Append> {
    let first = async move { appends.next().await.map(|first| (first, appends)) };
    stream::once(first).flat_map(stream::iter).flat_map(|(first, rest)| {
        stream::iter([first]).chain(stream::unfold((rest, false), |(mut rest, trails)| async move {
            if trails {
                sleep(TRAILING_PAUSE).await;
            }
            loop {
                let mut append = rest.next().await?;
                let committed = append.leader_commit.take();
                if let Some(entry) = append.entries.first() {
                    let trails = committed >= Some(entry.log_id);
                    return Some((append, (rest, trails)));
                }
            }
        }))
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use berth_raft_store::{Entry, LogId, MemberId, Vote};
    use futures_util::FutureExt;
    use openraft::{EntryPayload, vote::RaftLeaderId};

    use super::*;

    /// Each append is the indexes of its entries, and the index that is committed. Gives the entry counts, the
    /// commits, and whether each had to wait.
    async fn sent(appends: &[(&[u64], u64)]) -> Vec<(usize, Option<u64>, bool)> {
        let vote = Vote::new(1, MemberId(1));
        let id = |index| LogId::new(vote.leader_id.to_committed(), index);
        let appends = appends.iter().map(|&(indexes, committed)| Append {
            vote,
            prev_log_id: None,
            entries: indexes.iter().map(|&index| Entry { log_id: id(index), payload: EntryPayload::Blank }).collect(),
            leader_commit: Some(id(committed)),
        });
        let (mut appends, mut sent) = (pin!(economize(stream::iter(appends))), Vec::new());
        loop {
            let at_once = appends.next().now_or_never();
            let waited = at_once.is_none();
            let Some(append) = (if waited { appends.next().await } else { at_once.flatten() }) else { return sent };
            sent.push((append.entries.len(), append.leader_commit.map(|id| id.index), waited));
        }
    }

    #[tokio::test]
    async fn only_heartbeats_tell_of_commits() {
        assert_eq!(sent(&[(&[], 7)]).await, [(0, Some(7), false)]);
        let appends = sent(&[(&[1], 0), (&[], 1), (&[2], 1), (&[], 2)]).await;
        assert_eq!(appends, [(1, Some(0), false), (1, None, false)]);
    }

    #[tokio::test]
    async fn a_follower_is_paused_only_while_the_majority_does_without_it() {
        let appends = sent(&[(&[1], 0), (&[2, 3], 2), (&[4], 3), (&[5], 4)]).await;
        let waits: Vec<_> = appends.into_iter().map(|(.., waited)| waited).collect();
        assert_eq!(waits, [false, false, true, false]);
    }
}
