//! Metrics. No label holds a node's name.

mod fleet;
mod metric;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use nodedrift_engine::{
    model::cloud::{Cloud, Failure, FailureKind},
    write::Purpose,
};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use self::metric::Metric;
use crate::act::refusal::Cause;

pub(crate) use fleet::FleetGauges;

type Labels = Vec<(&'static str, &'static str)>;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum WriteResult {
    Ok,
    Conflict,
    Throttled,
    Refused,
    Error,
}

/// Gauges that are worked out at each scrape, so that a series goes when its subject does.
#[derive(Debug, Default)]
struct Live {
    /// Only the leader has them, so that sums over replicas count nothing twice.
    fleet: Mutex<Option<FleetGauges>>,
    /// When each input was last known to be current. `None` is now.
    inputs: Mutex<BTreeMap<String, Option<Timestamp>>>,
    refused: Mutex<BTreeMap<(Purpose, Cause), i64>>,
}

impl Collector for Live {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let now = Timestamp::now();
        let (age, refused) = (Metric::InputAgeSeconds, Metric::RefusedWrites);
        let mut ages = encoder.encode_descriptor(age.name(), age.help(), None, MetricType::Gauge)?;
        for (input, since) in self.inputs.lock().iter() {
            ages.encode_family(&age.labels([fleet::escape(input)]))?
                .encode_gauge(&since.map_or(0, |since| now.duration_since(since).as_secs()))?;
        }
        let mut counts = encoder.encode_descriptor(refused.name(), refused.help(), None, MetricType::Gauge)?;
        for ((purpose, cause), count) in self.refused.lock().iter() {
            counts.encode_family(&refused.labels::<&str>([purpose.into(), cause.into()]))?.encode_gauge(count)?;
        }
        self.fleet.lock().as_ref().map_or(Ok(()), |fleet| fleet.encode(&mut encoder, now))
    }
}

#[derive(Debug)]
pub(crate) struct Metrics {
    registry: Registry,
    live: Arc<Live>,
    ready: AtomicBool,
    pub leader: Gauge,
    pub standing_by: Gauge,
    pub write_queue: Gauge,
    pub events_dropped: Counter,
    pub gates_restored: Counter,
    writes: Family<Labels, Counter>,
    write_seconds: Histogram,
    cloud_seconds: Family<Labels, Histogram>,
    cloud_errors: Family<Labels, Counter>,
    cloud_throttled: Family<Labels, Counter>,
}

impl Metrics {
    pub fn new(clouds: impl Iterator<Item = &'static Cloud>) -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(registry: &mut Registry, which: Metric, metric: M) -> M {
            // The library ends the help with a full stop of its own.
            registry.register(which.name(), which.help().trim_end_matches('.'), metric.clone());
            metric
        }
        fn histogram() -> Histogram {
            Histogram::new(exponential_buckets(0.004, 2.0, 14))
        }
        let mut registry = Registry::with_prefix("nodedrift");
        let r = &mut registry;
        let build = add(r, Metric::BuildInfo, Family::<Labels, Gauge>::default());
        build.get_or_create(&Metric::BuildInfo.labels([env!("CARGO_PKG_VERSION")])).set(1);
        let live = Arc::new(Live::default());
        r.register_collector(Box::new(live.clone()));
        let metrics = Self {
            live,
            ready: AtomicBool::new(false),
            leader: add(r, Metric::Leader, Gauge::default()),
            standing_by: add(r, Metric::StandingBy, Gauge::default()),
            write_queue: add(r, Metric::WriteQueueLength, Gauge::default()),
            events_dropped: add(r, Metric::EventsDroppedTotal, Counter::default()),
            gates_restored: add(r, Metric::GatesRestoredTotal, Counter::default()),
            writes: add(r, Metric::WritesTotal, Family::default()),
            write_seconds: add(r, Metric::WriteDurationSeconds, histogram()),
            cloud_seconds: add(r, Metric::CloudListDurationSeconds, Family::<_, _>::new_with_constructor(histogram)),
            cloud_errors: add(r, Metric::CloudErrorsTotal, Family::default()),
            cloud_throttled: add(r, Metric::CloudThrottledTotal, Family::default()),
            registry,
        };
        // From zero, so that `increase` sees the first one.
        for labels in clouds.map(|cloud| Metric::CloudErrorsTotal.labels([cloud.name])) {
            drop((metrics.cloud_errors.get_or_create(&labels), metrics.cloud_throttled.get_or_create(&labels)));
        }
        metrics
    }

    pub fn wrote(&self, purpose: Purpose, result: WriteResult, took: Duration) {
        self.writes.get_or_create(&Metric::WritesTotal.labels([purpose.into(), result.into()])).inc();
        self.write_seconds.observe(took.as_secs_f64());
    }

    pub fn listed(&self, cloud: &Cloud, failure: Option<&Failure>, took: Duration) {
        let labels = Metric::CloudErrorsTotal.labels([cloud.name]);
        self.cloud_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        self.cloud_errors.get_or_create(&labels).inc_by(failure.is_some().into());
        self.cloud_throttled
            .get_or_create(&labels)
            .inc_by(failure.is_some_and(|failure| matches!(failure.kind, FailureKind::Throttled(_))).into());
        if failure.is_none() {
            self.read(cloud.name);
        }
    }

    /// An input that is polled has just been read.
    pub fn read(&self, input: &str) {
        self.live.inputs.lock().insert(input.to_owned(), Some(Timestamp::now()));
    }

    /// An input that is watched is, or is not, current.
    pub fn watching(&self, input: String, current: bool) {
        let mut inputs = self.live.inputs.lock();
        let since = inputs.entry(input).or_default();
        *since = if current { None } else { since.or_else(|| Some(Timestamp::now())) };
    }

    pub fn set_fleet(&self, fleet: Option<FleetGauges>) {
        *self.live.fleet.lock() = fleet;
    }

    pub fn set_refused(&self, counts: BTreeMap<(Purpose, Cause), i64>) {
        *self.live.refused.lock() = counts;
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn encode(&self) -> String {
        let mut body = String::new();
        text::encode(&mut body, &self.registry).expect("writing to a string cannot fail");
        body
    }
}
