//! What an operator's orders do to running tasks. A pause acts at once. For anything else a task hands its
//! partition over to itself, and the restore in between carries the order out.

use super::Engine;
use crate::ids::Offset;
use crate::orders::Order;

/// Orders are heard of both as they come and from restores, so the news may be out of order.
#[derive(Default)]
pub(super) struct Heard {
    end: Offset,
    pub(super) is_paused: bool,
    /// `is_paused` reflects every order below this.
    pause_known_to: Offset,
}

impl Heard {
    pub(super) fn note_pause(&mut self, is_paused: bool, known_to: Offset) {
        if known_to > self.pause_known_to {
            match (self.is_paused, is_paused) {
                (false, true) => tracing::warn!("calls are paused by an operator, until the command resume"),
                (true, false) => tracing::info!("calls are resumed"),
                _ => {}
            }
            (self.is_paused, self.pause_known_to) = (is_paused, known_to);
        }
    }
}

impl Engine {
    pub(super) fn handle_order(&mut self, offset: Offset, order: &Order) {
        self.heard.end = self.heard.end.max(offset.next());
        if matches!(order, Order::Pause | Order::Resume) {
            self.heard.note_pause(*order == Order::Pause, offset.next());
        }
        for (id, task) in self.seats.tasks_mut() {
            if !order.concerns(self.plan.name(self.plan.streams[id.stream].input), id.partition) {
                task.pass_order(offset);
            }
        }
    }

    pub(super) fn reseat_where_needed(&mut self) {
        let stale = self.seats.staying().filter(|(_, task)| task.needs_a_restore(self.heard.end));
        let stale: Vec<_> = stale.map(|(id, _)| id).collect();
        self.wind_down(&stale);
        self.seats.0.iter_mut().filter(|(id, _)| stale.contains(id)).for_each(|(_, seat)| seat.returns = true);
    }
}
