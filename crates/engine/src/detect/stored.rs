//! Reads the verdicts that earlier releases recorded on claims.

use super::verdict::{Check, Verdict};

/// What 0.1.0 expected where no image fitted.
const NONE_FITS: &str = "one of the class's images, none of which fits this node";

/// Such a finding was never true, so it is not kept.
pub fn has_false_finding(recorded: &Verdict, check: Check) -> bool {
    recorded.findings_of(check).any(|finding| &*finding.expected == NONE_FITS)
}
