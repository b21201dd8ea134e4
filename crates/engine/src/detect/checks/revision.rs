//! A class or a pool against the revision that the claim was launched from.

use nodedrift_api::names;

use super::{
    inputs::Inputs,
    kubelet,
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::{baseline::Template, verdict::Finding},
    karpenter::provider_hash::ProviderHash,
    model::profile::ProviderHashRule,
    observe::{ClassHistory, ClassState, Feed},
    value::{FieldPath, MissingInput, MissingKind, MissingReason, Reason},
};

pub(super) fn class(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let (history, current) = inputs.class()?;
    let mut ignore = inputs.ignored()?.to_vec();
    if kubelet::is_checked_live(inputs)? {
        ignore.push(FieldPath::of(&["kubelet"]));
    }
    Compared { inputs, template: Template::Class, reason: Reason::NodeClassDrift, history, current }
        .run(&ignore, outcome)
}

pub(super) fn pool(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let Some((history, current, _)) = inputs.pool()? else {
        return Ok(CheckState::NotApplicable("the claim has no NodePool"));
    };
    let ignore = inputs.ignored_in(&current.revision.class)?;
    Compared { inputs, template: Template::Pool, reason: Reason::NodePoolDrifted, history, current }
        .run(ignore, outcome)
}

struct Compared<'a> {
    inputs: Inputs<'a>,
    template: Template,
    reason: Reason,
    history: &'a ClassHistory,
    current: &'a ClassState,
}

impl Compared<'_> {
    fn run(&self, ignore: &[FieldPath], outcome: &mut Outcome) -> Attempt {
        let Self { inputs, history, current, .. } = *self;
        let baseline = self.template.baseline(inputs.snapshot, inputs.claim, history);
        let source =
            if baseline.assumed { "the revision when the claim was first seen" } else { "the revision at launch" };
        outcome.actual = Sourced::some(&baseline.revision, source);
        outcome.expected = Sourced::some(&current.revision.name, format!("{} now", current.revision.class));

        let launched_with = self.template.provider_hash(inputs.claim, history);
        let provider_agrees = launched_with.is_some() && launched_with == current.provider_hash;
        let Some(comparison) = history.compare(&baseline.revision, ignore) else {
            return self.without_revision(ignore, baseline.assumed, provider_agrees, outcome);
        };
        if !comparison.changes.is_empty() {
            return Ok(CheckState::Drift(
                comparison.changes.iter().map(|change| Finding::of_change(self.reason.clone(), change)).collect(),
            ));
        }
        if (baseline.assumed || !comparison.explains_provider_hash)
            && let Some(finding) = self.provider_disagrees(outcome)
        {
            return Ok(CheckState::Drift(vec![finding]));
        }
        if launched_with.is_some()
            && current.provider_hash.is_none()
            && let Some(field) = current.profile.provider_hash.as_ref().map(hash_field)
            && self.recorded().any(|finding| *finding.field == field)
        {
            return Err(MissingInput::new(
                MissingReason::ProviderHashMissing,
                format!("the provider has not hashed {} yet", current.revision.class),
            ));
        }
        if let Some(doubt) = comparison.doubt.filter(|_| !provider_agrees) {
            return Err(MissingInput::new(MissingReason::BaselineUnknown, doubt));
        }
        if baseline.assumed && !provider_agrees { Err(self.unseen_launch()) } else { Ok(CheckState::Pass) }
    }

    fn recorded(&self) -> impl Iterator<Item = &Finding> {
        self.inputs.recorded.into_iter().flat_map(|recorded| recorded.findings_of(self.template.check()))
    }

    fn unseen_launch(&self) -> MissingInput {
        let class = &self.current.revision.class;
        let detail = format!(
            "{class} may have been edited between the launch and our first sight; settle it with accept or mark"
        );
        MissingInput::new(MissingReason::BaselineUnknown, detail).of_kind(MissingKind::Baseline)
    }

    fn provider_disagrees(&self, outcome: &mut Outcome) -> Option<Finding> {
        let Self { inputs, history, current, .. } = *self;
        let hashes = current.profile.provider_hash.as_ref().zip(current.provider_hash.as_ref());
        let ((rule, wanted), original) = hashes.zip(self.template.provider_hash(inputs.claim, history))?;
        // We may have given the claim the class's hash ourselves.
        if !original.contradicts(wanted)
            || ProviderHash::read(&inputs.claim.meta.annotations, rule).as_ref() == Some(wanted)
        {
            return None;
        }
        let field = hash_field(rule);
        let finding = Finding::new(self.reason.clone(), &field, &original.hash, &wanted.hash);
        let known = inputs.recorded.is_some_and(|recorded| recorded.findings.contains(&finding));
        let due = history.timeline.hash_due().filter(|due| inputs.now < *due);
        outcome.recheck = due;
        (known || due.is_none()).then_some(finding)
    }

    /// The revision is gone, so only hashes are left to compare.
    fn without_revision(
        &self,
        ignore: &[FieldPath],
        assumed: bool,
        provider_agrees: bool,
        outcome: &mut Outcome,
    ) -> Attempt {
        let Self { inputs, current, .. } = *self;
        let version = inputs.claim.annotation(names::CLASS_HASH_VERSION).filter(|_| self.template == Template::Class);
        let found = match inputs.claim.annotation(names::CLASS_HASH).zip(version.and_then(|it| current.hash_in(it))) {
            Some((stamped, hash)) if stamped != hash && ignore.is_empty() => Some(Finding::new(
                self.reason.clone(),
                "spec",
                format_args!("hash {stamped:.12}"),
                format_args!("hash {hash:.12}"),
            )),
            Some((stamped, hash)) if stamped == hash && assumed && !provider_agrees => return Err(self.unseen_launch()),
            Some((stamped, hash)) if stamped == hash => return Ok(CheckState::Pass),
            _ if self.template == Template::Pool && provider_agrees => return Ok(CheckState::Pass),
            _ if self.template == Template::Pool => self.provider_disagrees(outcome),
            _ => None,
        };
        inputs.snapshot.require(&Feed::Revisions, MissingReason::RevisionUnavailable)?;
        if let Some(finding) = found {
            // The fields that we could name while we had the revision say more.
            let named = self.recorded().filter(|finding| &*finding.field != "spec");
            let named: Vec<_> = named.map(|finding| finding.clone().vetted(&current.profile)).collect();
            return Ok(CheckState::Drift(if named.is_empty() { vec![finding] } else { named }));
        }
        Err(MissingInput::new(
            MissingReason::BaselineUnknown,
            "the revision at launch is gone, and its hash cannot be compared; settle it with accept or mark",
        ))
    }
}

/// The field of a finding on the provider's hash.
fn hash_field(rule: &ProviderHashRule) -> String {
    FieldPath::of(&["metadata", "annotations", &rule.annotation]).brief()
}
