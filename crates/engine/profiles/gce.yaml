# CloudPilot's provider for GCP, by its code at 417f047b. A node must run an image of `status.images` that fits it. An
# edit of `imageSelectorTerms` is drift only if it changes the family.
group: karpenter.k8s.gcp
kind: GCENodeClass
# What the terms resolve to matters, not their wording. The image check compares that.
ignore: [imageSelectorTerms]
implied:
  - {field: imageFamily, from: "imageSelectorTerms[*].alias", before: "@"}
  # Ubuntu2204 and Ubuntu2404 are both of the family Ubuntu.
  - {field: imageFamily, from: "imageSelectorTerms[*].family", before: "2"}
defaults:
  autoGPUTaint: false
  disks[*].boot: false
  kubeletConfiguration.maxPods: 110
# Not `disks`: two equal ones are not one, and their order names the devices.
sets: [networkTags]
quantities:
  - kubeletConfiguration.evictionHard.*
  - kubeletConfiguration.evictionSoft.*
  - kubeletConfiguration.kubeReserved.*
  - kubeletConfiguration.systemReserved.*
durations: [kubeletConfiguration.evictionSoftGracePeriod.*]
sensitive: [metadata]
harmless:
  - disks[*].kmsKeyName
  - disks[*].kmsKeyServiceAccount
  - disks[*].secondaryBootImage
  - imageFamily
  - imageSelectorTerms[*].alias
  - imageSelectorTerms[*].family
  - imageSelectorTerms[*].id
  - imageSelectorTerms[*].version
  - kubeletConfiguration.clusterDNS[*]
  - networkConfig.additionalNetworkInterfaces[*].network
  - networkConfig.additionalNetworkInterfaces[*].subnetwork
  - networkConfig.subnetwork
  # Names that firewall rules select, and not key-value tags.
  - networkTags[*]
  - serviceAccount
  - subnetRangeName
providerHash:
  annotation: karpenter.k8s.gcp/gcenodeclass-hash
  versionAnnotation: karpenter.k8s.gcp/gcenodeclass-hash-version
  ignores: [imageSelectorTerms]
image:
  selector: GceTerms
  published:
    list: status.images
    id: sourceImage
    ready: ImagesReady
