//! The course of one trial: the class, the node, its DaemonSets, and then the copies and the probes. Whatever fails is
//! tried with today's spec too, since a trial node differs from a real one by more than the edit.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::names::kubernetes;
use nodedrift_cluster::Error;
use nodedrift_engine::{
    preview::trial::{
        report::{Check, Item, Stop, Subject},
        stages::{self, Progress},
    },
    value::{human, some_of},
};
use serde_json::Value;

use super::{
    context::{Context, POLL},
    machine::Machine,
    residents::Residents,
    setup::{Setup, Side},
};

const TODAY: &str = "with today's spec, ";

struct Course<'a> {
    context: &'a Context<'a>,
    checks: Vec<Check>,
    /// On the node of today's spec, once one is needed.
    today: Option<Residents<'a>>,
    /// What has failed there too. The rest is still worth trying.
    excused: BTreeSet<Subject>,
}

pub async fn run(context: &Context<'_>) -> Item {
    let mut course = Course { context, checks: Vec::new(), today: None, excused: BTreeSet::new() };
    let mut edit = match course.launch().await {
        Ok(edit) => edit,
        Err(stop) => {
            let last = course.blame(stop, None).await;
            return context.setup.item([course.checks, vec![last]].concat());
        }
    };
    let last = course.run_pods(&mut edit).await.err();
    let mut item = context.setup.item(course.checks.into_iter().chain(last).collect());
    item.notes.extend(edit.machine.notes());
    item.left_out.extend(edit.left_out);
    item
}

impl<'a> Course<'a> {
    async fn launch(&mut self) -> Result<Residents<'a>, Stop> {
        let (context, setup) = (self.context, self.context.setup);
        let name = setup.name();
        if setup.edit.is_class_edited {
            let status = self.copy_class(&setup.edit, &name, "").await?;
            let today = setup.today.as_ref().map_or(&Value::Null, |today| &today.class_status);
            self.checks.push(Subject::Class.passed(stages::resolved(&status, today)));
        }
        let copy = setup.edit.is_class_edited.then_some(&*name);
        let edit = Residents::of(Machine::launch(context, setup.edit.launch.clone(), (&name, copy), "").await?).await?;
        self.checks.push(Subject::Node.passed(edit.machine.joined()));
        Ok(edit)
    }

    /// The error is the check that ended it.
    async fn run_pods(&mut self, edit: &mut Residents<'a>) -> Result<(), Check> {
        let setup @ Setup { timing, .. } = self.context.setup;
        self.soak(edit, SignedDuration::ZERO).await?;
        edit.fill(|_| true).await.map_err(|stop| stop.blame(None))?;
        if !edit.shut_out.is_empty() {
            let titles = some_of(edit.shut_out.iter().map(String::as_str));
            let cause = format!("such a node runs these today, and would no longer take them: {titles}");
            self.checks.push(Subject::Scheduling.unknown(cause).blame(None));
        }
        for probe in &setup.probes {
            edit.start(probe).await.map_err(|stop| stop.blame(None))?;
        }
        self.soak(edit, timing.soak).await?;

        let passed: Vec<_> = edit.all.keys().filter(|subject| !self.excused.contains(subject)).collect();
        for group in passed.chunk_by(|a, b| a.to_string() == b.to_string()) {
            let titles = group.iter().filter_map(|subject| subject.workload());
            self.checks.push(group[0].passed(match group[0] {
                Subject::Probe(_) => "it succeeded".to_owned(),
                _ => format!("well for {}: {}", human(timing.soak), some_of(titles)),
            }));
        }
        Ok(())
    }

    async fn soak(&mut self, edit: &mut Residents<'a>, length: SignedDuration) -> Result<(), Check> {
        let mut soak = edit.soak(length);
        while let Err(stop) = edit.watch(&mut soak, |subject| !self.excused.contains(subject)).await {
            let excused = self.excused.len();
            let check = self.blame(stop, Some(edit)).await;
            if self.excused.len() == excused {
                return Err(check);
            }
            self.checks.push(check);
        }
        Ok(())
    }

    /// Returns the copy's status, once it is Ready.
    async fn copy_class(&self, side: &Side, name: &str, prefix: &str) -> Result<Value, Stop> {
        let (context, classes) = (self.context, self.context.objects(&side.kind, None));
        let secrets = &context.setup.secrets;
        let cannot = |error: Error| {
            Subject::Class.unknown(format!("cannot copy the class: {}", secrets.hide(&error.to_string())))
        };
        context.may_go_on(&Subject::Class)?;
        classes.create(&side.class_copy(&context.setup.trial, name)).await.map_err(cannot)?;
        let (began, mut status) = (Timestamp::now(), Value::Null);
        let look = async || match classes.get(name).await {
            Ok(mut class) => {
                status = class["status"].take();
                stages::class(&status, Timestamp::now().duration_since(began), context.setup.timing, secrets)
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => Err(cannot(error)),
            Err(error) => Ok(Progress::Waiting(Subject::Class, format!("the class cannot be read: {error}"))),
        };
        context.until((prefix, POLL), look).await?;
        Ok(status)
    }

    /// `edit` is what the edit's node runs, if it came that far.
    async fn blame(&mut self, stop: Stop, edit: Option<&Residents<'a>>) -> Check {
        let (Stop::Fault { subject, cause, .. }, Some(side)) = (&stop, &self.context.setup.today) else {
            return stop.blame(None);
        };
        self.context.say(cause);
        let today = self.try_today(side, subject, edit).await;
        if *subject != Subject::Node && matches!(&today, Err(Stop::Fault { subject: same, .. }) if same == subject) {
            self.excused.insert(subject.clone());
        }
        stop.blame(Some(today))
    }

    /// On the same type of machine and beside the same copies, since the fault may come from their load.
    async fn try_today(&mut self, side: &Side, subject: &Subject, edit: Option<&Residents<'a>>) -> Result<(), Stop> {
        let (context, name) = (self.context, format!("{}-today", self.context.setup.name()));
        // A copy of a class can fail for being a copy, as for want of a right to make an instance profile.
        if *subject == Subject::Class {
            return self.copy_class(side, &name, TODAY).await.map(drop);
        }
        let today = if let Some(today) = &mut self.today {
            today
        } else {
            let labels = edit.map(|edit| edit.machine.labels()).unwrap_or_default();
            // From the real class, since a copy has no history, and may get a newer image.
            let launch = side.launch.on(labels.get(kubernetes::INSTANCE_TYPE));
            self.today.insert(Residents::of(Machine::launch(context, launch, (&name, None), TODAY).await?).await?)
        };
        let Some(edit) = edit else { return Ok(()) };
        let is_daemon = |it: &Subject| matches!(it, Subject::DaemonSet(_)) && !self.excused.contains(it);
        today.watch(&mut today.soak(SignedDuration::ZERO), is_daemon).await?;
        let had: BTreeSet<_> = today.all.keys().cloned().collect();
        today.fill(|copy| edit.all.contains_key(copy) && !had.contains(copy)).await?;
        for probe in context.setup.probes.iter().filter(|probe| *subject == Subject::Probe(probe.name.clone())) {
            today.start(probe).await?;
        }
        if let Some(title) = subject.workload().filter(|_| !today.all.contains_key(subject)) {
            // A DaemonSet that only the edit brings to the pool is the edit's doing.
            return today.left_out.get(title).map_or(Ok(()), |why| Err(subject.unknown(why)));
        }
        let length = if let Subject::Probe(_) = subject { SignedDuration::ZERO } else { context.setup.timing.soak };
        today.watch(&mut today.soak(length), |other| other == subject).await
    }
}
