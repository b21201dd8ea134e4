//! What each stage of one trial has at hand: the cluster, the clock, and its line on the screen.

use std::{cell::RefCell, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use kube::{Client, core::ApiResource};
use nodedrift_cluster::{Index, NodePods, Objects};
use nodedrift_engine::{
    observe::{Feed, FeedState, Snapshot},
    preview::trial::{
        report::{Stop, Subject},
        stages::Progress,
    },
};
use tokio_util::sync::CancellationToken;

use super::setup::Setup;
use crate::output;

/// Between two looks at what is watched, and at what takes a request.
pub const GLANCE: Duration = Duration::from_millis(50);
pub const POLL: Duration = Duration::from_millis(500);

pub struct Context<'a> {
    pub client: &'a Client,
    pub setup: &'a Setup,
    index: &'a RefCell<Index>,
    deadline: Timestamp,
    stop: &'a CancellationToken,
    line: ProgressBar,
}

impl<'a> Context<'a> {
    pub fn new(
        (client, index): (&'a Client, &'a RefCell<Index>),
        setup: &'a Setup,
        (stop, screen): (&'a CancellationToken, &MultiProgress),
    ) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {prefix} {wide_msg}").expect("it is valid");
        let line = screen.add(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear));
        line.set_prefix(format!("{}:", setup.pool));
        line.enable_steady_tick(Duration::from_millis(120));
        Self { client, setup, index, deadline: Timestamp::now() + setup.timing.to_work(), stop, line }
    }

    pub fn objects(&self, resource: &ApiResource, namespace: Option<&str>) -> Objects {
        Objects::new(self.client, resource, namespace)
    }

    pub fn see<T>(&self, look: impl FnOnce(&Snapshot) -> T) -> T {
        look(&self.index.borrow().snapshot)
    }

    /// Takes in a Node's pods. While a watch is down nothing may be concluded, and the error says why it is.
    pub fn catch_up(&self, pods: Option<&NodePods>) -> Result<(), String> {
        let snapshot = &mut self.index.borrow_mut().snapshot;
        let down = |feed: Feed, cause: &str| format!("cannot read {feed} objects: {cause}");
        pods.map_or(Ok(()), |pods| pods.update(&mut snapshot.pods)).map_err(|cause| down(Feed::Pods, &cause))?;
        [Feed::Claims, Feed::Nodes].into_iter().try_for_each(|feed| match snapshot.feeds.get(&feed) {
            Some(FeedState::Live) => Ok(()),
            Some(FeedState::Down(cause)) => Err(down(feed, cause)),
            _ => Err(down(feed, "they are not served")),
        })
    }

    pub fn time_left(&self) -> SignedDuration {
        self.deadline.duration_since(Timestamp::now())
    }

    /// Where there is no terminal, each new state is a line.
    pub fn say(&self, state: &str) {
        let state = output::clean(state);
        if self.line.is_hidden() && self.line.message() != state {
            output::tell(&format_args!("{} {state}\n", self.line.prefix()));
        }
        self.line.set_message(state);
    }

    /// Asked before anything is made, and between looks. A request is never cut short, so none makes an object unseen.
    pub fn may_go_on(&self, subject: &Subject) -> Result<(), Stop> {
        let state = self.line.message();
        if self.stop.is_cancelled() {
            Err(subject.unknown(format!("interrupted while {state}")))
        } else if !self.time_left().is_positive() {
            Err(subject.unknown(format!("timed out while {state}")))
        } else {
            Ok(())
        }
    }

    /// `prefix` tells today's node from the edit's.
    pub async fn until(
        &self,
        (prefix, period): (&str, Duration),
        mut look: impl AsyncFnMut() -> Result<Progress, Stop>,
    ) -> Result<(), Stop> {
        while let Progress::Waiting(subject, state) = look().await? {
            self.say(&format!("{prefix}{state}"));
            tokio::time::sleep(period).await;
            self.may_go_on(&subject)?;
        }
        Ok(())
    }
}
