//! The profiles in force: the built-in ones and the user's. Every kind has one, if only the empty one.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use nodedrift_api::GroupKind;

use super::definition::Profile;

const BUILT_IN: &[&str] = &[
    include_str!("../../../profiles/aks.yaml"),
    include_str!("../../../profiles/alibaba.yaml"),
    include_str!("../../../profiles/alibaba-cloudpilot.yaml"),
    include_str!("../../../profiles/cluster-api.yaml"),
    include_str!("../../../profiles/ec2.yaml"),
    include_str!("../../../profiles/eks-auto.yaml"),
    include_str!("../../../profiles/gce.yaml"),
    include_str!("../../../profiles/hcloud.yaml"),
    include_str!("../../../profiles/host.yaml"),
    include_str!("../../../profiles/ibm.yaml"),
    include_str!("../../../profiles/nodepool.yaml"),
    include_str!("../../../profiles/oci.yaml"),
    include_str!("../../../profiles/oci-zoom.yaml"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Profiles {
    known: BTreeMap<GroupKind, Arc<Profile>>,
    fallback: Arc<Profile>,
}

impl Default for Profiles {
    fn default() -> Self {
        Self::with([])
    }
}

impl Profiles {
    pub fn with(extra: impl IntoIterator<Item = Profile>) -> Self {
        static PARSED: LazyLock<BTreeMap<GroupKind, Arc<Profile>>> = LazyLock::new(|| {
            let profiles = BUILT_IN.iter().map(|yaml| Profile::parse(yaml).expect("built-in profiles are tested"));
            profiles.map(|profile| (profile.group_kind(), Arc::new(profile))).collect()
        });
        let mut known = PARSED.clone();
        for mut profile in extra {
            // The checks rely on reading some of these, and a user's profile may list none.
            let inherited = PARSED.get(&profile.group_kind()).into_iter().flat_map(|replaced| &replaced.harmless);
            let inherited: Vec<_> = inherited.filter(|path| !profile.harmless.contains(path)).cloned().collect();
            profile.harmless.extend(inherited);
            known.insert(profile.group_kind(), Arc::new(profile));
        }
        Self { known, fallback: Arc::default() }
    }

    pub fn get(&self, kind: &GroupKind) -> &Arc<Profile> {
        self.known.get(kind).unwrap_or(&self.fallback)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Profile> {
        self.known.values().map(Arc::as_ref)
    }
}
