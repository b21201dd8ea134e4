//! The course of one trial: the class, the node, its DaemonSets, and then the copies and the probes. Whatever fails is
//! tried with today's spec too, since a trial node differs from a real one by more than the edit.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use nodedrift_engine::{
    commands::trial::{
        report::{Check, Item, Stop, Subject},
        stages::{self, Progress},
        workloads::LeftOut,
    },
    value::{human, some_of},
};
use serde_json::Value;

use super::{
    context::{Context, POLL},
    machine::Machine,
    setup::Side,
};

const TODAY: &str = "with today's spec, ";

struct Course<'a> {
    context: &'a Context<'a>,
    checks: Vec<Check>,
    left_out: LeftOut,
    strangers: Vec<String>,
    /// The node of today's spec, once one is needed.
    today: Option<Machine<'a>>,
    /// What has failed there too. The rest is still worth trying.
    excused: BTreeSet<Subject>,
}

pub async fn run(context: &Context<'_>) -> Item {
    let (checks, left_out, strangers, excused) = Default::default();
    let mut course = Course { context, checks, left_out, strangers, today: None, excused };
    let last = course.run().await.err();
    let mut checks: Vec<_> = course.checks.into_iter().chain(last).collect();
    for check in &mut checks {
        check.message = context.setup.hide(&check.message);
    }
    let mut item = context.setup.item(checks);
    item.left_out.extend(course.left_out);
    item.notes
        .extend(course.strangers.iter().map(|pod| format!("pod {pod} got onto the trial node, and goes with it")));
    item
}

impl<'a> Course<'a> {
    /// The error is the check that ended it.
    async fn run(&mut self) -> Result<(), Check> {
        let (context, setup) = (self.context, self.context.setup);
        let name = setup.name();
        if setup.edit.is_class_edited {
            let status = match self.copy_class(&setup.edit, &name, "").await {
                Ok(status) => status,
                Err(stop) => return Err(self.blame(stop).await),
            };
            let today = setup.today.as_ref().map_or(&Value::Null, |today| &today.class_status);
            self.checks.push(Subject::Class.passed(stages::resolved(&status, today)));
        }
        let copy = setup.edit.is_class_edited.then_some(&*name);
        let mut machine = match Machine::launch(context, &setup.edit, (&name, copy), "").await {
            Ok(machine) => machine,
            Err(stop) => return Err(self.blame(stop).await),
        };
        self.checks.push(Subject::Node.passed(machine.joined()));
        let outcome = self.run_pods(&mut machine).await;
        (self.strangers, self.left_out) = (machine.strangers(), machine.left_out);
        outcome
    }

    async fn run_pods(&mut self, machine: &mut Machine<'a>) -> Result<(), Check> {
        let Context { setup, timing, .. } = *self.context;
        self.soak(machine, SignedDuration::ZERO).await?;
        let filling = async {
            machine.admit_daemons().await?;
            machine.copy_applications(None).await?;
            for probe in &setup.probes {
                machine.start(probe).await?;
            }
            Ok(())
        };
        filling.await.map_err(|stop: Stop| stop.blame(None))?;
        self.soak(machine, timing.soak).await?;

        let passed: Vec<_> = machine.residents.keys().filter(|subject| !self.excused.contains(subject)).collect();
        for group in passed.chunk_by(|a, b| a.to_string() == b.to_string()) {
            let titles = group.iter().filter_map(|subject| subject.workload());
            self.checks.push(group[0].passed(match group[0] {
                Subject::Probe(_) => "it succeeded".to_owned(),
                _ => format!("well for {}: {}", human(timing.soak), some_of(titles)),
            }));
        }
        Ok(())
    }

    async fn soak(&mut self, machine: &mut Machine<'a>, length: SignedDuration) -> Result<(), Check> {
        let mut soak = machine.soak(length);
        while let Err(stop) = machine.watch(&mut soak, |subject| !self.excused.contains(subject)).await {
            let check = self.blame(stop.clone()).await;
            match stop {
                Stop::Fault { subject, .. } if self.excused.contains(&subject) && subject != Subject::Node => {
                    self.checks.push(check);
                }
                _ => return Err(check),
            }
        }
        Ok(())
    }

    /// Returns the copy's status, once it is Ready.
    async fn copy_class(&self, side: &Side, name: &str, prefix: &str) -> Result<Value, Stop> {
        let (context, classes) = (self.context, self.context.objects(&side.kind, None));
        let cannot = |error| Subject::Class.unknown(format!("cannot copy the class: {error}"));
        context.may_go_on(&Subject::Class)?;
        classes.create(&side.class_copy(&context.setup.trial, name)).await.map_err(cannot)?;
        let (began, mut status) = (Timestamp::now(), Value::Null);
        let look = async || match classes.get(name).await {
            Ok(mut class) => {
                status = class["status"].take();
                stages::class(&status, Timestamp::now().duration_since(began), context.timing)
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => Err(cannot(error)),
            Err(error) => Ok(Progress::Waiting(Subject::Class, format!("the class cannot be read: {error}"))),
        };
        context.until((prefix, POLL), look).await?;
        Ok(status)
    }

    async fn blame(&mut self, stop: Stop) -> Check {
        let (Stop::Fault { subject, cause, .. }, Some(side)) = (&stop, &self.context.setup.today) else {
            return stop.blame(None);
        };
        self.context.say(cause);
        let today = self.try_today(side, subject).await;
        if matches!(&today, Err(Stop::Fault { subject: same, .. }) if same == subject) {
            self.excused.insert(subject.clone());
        }
        stop.blame(Some(today))
    }

    async fn try_today(&mut self, side: &'a Side, subject: &Subject) -> Result<(), Stop> {
        let (context, name) = (self.context, format!("{}-today", self.context.setup.name()));
        // A copy of a class can fail for being a copy, as for want of a right to make an instance profile.
        if *subject == Subject::Class {
            return self.copy_class(side, &name, TODAY).await.map(drop);
        }
        let machine = if let Some(machine) = &mut self.today {
            machine
        } else {
            // From the real class, since a copy has no history, and may get a newer image.
            let mut machine = Machine::launch(context, side, (&name, None), TODAY).await?;
            let has_joined = self.checks.iter().any(|check| check.name == Subject::Node.to_string());
            if !has_joined {
                return Ok(());
            }
            machine.watch(&mut machine.soak(SignedDuration::ZERO), |it| !self.excused.contains(it)).await?;
            machine.admit_daemons().await?;
            // All of them, since the fault may come from their load.
            machine.copy_applications(Some(subject)).await?;
            self.today.insert(machine)
        };
        for probe in context.setup.probes.iter().filter(|probe| *subject == Subject::Probe(probe.name.clone())) {
            machine.start(probe).await?;
        }
        if let Some(title) = subject.workload().filter(|_| !machine.residents.contains_key(subject)) {
            // A DaemonSet that only the edit brings to the pool is the edit's doing.
            return machine.left_out.get(title).map_or(Ok(()), |why| Err(subject.unknown(why)));
        }
        let length = if let Subject::Probe(_) = subject { SignedDuration::ZERO } else { context.timing.soak };
        machine.watch(&mut machine.soak(length), |other| other == subject).await
    }
}
