//! The manual's commands, run as they are written, and its links.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use nodedrift_testkit::{
    Cluster, Controller, KWOK, Workload, is_true,
    karpenter::{Karpenter, SMALL},
    paths, repository, run, tool,
};
use serde_json::json;

use crate::{BINARY, assert_has};

/// What a reader has: a cluster with Karpenter and an application, and a shell.
struct Reader {
    /// The blocks of commands that are still to run, each with its heading.
    blocks: Vec<(String, String)>,
    /// The lines so far that set a variable.
    variables: String,
    controller: Option<Controller>,
    karpenter: Karpenter,
    cluster: Cluster,
}

impl Reader {
    async fn of(page: &str) -> Self {
        let text = fs::read_to_string(repository().join("docs").join(page)).unwrap();
        let blocks = text.split("\n## ").flat_map(|section| {
            let heading = section.lines().next().unwrap().trim_start_matches("# ");
            section.split("```sh\n").skip(1).map(|rest| (heading.into(), rest.split_once("```").unwrap().0.into()))
        });
        let mut cluster = Cluster::bare(BINARY, "kube-apiserver").await;
        cluster.install_karpenter_crds().await;
        cluster.run_workloads().await;
        let karpenter = Karpenter::start(&cluster);
        karpenter.add_dynamic_pool("general", SMALL, json!({})).await;
        cluster.add_workload(Workload::deployment("web", 2)).await;
        cluster.ready_pods("web", 2).await;
        // The chart knows the classes of the clouds, and not this one.
        let resource = format!("--resource={}", KWOK.crd_name());
        cluster.kubectl(&["create", "clusterrole", "kwok", "--verb=list,watch", &resource]).await.exits(0);
        let binding =
            ["create", "clusterrolebinding", "kwok", "--clusterrole=kwok", "--serviceaccount=nodedrift:nodedrift"];
        cluster.kubectl(&binding).await.exits(0);
        fs::create_dir(cluster.dir().join("bin")).unwrap();
        for (name, program) in [("kubectl-drift", BINARY.into()), ("kubectl", tool("kubectl")), ("helm", tool("helm"))]
        {
            symlink(program, cluster.dir().join("bin").join(name)).unwrap();
        }
        symlink(repository().join("charts"), cluster.dir().join("charts")).unwrap();
        Self { blocks: blocks.collect(), variables: String::new(), controller: None, karpenter, cluster }
    }

    /// Runs the next block, which must be under this heading, and answers yes to any question. Every command must succeed,
    /// unless its line says otherwise.
    async fn runs(&mut self, heading: &str) -> String {
        let ((found, block), home) = (self.blocks.remove(0), self.cluster.dir());
        assert_eq!(found, heading);
        let script = block.replace("# exits with 1", "&& exit 9 || test $? = 1 #");
        let mut shell = self.cluster.command("bash");
        shell.args(["-ec", &format!("exec 2>&1\n{}{script}", self.variables)]).current_dir(home);
        shell.env("PATH", format!("{}:{}", home.join("bin").display(), env::var("PATH").unwrap()));
        let is_variable =
            |line: &&str| line.split_once('=').is_some_and(|(name, _)| name.bytes().all(|c| c.is_ascii_uppercase()));
        self.variables.extend(block.lines().filter(is_variable).map(|line| format!("{line}\n")));
        let output = run(shell, "y\n").await;
        println!("{block}{}", output.stdout);
        output.exits(0)
    }

    /// The chart's pods are Ready, but nothing runs in them.
    async fn starts_controller(&mut self) {
        self.controller = Some(self.cluster.launcher().start().await);
        for claim in self.karpenter.settled("general", 2).await {
            self.cluster.until(paths::CLAIMS, &claim, |claim| claim.to_string().contains(crate::OURS)).await;
        }
    }

    async fn halts_on(&self, label: &'static str) {
        self.karpenter.world().fatal_label = Some(label);
        self.karpenter.edit_pool("general", json!({"template": {"metadata": {"labels": {label: "1"}}}})).await;
        self.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
        self.karpenter.settled("general", 2).await;
    }
}

#[tokio::test]
async fn get_started_leads_from_an_install_to_a_rollout() {
    let mut reader = Reader::of("get-started.md").await;
    reader.runs("Get started").await;
    // It builds for release, and pushes to the reader's registry. `install::packaging` covers the image.
    let (heading, build) = reader.blocks.remove(0);
    assert_eq!(heading, "Build it");
    assert_has(
        &build,
        &[concat!("dist/nodedrift-", env!("CARGO_PKG_VERSION"), "-image.tar"), concat!(":", env!("CARGO_PKG_VERSION"))],
    );

    reader.runs("Install it").await;
    reader.starts_controller().await;
    assert_has(&reader.runs("Install it").await, &["is running", "IN SYNC"]);
    reader.runs("Install it").await;
    reader.runs("Protect the pool").await;
    assert_has(&reader.runs("Preview an edit").await, &["2 nodes running", "would drift"]);
    let own = "nodedrift/Deployment/nodedrift: it has nodedrift.dev/try";
    assert_has(&reader.runs("Try it").await, &["default/Deployment/web", own, "The edit passed its trial"]);
    assert_eq!(reader.karpenter.world().disrupted.len(), 0);
    reader.runs("Roll it out").await;
    for claim in reader.karpenter.settled("general", 2).await {
        assert_eq!(reader.cluster.get(paths::CLAIMS, &claim).await["metadata"]["labels"]["example.com/edit"], "1");
    }
    assert_has(&reader.runs("Roll it out").await, &["Completed"]);
    assert_eq!(reader.blocks, []);
}

#[tokio::test]
async fn when_it_halts_leads_back_and_on() {
    let mut reader = Reader::of("when-it-halts.md").await;
    reader.cluster.install_chart(&["replicas=0"]).await;
    reader.starts_controller().await;
    reader.cluster.add_policy("prod", json!({"action": "Remediate", "rollout": {"canary": {"soak": "3s"}}})).await;
    reader.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Gated")).await;

    reader.halts_on("edit").await;
    let told = ["crashes on", "edit of template.metadata.labels.edit", "the halted change runs on", "REVISION"];
    let explained = reader.runs("See what happened").await;
    assert_has(&explained, &told);
    assert_eq!(explained.matches("shows the way back").count(), 1);
    assert_has(&reader.runs("Turn it back").await, &["the rollback is complete"]);
    reader.cluster.ready_pods("web", 2).await;

    reader.halts_on("other").await;
    reader.karpenter.world().fatal_label = None;
    reader.karpenter.world().ailing_pods.clear();
    reader.cluster.ready_pods("web", 2).await;
    assert_has(&reader.runs("Go on instead").await, &["2/2 in sync"]);
    assert_eq!(reader.blocks, []);
}

fn pages(path: &Path) -> Vec<std::path::PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| pages(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "md").map(|_| path.to_owned())),
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        heading.to_lowercase().replace(' ', "-").chars().filter(|c| c.is_alphanumeric() || *c == '-').collect()
    };
    let all =
        ["docs", "README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|path| pages(&repository().join(path))).concat();
    assert!(all.len() > 20);
    for page in all {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| anchor(line.trim_start_matches(['#', ' '])) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{} links to {link}", page.display());
        }
    }
}
