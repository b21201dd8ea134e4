group: karpenter.k8s.aws
kind: EC2NodeClass
# What a selector resolves to matters, not its wording. The image check and Karpenter compare that.
ignore:
  - amiSelectorTerms
  - capacityReservationSelectorTerms
  - ipPrefixCount
  - securityGroupSelectorTerms
  - subnetSelectorTerms
implied:
  - {field: amiFamily, from: "amiSelectorTerms[0].alias", before: "@"}
sets: [blockDeviceMappings, networkInterfaces]
quantities:
  - blockDeviceMappings[*].ebs.volumeSize
  - kubelet.evictionHard.*
  - kubelet.evictionSoft.*
  - kubelet.kubeReserved.*
  - kubelet.systemReserved.*
durations: [kubelet.evictionSoftGracePeriod.*]
caseBlind: [amiFamily]
sensitive: [userData]
providerHash:
  annotation: karpenter.k8s.aws/ec2nodeclass-hash
  versionAnnotation: karpenter.k8s.aws/ec2nodeclass-hash-version
  ignores:
    - amiSelectorTerms
    - capacityReservationSelectorTerms
    - ipPrefixCount
    - securityGroupSelectorTerms
    - subnetSelectorTerms
kubernetesVersion:
  fromImage: true
image:
  format: AMI
  published:
    list: status.amis
    id: id
    ready: AMIsReady
    firstFit: true
