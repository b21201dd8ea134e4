# AWS's provider, by its code at 1d92708. A node must run the first AMI of `status.amis` that fits it. Subnets, security
# groups and reservations are left to the provider, whose reason is repeated. The kubelet comes with the AMI, so no node
# is replaced for its version until the class selects another.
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
# The kubelet's defaults are not here, because the AMI or the user data may set others.
defaults:
  blockDeviceMappings[*].ebs.iops: 0
  blockDeviceMappings[*].ebs.throughput: 0
  blockDeviceMappings[*].rootVolume: false
  connectionTracking.udpStreamTimeout: 180
  connectionTracking.udpTimeout: 30
  detailedMonitoring: false
  userData: ""
conditionalDefaults:
  - field: blockDeviceMappings
    when: amiFamily
    is: [AL2, AL2023]
    value:
      - {deviceName: /dev/xvda, ebs: {encrypted: true, volumeSize: 20Gi, volumeType: gp3}}
  - field: blockDeviceMappings
    when: amiFamily
    is: [Bottlerocket]
    value:
      - {deviceName: /dev/xvda, ebs: {encrypted: true, volumeSize: 4Gi, volumeType: gp3}}
      - {deviceName: /dev/xvdb, ebs: {encrypted: true, volumeSize: 20Gi, volumeType: gp3}}
  - field: blockDeviceMappings
    when: amiFamily
    is: [Windows2019, Windows2022, Windows2025]
    value:
      - {deviceName: /dev/sda1, ebs: {encrypted: true, volumeSize: 50Gi, volumeType: gp3}}
sets: [blockDeviceMappings, kubelet.allowedUnsafeSysctls, networkInterfaces]
quantities:
  - blockDeviceMappings[*].ebs.volumeSize
  - kubelet.containerLogMaxSize
  - kubelet.evictionHard.*
  - kubelet.evictionMinimumReclaim.*
  - kubelet.evictionSoft.*
  - kubelet.kubeReserved.*
  - kubelet.systemReserved.*
durations:
  - kubelet.cpuCFSQuotaPeriod
  - kubelet.evictionPressureTransitionPeriod
  - kubelet.evictionSoftGracePeriod.*
  - kubelet.imageMaximumGCAge
  - kubelet.imageMinimumGCAge
  - kubelet.shutdownGracePeriod
  - kubelet.shutdownGracePeriodCriticalPods
caseBlind: [amiFamily]
sensitive: [userData]
harmless:
  - amiSelectorTerms[*].alias
  - amiSelectorTerms[*].id
  - amiSelectorTerms[*].name
  - amiSelectorTerms[*].owner
  - amiSelectorTerms[*].ssmParameter
  - blockDeviceMappings[*].deviceName
  - blockDeviceMappings[*].ebs.kmsKeyID
  - blockDeviceMappings[*].ebs.snapshotID
  - capacityReservationSelectorTerms[*].id
  - capacityReservationSelectorTerms[*].ownerID
  - context
  - instanceProfile
  - kubelet.allowedUnsafeSysctls[*]
  - kubelet.clusterDNS[*]
  - metadataOptions.httpTokens
  - placementGroupSelector.id
  - placementGroupSelector.name
  - role
  - securityGroupSelectorTerms[*].id
  - securityGroupSelectorTerms[*].name
  - securityGroupSelectorTerms[*].tags["karpenter.sh/discovery"]
  - subnetSelectorTerms[*].id
  - subnetSelectorTerms[*].tags["karpenter.sh/discovery"]
providerHash:
  annotation: karpenter.k8s.aws/ec2nodeclass-hash
  versionAnnotation: karpenter.k8s.aws/ec2nodeclass-hash-version
  besides: the CA bundle of the cluster, which may have been rotated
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
  selector: AmiTerms
  published:
    list: status.amis
    id: id
    ready: AMIsReady
    firstFit: true
