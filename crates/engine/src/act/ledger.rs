//! Stores a policy's status, with its ledger. Nothing is done for a slot until this write has been seen to succeed.

use nodedrift_api::policy::DriftPolicyStatus;

use crate::{
    observe::{HOST_ROLLOUT, Policy},
    value::to_text,
    write::{MergePatch, Op, Purpose, Target, Write, add, guarded},
};

pub(crate) fn write(policy: &Policy, status: &DriftPolicyStatus) -> Option<Write> {
    if policy.is_implicit() {
        let patch = MergePatch::data([(HOST_ROLLOUT, to_text(&status.rollout))]);
        return (status.rollout != policy.status.rollout)
            .then(|| Write::merge(Purpose::Ledger, Target::ConfigMap, &policy.meta, patch));
    }
    let patch = || to_text(&guarded(&policy.meta, [add(&["status"], &status)])).into();
    (*status != policy.status)
        .then(|| Write::new(Purpose::Ledger, Target::Policy(policy.meta.name.clone()), Op::PatchLargeStatus(patch())))
}
