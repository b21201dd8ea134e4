group: karpenter.azure.com
kind: AKSNodeClass
# The provider updates tags in place, and the image check compares the pin with the machine.
ignore: [tags, imageVersion]
sets: [kubelet.allowedUnsafeSysctls]
quantities: [kubelet.containerLogMaxSize, linuxOSConfig.swapFileSize]
durations:
  - kubelet.cpuCFSQuotaPeriod
  - localDNS.*[*].cacheDuration
  - localDNS.*[*].serveStaleDuration
caseBlind: [vnetSubnetID]
providerHash:
  annotation: karpenter.azure.com/aksnodeclass-hash
  versionAnnotation: karpenter.azure.com/aksnodeclass-hash-version
  ignores: [tags]
kubernetesVersion:
  launches: status.kubernetesVersion
image:
  format: Azure
  pin: imageVersion
  published:
    list: status.images
    id: id
    ready: ImagesReady
