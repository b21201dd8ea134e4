//! Keeps us from judging a claim by a class that is older than the claim.
//!
//! Watches lag independently. A claim launched just after an edit can arrive before the edit does, and would be
//! stamped with the old spec and then be called drifted. So before a claim is written, a read of its class and
//! pool, asked for after we saw the claim, must show that our view is new enough. Many claims share one read,
//! and a claim that only we have changed since needs no other.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{Client, api::ListParams, core::ObjectMeta};
use nodedrift_api::{Claim, ClassRef, Text};
use nodedrift_cluster::{Error, Index, reads};
use nodedrift_engine::{
    detect::Template,
    observe::{Feed, timeline::Generation},
};
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};

/// A watch that stays behind for this long is taken for dead.
const LAG_LIMIT: Duration = Duration::from_secs(10);
/// Each costs a connection, and a first start asks for every class and pool at once.
const MOST_IN_FLIGHT: usize = 8;

/// The resource versions of a claim that we have written, or are writing.
struct Written {
    /// The last that somebody else made.
    theirs: u64,
    /// What our writes have made of that.
    ours: u64,
}

struct Reading {
    /// We had seen claims up to this resource version when we asked.
    covers: u64,
    /// The version that the class had then.
    version: Option<u64>,
    generation: Option<Generation>,
    at: Instant,
}

pub(crate) struct Freshness {
    client: Client,
    /// `None` while a read is under way, or has just failed.
    readings: HashMap<ClassRef, Option<Reading>>,
    reads: JoinSet<(ClassRef, Result<Reading, Error>)>,
    permits: Arc<Semaphore>,
    written: HashMap<Text, Written>,
    /// Claims to look at again when a read ends or a class changes.
    parked: Vec<Text>,
    lagging: bool,
}

impl Freshness {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            readings: HashMap::new(),
            reads: JoinSet::new(),
            permits: Arc::new(Semaphore::new(MOST_IN_FLIGHT)),
            written: HashMap::new(),
            parked: Vec::new(),
            lagging: false,
        }
    }

    /// Parks the claim if a read is under way, which saves working out a write that must wait anyway.
    pub fn parks(&mut self, claim: &Claim) -> bool {
        let waits = !self.reads.is_empty() && matches!(self.readings.get(&claim.class), Some(None));
        self.parked.extend(waits.then(|| claim.meta.name.clone()));
        waits
    }

    /// If not, the claim is parked.
    pub fn admit(&mut self, index: &Index, claim: &Claim) -> bool {
        let classes = [Template::Class, Template::Pool].into_iter().filter_map(|template| template.of(claim));
        let (name, ours) = (claim.meta.name.clone(), claim.meta.version);
        let theirs =
            self.written.get(&name).filter(|written| written.ours == ours).map_or(ours, |written| written.theirs);
        let behind = classes.filter(|class| !self.is_fresh(index, class, theirs)).count();
        if behind > 0 {
            self.parked.push(name);
        } else {
            self.written.insert(name, Written { theirs, ours });
        }
        behind == 0
    }

    /// Takes the version that an admitted write made. That write named the version before, so nobody came in between.
    pub fn wrote(&mut self, claim: &Text, version: Option<u64>) {
        if let Some((written, version)) = self.written.get_mut(claim).zip(version) {
            written.ours = version;
        }
    }

    fn is_fresh(&mut self, index: &Index, class: &ClassRef, version: u64) -> bool {
        // Without a live feed the checks report a missing input, whatever the class says.
        let kind = class.group_kind();
        let (Some(served), true) = (index.served.get(&kind), index.snapshot.is_live(&Feed::Kind(kind))) else {
            return true;
        };
        match self.readings.get(class) {
            Some(None) => return false,
            Some(Some(reading)) if reading.covers >= version => {
                let ours = index.snapshot.current(class).map(|current| current.meta.version);
                if ours >= reading.version {
                    return true;
                }
                // It may also have been deleted since, which only another read can tell.
                let waited = reading.at.elapsed();
                self.lagging |= waited > LAG_LIMIT && ours.is_some();
                if waited <= if ours.is_some() { LAG_LIMIT } else { Duration::from_millis(500) } {
                    return false;
                }
            }
            _ => {}
        }
        self.readings.insert(class.clone(), None);
        let covers = index.snapshot.claims_version.max(version);
        let (client, resource, class) = (self.client.clone(), served.resource.clone(), class.clone());
        let permit = self.permits.clone().acquire_owned();
        self.reads.spawn(async move {
            let _permit = permit.await;
            let name = class.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let read =
                reads::metadata(&client, &resource, ListParams::default().fields(&format!("metadata.name={name}")))
                    .await;
            let reading = |meta: Option<&ObjectMeta>| Reading {
                covers,
                version: meta.and_then(|meta| meta.resource_version.as_ref()?.parse().ok()),
                generation: meta
                    .and_then(|meta| Some(Generation { uid: meta.uid.as_deref()?.into(), number: meta.generation? })),
                at: Instant::now(),
            };
            let read = match read {
                Ok((found, _)) => Ok(reading(found.first())),
                // The name is not one that a class can have, or the watch is about to fail too.
                Err(error) if matches!(error.code(), Some(400 | 403 | 404)) => Ok(reading(None)),
                Err(error) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    Err(error)
                }
            };
            (class, read)
        });
        false
    }

    /// Resolves when a read has ended: with the class, the generation that it had, and the claims that it covers.
    pub async fn progress(&mut self) -> Option<(ClassRef, Generation, u64)> {
        let Some(ended) = self.reads.join_next().await else { return std::future::pending().await };
        let (class, read) = ended.ok()?;
        let Ok(reading) = read else {
            self.readings.remove(&class);
            return None;
        };
        let learnt = reading.generation.clone().map(|generation| (class.clone(), generation, reading.covers));
        self.readings.insert(class, Some(reading));
        learnt
    }

    pub fn unpark(&mut self) -> Vec<Text> {
        std::mem::take(&mut self.parked)
    }

    /// Whether a watch has fallen so far behind that it should be made anew.
    pub fn take_lagging(&mut self) -> bool {
        std::mem::take(&mut self.lagging)
    }

    /// Forgets the claims and classes that are gone.
    pub fn sweep(&mut self, index: &Index) {
        if self.written.len() > index.snapshot.claims.len() * 11 / 10 {
            self.written.retain(|claim, _| index.snapshot.claims.contains_key(claim));
        }
        self.readings.retain(|class, reading| reading.is_none() || index.snapshot.classes.contains_key(class));
    }
}
