//! A repair: a list of steps, each safe to run twice, with a journal that says which is next.

mod download;
mod journal;
mod steps;

use std::time::Instant;

pub use journal::Journal;
use nodedrift_api::agent::{Request, State};
pub use steps::Step;
use tracing::{error, info};

use crate::{Cluster, Config, Result};

/// Everything that can fail for outside reasons comes before the kubelet is stopped.
pub const REPAIR: [Step; 8] = [
    Step::Preflight,
    Step::Download,
    Step::Backup,
    Step::Stop,
    Step::Install,
    Step::Configure,
    Step::Start,
    Step::Confirm,
];
pub const ROLLBACK: [Step; 4] = [Step::Stop, Step::Restore, Step::Start, Step::ConfirmRestored];

pub struct Repair {
    config: Config,
    cluster: Cluster,
    journal: Journal,
}

impl Repair {
    /// With a `refusal`, it has failed before it starts.
    pub fn begin(config: &Config, request: Request, refusal: Option<String>) -> Result<Self> {
        let mut journal = Journal::new(request, &REPAIR);
        if let Some(refusal) = refusal {
            journal.end(State::Failed, format!("refused: {refusal}"));
        }
        journal.save(config)?;
        Ok(Self { config: config.clone(), cluster: Cluster::new(config), journal })
    }

    /// The repair that the journal shows unfinished.
    pub fn resume(config: &Config) -> Result<Option<Self>> {
        let journal = Journal::load(config)?.filter(|journal| journal.state == State::Running);
        Ok(journal.map(|journal| Self { config: config.clone(), cluster: Cluster::new(config), journal }))
    }

    /// Fails only if the end could not be recorded.
    pub async fn finish(mut self) -> Result<()> {
        while self.advance().await {}
        steps::tidy(&self.config);
        self.journal.save(&self.config)
    }

    /// Runs the next step, and says whether there is more to do.
    pub async fn advance(&mut self) -> bool {
        let journal = &mut self.journal;
        let Some(&step) = journal.steps.first().filter(|_| journal.state == State::Running) else { return false };
        let (began, undoing) = (Instant::now(), journal.undoing);
        info!(repair = journal.request.id, ?step, undoing, "step started");
        // The last moment at which nothing has to be undone.
        let wanted = match step {
            Step::Stop if !undoing => steps::still_wanted(&self.config, &self.cluster, &journal.request.id).await,
            _ => Ok(()),
        };
        let untouched = wanted.is_err() || matches!(step, Step::Preflight | Step::Download | Step::Backup);
        let result = if wanted.is_ok() { step.run(&self.config, &self.cluster, journal).await } else { wanted };
        let seconds = began.elapsed().as_secs_f32();
        journal.steps.remove(0);

        // Going forward, a step that cannot be recorded has failed. Going back, we press on regardless.
        match result
            .and_then(|()| if undoing || journal.steps.is_empty() { Ok(()) } else { journal.save(&self.config) })
        {
            Ok(()) => info!(repair = journal.request.id, ?step, seconds, "step done"),
            Err(cause) => {
                error!(repair = journal.request.id, ?step, seconds, %cause, "step failed");
                match step {
                    Step::ConfirmRestored => {
                        journal.end(State::Broken, format!("{}; the rollback failed too: {cause}", journal.message));
                    }
                    _ if undoing => journal.message = format!("{}; in the rollback, {cause}", journal.message),
                    _ if untouched => {
                        journal.end(State::Failed, format!("{cause}; nothing was changed"));
                    }
                    _ => (journal.undoing, journal.steps, journal.message) = (true, ROLLBACK.into(), cause.to_string()),
                }
            }
        }
        match journal.state {
            State::Running if journal.steps.is_empty() && journal.undoing => {
                journal.end(State::Failed, format!("{}; rolled back", journal.message));
            }
            State::Running if journal.steps.is_empty() => journal.end(State::Succeeded, String::new()),
            _ => {}
        }
        if (journal.undoing || journal.state != State::Running)
            && let Err(error) = journal.save(&self.config)
        {
            error!(%error, "cannot record the repair's progress");
        }
        journal.state == State::Running
    }
}
