//! One subscriber's queue. It is bounded, so a slow subscriber loses its oldest events and holds up nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::sync::Notify;

use super::{Event, Kind};
use crate::ids::Ids;
use crate::lock;

/// In each lane.
const MAX_QUEUED: usize = 256;

pub struct Subscription {
    context_id: String,
    queue: Mutex<Queue>,
    has_more: Notify,
}

#[derive(Default)]
struct Queue {
    kinds: Vec<Kind>,
    /// The second has the console's messages, which wait while the first has anything.
    lanes: [Lane; 2],
}

#[derive(Default)]
struct Lane {
    events: VecDeque<Arc<Event>>,
    lost: u64,
}

impl Subscription {
    pub(super) fn new(context_id: &str, kinds: Vec<Kind>) -> Self {
        let queue = Queue { kinds, ..Queue::default() }.into();
        Self { context_id: context_id.into(), queue, has_more: Notify::new() }
    }

    pub fn choose(&self, kinds: Vec<Kind>) {
        let mut queue = lock(&self.queue);
        queue.lanes.iter_mut().for_each(|lane| lane.events.retain(|event| kinds.contains(&event.kind)));
        queue.kinds = kinds;
    }

    pub fn wants_any(&self) -> bool {
        !lock(&self.queue).kinds.is_empty()
    }

    pub(super) fn offer(&self, event: &Arc<Event>) {
        let mut queue = lock(&self.queue);
        if queue.kinds.contains(&event.kind) {
            let lane = &mut queue.lanes[usize::from(event.kind == Kind::PageConsole)];
            if lane.events.len() == MAX_QUEUED {
                lane.events.pop_front();
                lane.lost += 1;
            }
            lane.events.push_back(event.clone());
            self.has_more.notify_one();
        }
    }

    fn take(&self) -> Option<Arc<Event>> {
        let mut queue = lock(&self.queue);
        let (at, lane) = queue.lanes.iter_mut().enumerate().find(|(_, lane)| !lane.events.is_empty())?;
        match std::mem::take(&mut lane.lost) {
            0 => lane.events.pop_front(),
            count => {
                let data = json!({"count": count, "console": at == 1});
                Some(Event::new(Kind::Lost, Ids::new(self.context_id.clone(), None), data))
            }
        }
    }

    pub async fn next(&self) -> Arc<Event> {
        loop {
            match self.take() {
                Some(event) => return event,
                None => self.has_more.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_the_console_neither_delays_nor_displaces_another_event() {
        let subscription = Subscription::new("context", Kind::ALL.into());
        let offer =
            |kind, number| subscription.offer(&Event::new(kind, Ids::new("".into(), None), json!(number)));
        offer(Kind::PageLoad, 0);
        (0..1000).for_each(|number| offer(Kind::PageConsole, number));
        offer(Kind::Download, 0);
        let taken = Vec::from_iter(std::iter::from_fn(|| subscription.take()));
        let kinds = Vec::from_iter(taken[..4].iter().map(|event| event.kind.name()));
        assert_eq!(kinds, ["page.load", "download", "lost", "page.console"]);
        assert_eq!((&taken[2].data["count"], &taken[3].data), (&json!(744), &json!(744)));
        assert_eq!(taken.len(), 3 + MAX_QUEUED);
    }
}
