# Azure's provider, also as AKS Node Auto Provisioning, by its code at 352646f5 and its CRD at d5a6c261. A node must run
# an image of `status.images` that fits it. A version in `versions.kubernetesVersion` is expected instead of the API
# server's, and no node is replaced for it until `status.kubernetesVersion` agrees.
group: karpenter.azure.com
kind: AKSNodeClass
# The provider updates tags in place. The pins are compared with the machine, so pinning what runs is no drift.
ignore: [tags, imageVersion, versions]
providerResolves: [versions.nodeImageVersion]
defaults:
  artifactStreaming.enabled: false
  fipsMode: Disabled
  security.encryptionAtHost: false
  security.trustedLaunch.secureBoot: false
  security.trustedLaunch.vtpm: false
sets: [kubelet.allowedUnsafeSysctls]
quantities: [kubelet.containerLogMaxSize, linuxOSConfig.swapFileSize]
durations:
  - kubelet.cpuCFSQuotaPeriod
  - localDNS.*[*].cacheDuration
  - localDNS.*[*].serveStaleDuration
caseBlind: [vnetSubnetID]
harmless:
  - imageVersion
  - kubelet.allowedUnsafeSysctls[*]
  - linuxOSConfig.sysctls.netIPv4IPLocalPortRange
  - localDNS.*[*].zone
  - versions.kubernetesVersion
  - versions.nodeImageVersion
  - vnetSubnetID
providerHash:
  annotation: karpenter.azure.com/aksnodeclass-hash
  versionAnnotation: karpenter.azure.com/aksnodeclass-hash-version
  ignores: [tags]
  exact: true
kubernetesVersion:
  pin: versions.kubernetesVersion
  launches: status.kubernetesVersion
image:
  format: Azure
  pin: imageVersion
  selector: AksVersions
  # `versions.nodeImageVersion` needs no rule: the provider narrows this list to it.
  published:
    list: status.images
    id: id
    ready: ImagesReady
