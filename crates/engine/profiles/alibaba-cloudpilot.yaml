# CloudPilot's provider for Alibaba Cloud, by its code at cb536af. It never replaces a node for its image, and lists its
# images in no fixed order. So an edit of `imageSelectorTerms` counts, and nobody finds a newer image under the same
# terms: give your policy a `checks.maxAge`.
group: karpenter.k8s.alibabacloud
kind: ECSNodeClass
# The provider compares what these select with the machine.
ignore: [securityGroupSelectorTerms, vSwitchSelectorTerms]
defaults:
  systemDisk.volumeSize: 20Gi
# Not `dataDisks`: two equal ones are not one.
sets: [dataDiskCategories, systemDisk.categories]
quantities:
  - dataDisks[*].volumeSize
  - kubeletConfiguration.evictionHard.*
  - kubeletConfiguration.evictionSoft.*
  - kubeletConfiguration.kubeReserved.*
  - kubeletConfiguration.systemReserved.*
  - systemDisk.volumeSize
durations: [kubeletConfiguration.evictionSoftGracePeriod.*]
sensitive: [password, userData]
harmless:
  - dataDiskCategories[*]
  - dataDisks[*].device
  - imageSelectorTerms[*].alias
  - imageSelectorTerms[*].id
  - keyPairName
  - kubeletConfiguration.clusterDNS[*]
  - resourceGroupId
  - securityGroupSelectorTerms[*].id
  - securityGroupSelectorTerms[*].name
  - systemDisk.categories[*]
  - vSwitchSelectorTerms[*].id
providerHash:
  annotation: karpenter.k8s.alibabacloud/ecsnodeclass-hash
  versionAnnotation: karpenter.k8s.alibabacloud/ecsnodeclass-hash-version
  ignores: [imageSelectorTerms, securityGroupSelectorTerms, vSwitchSelectorTerms]
