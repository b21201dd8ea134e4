//! A trial that is interrupted or killed, at each of its stages.

use nodedrift_testkit::{KWOK, Process, eventually, holds, paths, run};

use super::{Bed, bed::UNRESOLVABLE, probe};
use crate::assert_has;

const STAGES: [(&str, &str); 3] =
    [(UNRESOLVABLE, "the class is not Ready yet"), ("1h", "the machine has not joined"), ("1s", "the node soaks")];

impl Bed {
    async fn reach(&self, (delay, stage): (&str, &str), timing: [&str; 2]) -> Process {
        let smoke = self.cluster.file("probe.json", probe("smoke").to_string());
        let edit = self.class_edit(delay);
        let trial = self.spawn(&["-f", &edit, "--probe", &smoke, "--soak", timing[0], "--timeout", timing[1]]);
        eventually(async || holds(trial.log().contains(stage), trial.log())).await;
        trial
    }
}

#[tokio::test]
async fn ctrl_c_at_any_stage_leaves_nothing() {
    let bed = Bed::new().await;
    for stage in STAGES {
        let mut trial = bed.reach(stage, ["5m", "30m"]).await;
        assert_eq!(trial.interrupt().await.code(), Some(2));
        assert_has(&trial.log(), &["Inconclusive", &format!("interrupted while {}", stage.1)]);
        bed.is_unharmed().await;
    }
}

#[tokio::test]
async fn after_a_kill_at_any_stage_the_cluster_itself_ends_the_machine() {
    let bed = Bed::new().await;
    futures::future::join_all(STAGES.map(async |stage| bed.reach(stage, ["60s", "90s"]).await.kill())).await;
    let claims = bed.cluster.list(&format!("{}?labelSelector=nodedrift.dev/trial", paths::CLAIMS)).await;
    assert_eq!(claims.len(), 2);
    for claim in claims {
        let lasts = |field: &str| claim["spec"][field].as_str().unwrap().parse::<jiff::SignedDuration>().unwrap();
        assert!((lasts("expireAfter") + lasts("terminationGracePeriod")).as_secs() <= 90, "{claim}");
    }

    // The pods wait for the garbage collector. The class that never had a claim has no owner to go with.
    let are_gone = async |kinds: &[&str]| {
        eventually(async || {
            let left = bed.leftovers().await;
            holds(!left.iter().any(|name| kinds.iter().any(|kind| name.starts_with(kind))), format_args!("{left:?}"))
        })
        .await;
    };
    are_gone(&[paths::CLAIMS, paths::NODES]).await;
    are_gone(&[paths::ALL_PODS, "/apis/batch"]).await;
    eventually(async || holds(bed.leftovers().await.len() == 1, "two classes should have been collected")).await;
    assert_has(&bed.cluster.cli(&["status"]).await.stderr, &[&format!("a trial has {}/", KWOK.kind)]);
    assert_has(&run(bed.command(&["--cleanup"]), "").await.exits(0), &[KWOK.kind, "deleted"]);
    assert_eq!(run(bed.command(&["--cleanup"]), "").await.exits(0), "no trial has left anything\n");
    bed.is_unharmed().await;
}
