//! How a trial shares out its time. Each stage gets a part, so that a failure leaves time to try today's spec too.

use jiff::SignedDuration;

use crate::value::human;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub soak: SignedDuration,
    pub timeout: SignedDuration,
}

impl Timing {
    pub fn new(soak: SignedDuration, timeout: SignedDuration) -> Result<Self, String> {
        let timing = Self { soak, timeout };
        if soak >= timing.to_work() {
            return Err(format!("a soak of {} does not fit in a timeout of {}", human(soak), human(timeout)));
        }
        Ok(timing)
    }

    /// For a class or a pod to become Ready.
    pub fn patience(self) -> SignedDuration {
        self.timeout / 6
    }

    /// For an error that the provider has reported to pass.
    pub(super) fn for_errors(self) -> SignedDuration {
        self.patience().min(SignedDuration::from_mins(1))
    }

    /// Karpenter itself gives up after 15 minutes, and leaves no cause.
    pub(super) fn to_join(self) -> SignedDuration {
        (self.timeout / 3).min(SignedDuration::from_mins(14))
    }

    /// For the pods to stop. It is the last part of the timeout.
    pub(super) fn to_drain(self) -> SignedDuration {
        self.patience().min(SignedDuration::from_secs(30))
    }

    pub fn to_work(self) -> SignedDuration {
        self.timeout - self.to_drain()
    }
}
