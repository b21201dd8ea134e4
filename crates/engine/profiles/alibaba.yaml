# Alibaba's own provider, by its code at v0.2.4. Its hashes on classes and on claims are made by two different
# functions, so they cannot be compared. Its claims have no `status.imageID`, so only it can find a new image.
group: karpenter.alibabacloud.com
kind: ECSNodeClass
# The provider hashes the wording of the selectors, so none is ignored. It launches with the first image and the first
# security group, so the order of those terms matters.
sets: [capacityReservationSelectorTerms, vSwitchSelectorTerms]
quantities:
  - kubelet.evictionHard.*
  - kubelet.evictionSoft.*
  - kubelet.kubeReserved.*
  - kubelet.systemReserved.*
durations: [kubelet.evictionSoftGracePeriod.*]
sensitive: [userData]
harmless:
  - capacityReservationPreference
  - capacityReservationSelectorTerms[*].id
  - clusterID
  - clusterName
  - dataDisks[*].category
  - dataDisks[*].device
  - dataDisks[*].performanceLevel
  - dataDisks[*].snapshotID
  - imageSelectorTerms[*].id
  - imageSelectorTerms[*].imageFamily
  - imageSelectorTerms[*].imageOwnerAlias
  - imageSelectorTerms[*].imageOwnerID
  - imageSelectorTerms[*].name
  - kubelet.clusterDNS[*]
  - launchTemplateID
  - role
  - securityGroupSelectorTerms[*].id
  - securityGroupSelectorTerms[*].name
  - spotStrategy
  - systemDisk.category
  - systemDisk.kmsKeyID
  - systemDisk.performanceLevel
  - vSwitchSelectorTerms[*].id
  - vSwitchSelectorTerms[*].zoneID
