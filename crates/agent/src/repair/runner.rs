//! Runs a repair step by step. Going forward, no step starts until the journal names it, so after a crash the
//! journal is at most one step behind the host.

use std::time::{Duration, Instant};

use nodedrift_api::agent::Request;
use tracing::{error, info};

use super::{
    journal::{Journal, Work},
    paths::Owner,
    prepare,
    request::{self, Refusal},
    state::{Outcome, REPAIR, RepairState, RepairStep},
    steps,
};
use crate::{
    cluster::{api_server::ApiServer, kubelet::KubeletClient},
    config::Config,
    error::{Error, Result},
    host::{processes::Processes, service},
};

pub struct Repair {
    config: Config,
    journal: Journal,
}

impl Repair {
    /// With a `refusal`, it has ended before it starts.
    pub fn begin(config: &Config, request: Request, refusal: Option<Refusal>) -> Result<Self> {
        let state = match refusal {
            Some(refusal) => RepairState::Unchanged { message: format!("refused: {refusal}") },
            None => RepairState::Repairing { steps: REPAIR.into() },
        };
        let journal = Journal { request, state, work: Work::default() };
        journal.save(config)?;
        Ok(Self { config: config.clone(), journal })
    }

    /// The repair that the journal shows unfinished.
    pub fn resume(config: &Config) -> Result<Option<Self>> {
        let unfinished = Journal::load(config)?.filter(|journal| journal.state.step().is_some());
        Ok(unfinished.map(|journal| Self { config: config.clone(), journal }))
    }

    /// After a boot the agent is up before the network and the kubelet. A step that asks either of them only once
    /// would fail a good repair, so they get the time that a restarted kubelet has.
    pub(crate) async fn wait_for_boot(&self) {
        let RepairState::Repairing { steps } = &self.journal.state else { return };
        let needs_kubelet = match steps.first() {
            Some(RepairStep::Preflight | RepairStep::Download) => true,
            Some(RepairStep::Backup | RepairStep::Stop) => false,
            _ => return,
        };
        let is_up = async || {
            ApiServer::new(&self.config).node().await.is_ok()
                && (!needs_kubelet || KubeletClient::new(&self.config).answers().await)
        };
        if is_up().await {
            return;
        }
        info!("waiting for the host to come up before the repair goes on");
        let began = Instant::now();
        while began.elapsed() < self.config.kubelet.start_timeout && !is_up().await {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Fails only if the end could not be recorded.
    pub async fn finish(mut self) -> Result<()> {
        while self.journal.state.step().is_some() {
            self.advance().await;
        }
        prepare::tidy(&self.config, Owner::Agent);
        self.journal.save(&self.config)
    }

    /// Runs the next step, if there is one, and records the state that follows.
    pub async fn advance(&mut self) {
        let before = self.journal.state.clone();
        let Some(step) = before.step() else { return };
        let repair = self.journal.request.id.clone();
        info!(repair, ?step, undoing = matches!(before, RepairState::RollingBack { .. }), "step started");
        let began = Instant::now();
        let mut outcome = self.attempt(step).await;
        let seconds = began.elapsed().as_secs_f32();

        let mut recorded = self.enter(before.after(&outcome));
        // Going forward, a step that cannot be recorded has failed. Going back, we press on regardless.
        if let (RepairState::Repairing { .. }, Err(error)) = (&self.journal.state, &recorded) {
            outcome = Outcome::Failed(error.to_string());
            recorded = self.enter(before.after(&outcome));
        }
        match outcome {
            Outcome::Done => info!(repair, ?step, seconds, "step done"),
            Outcome::Failed(cause) | Outcome::CalledOff(cause) => error!(repair, ?step, seconds, %cause, "step failed"),
        }
        if let Err(error) = recorded {
            error!(%error, "cannot record the repair's progress");
        }
    }

    fn enter(&mut self, state: RepairState) -> Result<()> {
        self.journal.state = state;
        self.journal.save(&self.config)
    }

    async fn attempt(&mut self, step: RepairStep) -> Outcome {
        // The last moment at which nothing has to be undone.
        if let (RepairStep::Stop, RepairState::Repairing { .. }) = (step, &self.journal.state)
            && let Err(error) = self.check_request_stands().await
        {
            // We may have stopped the kubelet just before a crash.
            if !Processes::read().has("kubelet") {
                steps::reset_cpu_state(&self.config, &self.journal.work).ok();
            }
            let error = service::start(&self.config).await.err().unwrap_or(error);
            return Outcome::CalledOff(error.to_string());
        }
        match steps::run(step, &self.config, &self.journal.request, &mut self.journal.work).await {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// A slow download or a crash can outlast the controller's patience, and pods may be back by now.
    async fn check_request_stands(&self) -> Result<()> {
        let node = ApiServer::new(&self.config).node().await?;
        if request::still_stands(&node, &self.journal.request.id) {
            Ok(())
        } else {
            Err(Error::Other("the request was withdrawn".to_owned()))
        }
    }
}
